"""Loading batches on other threads, ahead of the steps that use them."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from typing import TypeVar

import torch

from abreast.engine.transfer import SideStream
from abreast.kernels.cpu.threads import use_one_thread
from abreast.processes import ahead_in_order

Item = TypeVar("Item")
Loaded = TypeVar("Loaded")

MOST_LOADERS = 8  # each holds a batch in memory


@contextmanager
def prefetching(
    load: Callable[[Item], Loaded],
    items: Iterable[Item],
    device: torch.device,
    on_device: bool = False,
) -> Iterator[Iterator[tuple[Item, Loaded]]]:
    """Yield an iterator over `(item, load(item))`, in order and on `device`.

    Loaders have one thread each and work on different items. They get all of the process's
    threads when another device computes, and half when the CPU must do both. One is
    enough if loading itself runs `on_device`.
    """
    threads = torch.get_num_threads()
    loaders = min(MOST_LOADERS, max(1, threads // 2) if device.type == "cpu" else threads)
    pool = ThreadPoolExecutor(
        1 if on_device else loaders, "abreast-loader", initializer=use_one_thread
    )
    try:
        if device.type == "cuda":
            side = SideStream[Loaded](device)
            sent = ahead_in_order(
                pool, partial(side.send, load), items, 2 if on_device else loaders
            )
            yield ((item, side.receive(*parcel)) for item, parcel in sent)
        else:
            yield ahead_in_order(pool, load, items, loaders)
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(threads)  # the loaders changed the count that new threads start with
