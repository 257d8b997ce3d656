"""Work ahead on threads. Decoders, FFTs and inference engines all release the GIL."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def cores() -> int:
    """The cores that this process may use: its share, if a launcher started several."""
    every = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return max(1, (every or 1) // int(os.environ.get("LOCAL_WORLD_SIZE", 1)))


def start(work: Callable[[], Result]) -> Future[Result]:
    """Begin `work` on a thread of its own."""
    future = (pool := ThreadPoolExecutor(1)).submit(work)
    pool.shutdown(wait=False)
    return future


def map_ahead(
    function: Callable[[Item], Result], items: Iterable[Item], *, workers: int, ahead: int
) -> Generator[Result, None, None]:
    """`map`, in order, with at most `ahead` results waiting, so that memory stays flat."""
    pool = ThreadPoolExecutor(workers)
    pending: deque[Future[Result]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > ahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
