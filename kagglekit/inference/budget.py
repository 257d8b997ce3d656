"""Finish in time by leaving out whole models, so that every row comes from the same ensemble."""

import json
import logging
import math
import os
import time
from collections import deque
from collections.abc import Iterator, Mapping, Sequence, Sized
from pathlib import Path
from typing import NamedTuple

from kagglekit import processes
from kagglekit.errors import InputError

log = logging.getLogger(__name__)
# Names a file in which a rehearsal collects the measured speeds.
PACE_VARIABLE = "KAGGLEKIT_PACE"
# Kept back for calls in flight, blending, writing and exiting.
_RESERVE_SECONDS, _RESERVE_SHARE = 2.0, 0.03
# Speed is judged on this many calls a model, so that a machine that slows down is noticed.
_REMEMBERED = 30
# The share of the time left that may go to finding out whether a guess was too high.
_PROBE_SHARE = 0.1
# Time is ample when every model could be done this many times over.
_AMPLE = 2
# A budget that is recommended allows this many times the work's estimated duration.
_SAFETY_FACTOR = 1.2


class Budget:
    """`minutes` of wall time, of which `spent` seconds are gone. None is no limit."""

    def __init__(self, minutes: float | None, spent: float = 0.0) -> None:
        if minutes is not None and not 0 < minutes < math.inf:
            raise InputError(f"A budget is a positive number of minutes, not {minutes}.")
        self.minutes = minutes
        seconds = 60 * minutes * (1 - _RESERVE_SHARE) if minutes else math.inf
        self._start = time.monotonic() - spent
        self._end = self._start + seconds - _RESERVE_SECONDS
        self._required_seconds = 0.0

    @classmethod
    def of(cls, budget: "float | Budget | None") -> "Budget":
        return budget if isinstance(budget, Budget) else cls(budget)

    def left(self) -> float:
        """The seconds that may still go to models."""
        return self._end - time.monotonic()

    def record_remaining_work(self, seconds: float) -> None:
        """Record that one model would need `seconds` more to score every item."""
        self._required_seconds = _SAFETY_FACTOR * (time.monotonic() - self._start + seconds)

    def report_unscored(
        self, unscored_count: int, total_count: int, *, unit: str, filler: str, is_rerun: bool
    ) -> None:
        """Report the items that no model scored in time. Every process must call this.

        Args:
            unit: what the items are, in the plural.
            filler: a sentence on what the output holds for them.
            is_rerun: whether this is Kaggle's hidden rerun, where any file is better than none.

        Raises:
            InputError: if `unscored_count` is positive outside the hidden rerun.
        """
        if not unscored_count:
            return
        if is_rerun:
            log.warning("Time ran out before %d %s. %s", unscored_count, unit, filler)
            return
        seconds = max(processes.each(lambda: self._required_seconds)) + _RESERVE_SECONDS
        minutes = math.ceil(10 * seconds / 60 / (1 - _RESERVE_SHARE)) / 10
        raise InputError(
            f"budget={self.minutes:g} minutes ran out with {unscored_count} of {total_count} "
            f"{unit} unscored. One model needs about {minutes:g} minutes for all of them. "
            "Raise --budget, or omit it."
        )


class _Call(NamedTuple):
    model: int
    amount: float
    busy: float
    wall: float


class Schedule:
    """Decides which models run, while they run.

    Every model has the same items to do, of `sizes` in any unit. `guesses` are the models' costs
    relative to each other. The cheapest runs first, alone, which secures a result and shows the
    machine's speed. Then as many as fit run together, earlier ones by preference. One that turns
    out not to fit is set aside with its work, and taken up again if time is left. While time is
    ample the others do not wait for the cheapest, since together they share the reading of items.
    """

    def __init__(self, budget: Budget, sizes: Sequence[float], guesses: Sequence[float]) -> None:
        self._budget, self._sizes, self._guesses = budget, list(sizes), guesses
        self._models = range(len(guesses))
        self._cheapest = min(self._models, key=guesses.__getitem__)
        self._todo = [set(range(len(sizes))) for _ in guesses]
        self._left = [float(sum(sizes)) for _ in guesses]
        # Seconds for a unit: of late, and at best.
        self._rates: dict[int, float] = {}
        self._best: dict[int, float] = {}
        self._started: set[int] = set()
        self._start_seconds = 0.0
        self._running: list[int] = []

    def rounds(self) -> Iterator[list[int]]:
        """The models to start next. Call `begin`, and then `record` each call that is `wanted`."""
        chosen = [self._cheapest] if self._budget.minutes else list(self._models)
        while chosen:
            self._running, self._clock = chosen, time.monotonic()
            yield list(chosen)
            # Part of an item is not kept.
            self._left = [sum(self._sizes[item] for item in todo) for todo in self._todo]
            chosen = self._fitting([model for model in self._models if self._todo[model]])

    def begin(self) -> None:
        """Note that the round's models have loaded."""
        now = time.monotonic()
        if new := set(self._running) - self._started:
            self._start_seconds = (now - self._clock) / len(new)
            self._started |= new
        self._clock, self._count = now, 0
        self._calls: deque[_Call] = deque(maxlen=_REMEMBERED * len(self._running))
        # The first calls also compile, and fill queues and caches.
        self._warm_up = 2 * len(self._running)

    @property
    def running(self) -> bool:
        return bool(self._running)

    def wanted(self, item: int, model: int) -> bool:
        return model in self._running and item in self._todo[model]

    def record(self, item: int, model: int, amount: float, busy: float, *, done: bool) -> None:
        """`model` did `amount` of `item` in `busy` seconds of one worker."""
        now = time.monotonic()
        if self._count == self._warm_up:
            self._calls.clear()
        self._calls.append(_Call(model, amount, busy, now - self._clock))
        self._clock, self._count = now, self._count + 1
        self._left[model] -= amount
        if done:
            self._todo[model].discard(item)
        rates, settled = self._measure(), self._count >= 2 * self._warm_up
        self._rates |= rates
        if settled:
            self._best |= {m: min(rate, self._best.get(m, rate)) for m, rate in rates.items()}
        late = self._budget.left() < 0
        if self.finished:
            if late or settled:
                self._running = self._fitting(self._running)
        elif late and done and settled:
            # With nothing to fall back on, it went on to the end, and until its speed was known.
            self._running = []
        elif settled and done:
            if _AMPLE * sum(map(self._needs, self._models)) > self._budget.left():
                self._running = [self._cheapest]
            elif len(self._running) < len(self._models):
                self._running = []  # The next round has them all.

    def give_up(self, item: int) -> None:
        """No model can do `item`."""
        for model, todo in enumerate(self._todo):
            if item in todo:
                todo.remove(item)
                self._left[model] -= self._sizes[item]

    @property
    def finished(self) -> list[int]:
        return [model for model in sorted(self._started) if not self._todo[model]]

    @property
    def kept(self) -> list[int]:
        """The models that finished or, if none did, the one that got furthest."""
        return self.finished or [self._cheapest]

    def _measure(self) -> dict[int, float]:
        """Share the wall time out by how long each model kept a worker busy."""
        totals: dict[int, list[float]] = {}
        for call in self._calls:
            total = totals.setdefault(call.model, [0.0, 0.0])
            total[0] += call.busy
            total[1] += call.amount
        wall, all_busy = sum(c.wall for c in self._calls), sum(c.busy for c in self._calls)
        return {m: wall * busy / all_busy / amount for m, (busy, amount) in totals.items()}

    def _rate(self, model: int) -> float:
        if model in self._rates:
            return self._rates[model]
        scale = sum(self._rates.values()) / sum(self._guesses[each] for each in self._rates)
        return scale * self._guesses[model]

    def _needs(self, model: int) -> float:
        start = 0.0 if model in self._started else self._start_seconds
        return start + self._rate(model) * max(0.0, self._left[model])

    def _fitting(self, models: list[int]) -> list[int]:
        """Those of `models` that can finish together; or else one that still has a chance."""
        chosen, left = [], self._budget.left()
        for model in models:
            if self._needs(model) <= left:
                chosen.append(model)
                left -= self._needs(model)
        return chosen or [model for model in models if self._has_a_chance(model, left)][:1]

    def _has_a_chance(self, model: int, left: float) -> bool:
        if model in self._best:
            return self._best[model] * self._left[model] <= left  # A slow spell may pass.
        probe = self._start_seconds + 4 * self._rate(model) * max(self._sizes)
        return probe <= _PROBE_SHARE * left

    def record_timings(self) -> None:
        """Pass the measured speeds to the budget and to a rehearsal, after the last round."""
        if not self._rates:
            return
        self._budget.record_remaining_work(self._needs(self.kept[0]))
        seconds = [self._rate(model) * sum(self._sizes) for model in self._models]
        tell_rehearsal(seconds, self.finished, self._budget)


def in_common(shares: Sequence[Mapping[int, Sized]]) -> list[int]:
    """The models that each process kept for its share of the items, or else the one with the most
    results. A process with no result has no say."""
    shares = [share for share in shares if share]
    models = sorted({model for share in shares for model in share})
    furthest = sorted(models, key=lambda model: -sum(len(each.get(model, ())) for each in shares))
    return [model for model in models if all(model in each for each in shares)] or furthest[:1]


def tell_rehearsal(seconds: Sequence[float], kept: Sequence[int], budget: Budget) -> None:
    """If a rehearsal asks: what each model needs for all its work, start-up aside, and which
    models finished."""
    if path := os.environ.get(PACE_VARIABLE):
        with Path(path).open("a") as file:
            print(
                json.dumps({"seconds": seconds, "kept": kept, "budget": budget.minutes}), file=file
            )
