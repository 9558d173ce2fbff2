"""A frame to each core: on small images that is faster than all cores on each operation."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import torch

MAX_THREADS = 4  # beyond that they would wait for Python's lock, and each takes its own memory

Map = Callable[[Callable[[Any], Any], Iterable[Any]], Iterator[Any]]


@contextmanager
def side_by_side(device: torch.device, count: int) -> Iterator[Map]:
    """A ``map`` for ``count`` items that shares out PyTorch's threads, and works a little ahead."""
    cores = torch.get_num_threads()
    threads = min(cores, count, MAX_THREADS) if device.type == "cpu" else 1
    if threads == 1:
        yield map
        return

    def start() -> None:
        torch.get_num_threads()  # a thread's first call would undo the next one
        torch.set_num_threads(cores // threads)

    def mapped(function: Callable[[Any], Any], items: Iterable[Any]) -> Iterator[Any]:
        coming: deque[Future[Any]] = deque()
        for item in items:
            coming.append(pool.submit(function, item))
            if len(coming) > threads:
                yield coming.popleft().result()
        while coming:
            yield coming.popleft().result()

    pool = ThreadPoolExecutor(threads, initializer=start)
    try:
        yield mapped
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(cores)
