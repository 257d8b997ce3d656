"""Stop torch's threads from spinning once other programs want their cores.

Between operations, OpenMP's threads spin. Alone, that makes small networks up to twice as fast.
On shared cores they spin for threads that are not running, and training all but stalls. The
setting is read only on import, but GNU OpenMP also stops when it has more threads than cores. So
idle ones are added. As many compute as before, so the result is the same.
"""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

import psutil
import torch

_SECONDS = 0.5


def _others_seconds(cores: set[int]) -> float:
    """The time that other programs have had on `cores`, from some fixed moment."""
    times = [each for core, each in enumerate(psutil.cpu_times(percpu=True)) if core in cores]
    return float(sum(each.user + each.nice + each.system for each in times) - time.process_time())


def _hold_idle_threads(done: threading.Event) -> None:
    torch.ones(2**17)  # A thread that has filled so much keeps a team of its own while it lives.
    done.wait()


def _watch(cores: set[int], threads: int, done: threading.Event) -> None:
    before, then = _others_seconds(cores), time.monotonic()
    while not done.wait(_SECONDS):
        used, now = _others_seconds(cores), time.monotonic()
        if (used - before) / (now - then) > len(cores) - threads + 0.5:
            for _ in range(max(1, (len(cores) - 1) // (threads - 1))):
                threading.Thread(target=_hold_idle_threads, args=[done], daemon=True).start()
            return
        before, then = used, now


@contextmanager
def giving_way() -> Iterator[None]:
    done, threads = threading.Event(), torch.get_num_threads()
    if threads > 1 and hasattr(os, "sched_getaffinity"):
        watched = os.sched_getaffinity(0), threads, done
        threading.Thread(target=_watch, args=watched, daemon=True).start()
    try:
        yield
    finally:
        done.set()
