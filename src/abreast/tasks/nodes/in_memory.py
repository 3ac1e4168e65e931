"""A graph given as Python objects, saved in the cache for workers and later commands."""

import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from abreast import files
from abreast.data.arrays import check_numbers, chunks_of
from abreast.errors import InputError
from abreast.progress import Progress
from abreast.tasks.nodes.sources import ARRAY_NAMES, SPLIT_NAMES


def saved(graph: Any) -> Path:
    """`graph` is a dict of arrays or tensors, or has them as attributes, as PyG's `Data` does."""
    given = (
        graph if isinstance(graph, Mapping) else {n: getattr(graph, n, None) for n in ARRAY_NAMES}
    )
    if given.get("edge_index") is None:
        raise InputError(
            f"Expected a path or a graph, but this {type(graph).__name__} has no edge_index.\n"
            "Give a PyG Data object, or a dict of x, y and edge_index."
        )
    if unknown := [str(name) for name in given if name not in ARRAY_NAMES]:
        raise InputError(
            f"The graph has an array {unknown[0]!r}.\nUse only these: {', '.join(ARRAY_NAMES)}."
        )
    arrays = {name: _array(name, value) for name, value in given.items() if value is not None}
    lacking = [split for split, names in SPLIT_NAMES.items() if not arrays.keys() & names]
    if 0 < len(lacking) < len(SPLIT_NAMES):
        raise InputError(
            f"The graph has no {lacking[0]} split.\nGive all three, or none to have them drawn."
        )
    digest = hashlib.sha256()
    for name, array in sorted(arrays.items()):
        digest.update(repr((name, array.dtype.str, array.shape)).encode())
        for chunk in chunks_of(array):
            digest.update(np.ascontiguousarray(chunk).data)
    folder = files.cache_folder("arrays") / digest.hexdigest()[:16]
    with files.locked(folder, Progress()):
        if not folder.is_dir():
            with files.replacing_folder(folder) as partial:
                for name, array in arrays.items():
                    np.save(partial / f"{name}.npy", array, allow_pickle=False)
    return folder


def _array(name: str, value: Any) -> NDArray[Any]:
    if isinstance(value, torch.Tensor):
        value = value.detach().cpu().to_dense()
        value = value.float() if value.dtype == torch.bfloat16 else value
    if isinstance(value, np.ma.MaskedArray):
        value = np.ma.filled(value.astype(np.float64), np.nan)
    array = np.asarray(value.toarray() if hasattr(value, "toarray") else value)
    if array.dtype.kind in "OUS":
        raise InputError(
            f"The graph's {name} holds text or objects.\nGive numbers, or save tables."
        )
    check_numbers(f"The graph's {name}", array.dtype, array.shape)
    return array
