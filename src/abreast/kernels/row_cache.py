"""Copies of a host table's most-read rows, kept on the device."""

from dataclasses import dataclass

from torch import Tensor


@dataclass(frozen=True)
class RowCache:
    rows: Tensor  # [cached, width]
    slots: Tensor  # [all rows of the table] int32 places in `rows`, or -1
