"""Tensors that the processes of a machine share. None needs /dev/shm or outlives them."""

import os
import sys
import weakref
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import NamedTemporaryFile, TemporaryFile

import torch
from torch import Tensor

from abreast import files, kernels
from abreast.errors import RunError
from abreast.world import World

PORTABLE_AND_MAPPED = 1 | 2  # cudaHostRegister's flags


class CannotPin(Exception):
    """Raised on every rank if it fails on one."""


def on_disk(shape: torch.Size, dtype: torch.dtype, machine: World) -> Tensor:
    """An empty tensor in a mapped file, which may exceed RAM."""
    try:
        return _shared(shape, dtype, machine, _scratch_file)
    except OSError as error:
        raise RunError(
            f"{files.cache_folder('scratch')}: can't hold a layer of "
            f"{shape.numel() * dtype.itemsize / 1e9:.1f} GB ({error}).\n"
            "Free some space, or set ABREAST_CACHE to a folder on a larger disk."
        ) from None


def in_memory(shape: torch.Size, dtype: torch.dtype, machine: World) -> Tensor:
    """Zeros in RAM, on Linux. Raises OSError on every rank if there is no room."""
    return _shared(shape, dtype, machine, _memory_file)


def pinned_copy(source: Tensor, world: World) -> Tensor:
    """One page-locked copy for the machine, which Triton kernels can read in place."""
    problem = ""
    try:
        copy = in_memory(source.shape, source.dtype, world.machine)
        share = world.machine.share(len(source))
        copy[share] = source[share]
        _lock(copy, world.device)
        _check_readable(copy[share], world.device)
    except (OSError, ValueError) as error:  # the second is Triton's for memory that it can't reach
        problem = str(error)
    if problem := next(filter(None, world.texts(problem)), ""):  # which waits for every share
        raise CannotPin(problem)
    return copy


def _lock(tensor: Tensor, device: torch.device) -> None:
    storage, runtime = tensor.untyped_storage(), torch.cuda.cudart()
    status = runtime.cudaHostRegister(storage.data_ptr(), storage.nbytes(), PORTABLE_AND_MAPPED)
    if int(status):
        # CUDA would report the failure again at the next launch, and then forget it.
        with suppress(RuntimeError):
            torch.ones(1, device=device)
        raise OSError(runtime.cudaGetErrorString(status))
    weakref.finalize(tensor, _unlock, storage, device).atexit = False


def _check_readable(rows: Tensor, device: torch.device) -> None:
    if rows.ndim == 2 and len(rows):
        ids = torch.tensor([0, len(rows) - 1])
        if not torch.equal(kernels.gather(rows, ids.to(device)).cpu(), rows[ids]):
            raise OSError("the GPU reads wrong values from pinned memory")


def _unlock(storage: torch.UntypedStorage, device: torch.device) -> None:
    with torch.cuda.device(device):
        torch.cuda.synchronize()  # a kernel may still be reading it
        torch.cuda.cudart().cudaHostUnregister(storage.data_ptr())


def _shared(
    shape: torch.Size,
    dtype: torch.dtype,
    machine: World,
    new_file: Callable[[], AbstractContextManager[str]],
) -> Tensor:
    """Raises OSError on every rank if there is no room."""
    values, path, problem = max(1, shape.numel()), "", ""
    with ExitStack() as stack:
        try:
            if machine.leads:
                path = stack.enter_context(new_file())
                files.reserve(Path(path), values * dtype.itemsize)
        except OSError as error:
            problem = error.strerror or str(error)
        if problem := machine.texts(problem)[0]:
            raise OSError(problem)
        tensor = torch.from_file(machine.texts(path)[0], shared=True, size=values, dtype=dtype)
        machine.barrier()
    return tensor[: shape.numel()].view(shape)


@contextmanager
def _scratch_file() -> Iterator[str]:
    # On Linux it never has a name, so that even a killed job leaves nothing behind.
    is_nameless = sys.platform == "linux"
    opener = TemporaryFile if is_nameless else NamedTemporaryFile
    with opener(dir=files.cache_folder("scratch")) as file:
        yield f"/proc/{os.getpid()}/fd/{file.fileno()}" if is_nameless else file.name


@contextmanager
def _memory_file() -> Iterator[str]:
    with os.fdopen(os.memfd_create("abreast"), "rb") as file:
        yield f"/proc/{os.getpid()}/fd/{file.fileno()}"
