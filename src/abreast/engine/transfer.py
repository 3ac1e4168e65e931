"""Bringing batches to the device."""

import copy
import dataclasses
from collections import UserDict
from collections.abc import Callable, Mapping
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor

Batch = TypeVar("Batch")


def map_tensors(function: Callable[[Tensor], Tensor], batch: Any) -> Any:
    """A batch of tensors, dataclasses, dicts, lists, tuples or PyG data, with each replaced."""
    if isinstance(batch, Tensor):
        return function(batch)
    if isinstance(batch, dict | UserDict):
        mapped = copy.copy(batch)
        for name, part in batch.items():
            mapped[name] = map_tensors(function, part)
        return mapped
    if isinstance(batch, list | tuple):
        parts = [map_tensors(function, part) for part in batch]
        return getattr(batch, "_make", type(batch))(parts)
    if dataclasses.is_dataclass(batch) and not isinstance(batch, type):
        fields = {f.name: getattr(batch, f.name) for f in dataclasses.fields(batch)}
        return dataclasses.replace(batch, **map_tensors(function, fields))
    if hasattr(batch, "stores") and hasattr(batch, "apply"):
        return copy.copy(batch).apply(function)
    return batch


def copies(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """On the CPU, and plain enough for a file."""
    plain = torch.contiguous_format
    return {n: t.detach().to("cpu", copy=True, memory_format=plain) for n, t in tensors.items()}


def moved(batch: Batch, device: torch.device) -> Batch:
    """The batch on `device`. On CUDA the copies are only queued, on the current stream."""

    def move(tensor: Tensor) -> Tensor:
        if device.type == "cuda" and tensor.is_cpu and tensor.numel():
            # PyTorch keeps pinned buffers, and reuses each once the copy from it has ended.
            tensor = torch.empty_like(tensor, pin_memory=True).copy_(tensor)
        return tensor.to(device, non_blocking=True)

    return batch if device.type == "cpu" else map_tensors(move, batch)


class SideStream(Generic[Batch]):
    """A CUDA stream on which other threads sample and copy while the current stream computes."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._stream = torch.cuda.Stream(device, priority=-1)  # its kernels are short
        self._stream.wait_stream(torch.cuda.current_stream(device))

    def send(self, load: Callable[[Any], Batch], item: Any) -> tuple[Batch, torch.cuda.Event]:
        """On a loader's thread: the batch, and the event after which it is whole."""
        # A new thread starts on the first card, where it would open a context.
        torch.cuda.set_device(self._device)
        with torch.cuda.stream(self._stream):
            return moved(load(item), self._device), self._stream.record_event()

    def receive(self, batch: Batch, event: torch.cuda.Event) -> Batch:
        """On the computing thread, which doesn't wait: only its stream does."""
        current = torch.cuda.current_stream(self._device)
        current.wait_event(event)

        def claimed(tensor: Tensor) -> Tensor:
            # Else the side stream would reuse the memory as soon as the host drops the tensor.
            tensor.record_stream(current)
            return tensor

        return map_tensors(claimed, batch)
