"""Which nodes to predict, and the columns that a user gets for them."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray
from torch import Tensor

from abreast import files
from abreast.data.bad_rows import BadRows
from abreast.data.ids import IDS_PER_CHUNK, IdIndex, as_text_array
from abreast.data.opening import open_table
from abreast.data.store import Facts, Store
from abreast.data.tables import listed
from abreast.data.text_table import TextTable
from abreast.errors import InputError
from abreast.tasks.nodes.node_table import ID_NAMES


def ids_of(store: Store, nodes: Tensor) -> pa.Array:
    """The user's own, or else the indices."""
    if "ids_bytes" not in store.arrays:
        return pa.array(nodes.numpy())
    ids = as_text_array(store.array("ids_bytes"), store.array("ids_offsets"))
    return ids.take(nodes.numpy()).cast(pa.string())


def listed_nodes(store: Store, given: tuple[str, ...]) -> Tensor:
    """The nodes that `--ids` names."""
    if len(given) == 1 and os.path.isfile(given[0]):  # noqa: PTH113 - a long list is no error here
        return _in_file(store, Path(given[0]))
    find, ids = _finder(store), list(given)
    if len(given) == 1 and find(pa.array(ids))[0] < 0:
        ids = [part.strip() for part in given[0].split(",")]
    nodes = find(pa.array(ids, pa.string()))
    if unknown := [ids[place] for place in np.flatnonzero(nodes < 0)]:
        raise InputError(
            f"--ids: {listed(unknown)}: no such node or file.\nGive ids, or a file of them."
        )
    return torch.from_numpy(nodes)


def _in_file(store: Store, path: Path) -> Tensor:
    """It has one id a line, or is a table with a column of ids."""
    names = tuple(filter(None, (store.reading["id_column"], *ID_NAMES)))
    table, parts = open_table(path, names), [np.empty(0, np.int64)]
    if isinstance(table, TextTable) and table.find(*names) is None:
        table.read_lines_as_cells()
    column = 0 if len(table.columns) == 1 else table.require(names, "")
    find, bad = _finder(store), BadRows(table)
    for chunk in table.chunks([column], IDS_PER_CHUNK):
        ids, done = chunk.text(0), sum(map(len, parts))
        parts.append(find(ids))
        for row in np.flatnonzero(parts[-1] < 0).tolist():
            bad.add(done + row, f'"{ids[row].as_py()[:60]}" is not a node of the graph')
    nodes = np.concatenate(parts)
    bad.report(len(nodes), False, "Remove them, or give the graph that has them.")
    if len(nodes) == 0:
        raise InputError(f"{path}: lists no id.\nGive one a line.")
    return torch.from_numpy(nodes)


def _finder(store: Store) -> Callable[[pa.Array], NDArray[np.int64]]:
    if "ids_bytes" in store.arrays:
        scratch = files.cache_folder("scratch")
        return IdIndex(store.array("ids_bytes"), store.array("ids_offsets"), scratch).find

    def find(ids: pa.Array) -> NDArray[np.int64]:
        numbers = (int(text) if text.isdecimal() else -1 for text in ids.to_pylist())
        return np.array([n if n < store.facts["nodes"] else -1 for n in numbers], np.int64)

    return find


def summarised(outputs: Tensor, targets: Facts, with_probabilities: bool) -> Tensor:
    """[nodes, some] in float64: all that `columns` needs, which is what ranks exchange."""
    outputs = outputs.double()
    if targets["kind"] == "regression":
        return outputs * outputs.new_tensor(targets["deviation"]) + outputs.new_tensor(
            targets["mean"]
        )
    if len(targets["names"]) > 1:
        return outputs.sigmoid()
    if targets["kind"] == "binary":
        outputs = torch.cat([torch.zeros_like(outputs), outputs], 1)
    probabilities = outputs.softmax(1)
    confidence, likeliest = probabilities.max(1, keepdim=True)
    return torch.cat([likeliest.double(), confidence, *[probabilities] * with_probabilities], 1)


def columns(summary: Tensor, targets: Facts, dtype: torch.dtype) -> dict[str, Any]:
    values = list(summary.to(dtype).T.contiguous().numpy())
    if len(targets["names"]) > 1:
        return dict(zip(targets["names"], values, strict=True))
    if targets["kind"] == "regression":
        return {"prediction": values[0], "confidence": pa.nulls(len(summary), pa.float32())}
    classes = targets["spellings"][0]
    return {
        "prediction": pa.array(classes).take(summary[:, 0].long().numpy()),
        "confidence": values[1],
        **{f"p_{name}": column for name, column in zip(classes, values[2:], strict=False)},
    }
