"""Time kagglekit and its peers in turn, and keep the rows of the table."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from importlib import import_module
from pathlib import Path
from types import MappingProxyType
from typing import NamedTuple

import torch

ROOT = Path(__file__).parents[2]
# A thin wrapper has its peer do the work, and adds only checks.
THIN, MOST_GROWTH = 0.9, 11
# There are five turns, or fewer once they have taken the first of these, or one for the second.
_ENOUGH, _LONG = 8, 40
rows: list["Row"] = []
# Only jobs whose name holds one of these are run.
words = [""]


class Script:
    """A program in benchmarks/peers. It is called in this process, or started as a command."""

    def __init__(self, name, *arguments):
        self.module, self.arguments = f"benchmarks.peers.{name}", [*map(str, arguments)]

    def __call__(self):
        return import_module(self.module).main(*self.arguments)

    def command(self):
        python("-m", self.module, *self.arguments)


class Job(NamedTuple):
    """`command` is `ours` as the arguments of `kagglekit`. `before` runs ahead of every call."""

    name: str
    ours: Callable
    peers: Mapping[str, Callable] = MappingProxyType({})
    command: Sequence = ()
    floor: float = 1.0
    before: Callable = tuple


class Row(NamedTuple):
    job: str
    through: str
    ours: float
    peer: str
    theirs: float | None
    floor: float = 1.0
    growth: float | None = None

    @property
    def missed(self):
        slow = self.theirs is not None and self.theirs / self.ours < self.floor
        return slow or (self.growth or 0) > MOST_GROWTH

    def __str__(self):
        against = ["", "", ""]
        if self.theirs is not None:
            against = [self.peer, _shown(self.theirs), f"{self.theirs / self.ours:.2f}x"]
        growth = f"{self.growth:.1f}" if self.growth else ""
        return f"| {' | '.join([self.job, self.through, _shown(self.ours), *against, growth])} |"


def _shown(seconds):
    return f"{seconds:.3g} s" if seconds >= 0.9995 else f"{1000 * seconds:.3g} ms"


def table():
    names = ["job", "through", "ours", "fastest peer", "peer", "ratio", "10x data"]
    lines = [f"| {' | '.join(names)} |", "|" + " --- |" * len(names), *map(str, rows)]
    missed = [str(row) for row in rows if row.missed]
    limits = f"under their floor, or over {MOST_GROWTH} times the time for ten times the data"
    return "\n".join([*lines, "", f"{len(missed)} of {len(rows)} rows are {limits}.", *missed])


def add(row):
    rows.append(row)
    print(row, file=sys.stderr, flush=True)


def wanted(*names):
    return any(word in name or name in word for word in words for name in names)


def now():
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter()


def run(*command, **options):
    done = subprocess.run([*map(str, command)], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done


def python(*arguments):
    return run(sys.executable, *arguments, env=os.environ | {"PYTHONPATH": str(ROOT)})


kagglekit = partial(python, "-m", "kagglekit")


def _turn(call, before):
    time.sleep(0.1)  # The last turn's threads spin for a while.
    before()
    start = now()
    call()
    if (first := now() - start) > 0.1 or before is not tuple:
        return first
    repeats, start = min(200, int(0.1 / first) + 1), now()
    for _ in range(repeats):
        call()
    return (now() - start) / repeats


def fastest(calls, before=tuple):
    """Each call's best time. They take turns, so that a slow spell falls on all."""
    best, began = dict.fromkeys(calls, float("inf")), now()
    for turn in range(5):
        for key, call in calls.items():
            best[key] = min(best[key], _turn(call, before))
        if now() - began > (_ENOUGH if turn else _LONG):
            break
    return best


def compare_several(jobs, larger=None, through="library"):
    """Add the rows of `jobs`, which share peers. `larger` is the last on ten times the data."""
    if not (jobs := [job for job in jobs if wanted(job.name)]):
        return
    peers, ours = jobs[0].peers, {job.name: job.ours for job in jobs}
    times = fastest(ours | peers | ({"larger": larger} if larger else {}), jobs[0].before)
    peer = min(peers, key=times.get, default="")
    for job in jobs:
        growth = times["larger"] / times[job.name] if larger and job is jobs[-1] else None
        add(Row(job.name, through, times[job.name], peer, times.get(peer), job.floor, growth))
    if jobs[0].command:
        peers = {name: script.command for name, script in peers.items()}
        same = partial(Job._replace, peers=peers, command=())
        jobs = [same(job, ours=partial(kagglekit, *job.command)) for job in jobs]
        compare_several(jobs, through="command")


def compare(job, larger=None, through="library"):
    compare_several([job], larger and larger.ours, through)


def sizes(jobs, small, large, *, grow=True):
    """Compare what `jobs(size)` yields at two sizes, and time ours at ten times the larger."""
    for job in jobs(small):
        compare(job)
    larger = dict(enumerate(jobs(10 * large))) if grow else {}
    for number, job in enumerate(jobs(large)):
        compare(job, larger.get(number))
