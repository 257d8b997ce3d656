"""Several processes, as `torchrun` and `accelerate launch` start them.

Every process makes the same calls in the same order. They share out the computing, and the first
alone writes. With one process, each function here is a plain call.
"""

import atexit
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from functools import cache, wraps
from typing import Any, ParamSpec, TypeVar

from kagglekit.errors import InputError

P = ParamSpec("P")
T = TypeVar("T")
# The others wait while one scores, converts or writes. If one dies, the launcher stops the rest.
_PATIENCE = timedelta(days=1)
_alone = False


def launched() -> bool:
    return "RANK" in os.environ and int(os.environ.get("WORLD_SIZE", 1)) > 1


def count() -> int:
    return int(os.environ["WORLD_SIZE"]) if launched() and not _alone else 1


def rank() -> int:
    return int(os.environ["RANK"]) if count() > 1 else 0


def cards() -> list[int]:
    """The GPUs that this process predicts on."""
    import torch

    every = list(range(torch.cuda.device_count()))
    return [int(os.environ.get("LOCAL_RANK", 0)) % len(every)] if launched() and every else every


@cache
def _group() -> Any:
    import torch
    from accelerate import PartialState

    PartialState(cpu=not torch.cuda.is_available())
    atexit.register(_leave)
    # Gloo, since NCCL would hold the GPUs while it waits, and give up after ten minutes.
    return torch.distributed.new_group(backend="gloo", timeout=_PATIENCE)


def _leave() -> None:
    import torch

    if torch.distributed.is_initialized():
        torch.distributed.destroy_process_group()


@contextmanager
def _by_itself() -> Iterator[None]:
    global _alone
    _alone = True
    try:
        yield
    finally:
        _alone = False


def each(work: Callable[[], T]) -> list[T]:
    """What `work` returns in each process, where it runs as if there were no other.

    A user's mistake in any of them is raised in all.
    """
    if (size := count()) == 1:
        return [work()]
    import torch

    group, results = _group(), list[Any]([None] * size)
    try:
        with _by_itself():
            own: T | InputError = work()
    except InputError as error:
        own = error
    torch.distributed.all_gather_object(results, own, group)
    for result in results:
        if isinstance(result, InputError):
            raise result
    return results


def wait() -> None:
    each(lambda: None)


def once(function: Callable[P, T]) -> Callable[P, T]:
    """Have the first process alone make the call, when all have reached it. All get its result."""

    @wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        first = rank() == 0
        wait()  # Another may still be looking at the files that are about to change.
        return each(lambda: [function(*args, **kwargs)] if first else [])[0][0]

    return call


def share(items: Sequence[T]) -> Sequence[T]:
    """This process's stretch of `items`. In order of rank, the stretches make the whole."""
    size = -(-len(items) // count())
    return items[rank() * size : (rank() + 1) * size]


def spread(work: Callable[[Any], Any], items: Any) -> Any:
    """`work(items)`, an array with a row for each item, with the items shared out."""
    if count() == 1 or not len(items):
        return work(items)
    import numpy as np

    own = share(items)
    parts = each(lambda: work(own) if len(own) else None)
    return np.concatenate([part for part in parts if part is not None])
