"""Run the cascade: each model on the rows that are still in doubt, and that there is time for."""

import logging
import math
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from functools import partial
from itertools import groupby
from operator import itemgetter
from pathlib import Path

import numpy as np

from kagglekit import processes
from kagglekit.inference.budget import Budget, tell_rehearsal
from kagglekit.recipes.map_llm import blend, cascade, out_of_fold, sources, tfidf
from kagglekit.recipes.map_llm.config import Serving
from kagglekit.recipes.map_llm.data import Rows
from kagglekit.recipes.map_llm.saved import Model

log = logging.getLogger(__name__)
Logits = Callable[[Rows], np.ndarray]
# Under a budget: the rows that show a model's speed, and the share of its time for one call.
_FIRST_ROWS, _CALL_SHARE = 16, 0.3
# When time is short, each model's claim to it is this share of the claim of the one before.
_FADING = 0.5


class Scoring:
    """Iterate to run the models. Throughout, `log_probs` is the best answer so far."""

    def __init__(
        self,
        models: Sequence[Model],
        rows: Rows,
        options: Serving,
        backend: str,
        budget: Budget,
        *,
        is_rerun: bool = False,
    ) -> None:
        self._is_rerun = is_rerun
        self._members = out_of_fold.by_member(models)
        self._models = [model for member in self._members for model in member]
        self._rows, self._options, self._budget = rows, options, budget
        self._backend, self.plan = sources.backend(backend), self._plan()
        sources.given_bases(models, options)
        self.log_probs = self._models[0].key.prior(rows)
        self._sums = np.zeros((len(self._members), *self.log_probs.shape), np.float32)
        self._counts = np.zeros((*self._sums.shape[:2], 1), np.float32)
        self._asked = np.arange(len(rows))
        # For each model in turn: the rows that it scored, and its time for all that were in doubt.
        self.calls: list[tuple[str, int]] = []
        self._seconds: list[float] = []
        self._kept: list[int] = []

    def _plan(self) -> cascade.Plan:
        if len(self._members) == 1:
            return cascade.Plan([1.0], [0.0])
        return out_of_fold.gather(self._models).plan(self._options)

    def _member(self, model: Model) -> int:
        return [member[0].kind for member in self._members].index(model.kind)

    def _threshold(self, model: Model) -> float:
        """No row is held out by two folds of a member. So a later fold, which adds less than
        another member would, has the threshold of the next member, or of the last."""
        number, thresholds = self._member(model), self.plan.thresholds
        if model is self._members[number][0] or not model.member.is_llm:
            return thresholds[number]
        return max(thresholds[min(number + 1, len(thresholds) - 1)], self._options.cascade_loss)

    def _in_doubt(self, model: Model) -> np.ndarray:
        doubts = blend.doubt(self.log_probs[self._asked])
        order = np.argsort(-doubts, kind="stable")
        return np.asarray(self._asked[order[doubts[order] >= self._threshold(model)]])

    def _weights_of(self, model: Model) -> Path | None:
        if not model.member.is_llm:
            return None
        return sources.find(model, self._models, self._options, self._backend)

    def __iter__(self) -> Iterator[Model]:
        if processes.count() == 1:
            yield from self._cascade()
            return
        # Dealt in turn, since neighbouring rows tend to be equally hard.
        own = self._asked = self._asked[processes.rank() :: processes.count()]

        def score() -> tuple[np.ndarray, np.ndarray, list[tuple[str, int]]]:
            list(self._cascade())
            return own, self.log_probs[own], self.calls

        calls = Counter[str]()
        for rows, log_probs, each in processes.each(score):
            self.log_probs[rows] = log_probs
            calls.update(dict(each))
        self.calls = list(calls.items())
        yield self._models[-1]

    def _cascade(self) -> Iterator[Model]:
        # All are found first, so that a missing one is an error whatever the time and the rows.
        folders, loading = [self._weights_of(model) for model in self._models], 0.0
        loads = [(f, f and m.on_nf4) for f, m in zip(folders, self._models, strict=True)]
        for (folder, _), pairs in groupby(zip(loads, self._models, strict=True), itemgetter(0)):
            models, started = [model for _, model in pairs], time.monotonic()
            if folder is None:
                for model in models:
                    self._run(model, _tfidf(model), math.inf)
                    yield model
                continue
            # Even with no row in doubt it loads, so that a commit run proves every model.
            if not self._may_start(loading):
                break
            from kagglekit.recipes.map_llm.engines import ENGINES

            with closing(ENGINES[self._backend](folder, models, self._options)) as engine:
                loading = time.monotonic() - started
                for model in (model for model in models if self._may_start(0)):
                    with engine.serving(model) as logits:
                        self._run(model, logits, self._share(model) * self._budget.left())
                    yield model
        if len(self._kept) < len(self._models):
            log.warning("The budget cut the cascade short. Rows scored: %s.", self._account())
        elif len(self._models) > 1:
            log.info("Rows scored: %s.", self._account())
        tell_rehearsal(self._seconds, self._kept, self._budget)

    def _may_start(self, load_seconds: float) -> bool:
        """Outside the rerun the first model always starts, to measure the time that it needs."""
        return self._budget.left() > load_seconds or not (self.calls or self._is_rerun)

    @property
    def unscored_count(self) -> int:
        """The number of rows that have only the prior. The first model is asked for every row."""
        return len(self._rows) - (self.calls[0][1] if self.calls else 0)

    def _account(self) -> str:
        return ", ".join(f"{count} by {name}" for name, count in self.calls) or "none"

    def _share(self, model: Model) -> float:
        """Of the time that is left. If every model fits, this is enough for all its rows."""
        if not self.calls:  # Every row needs one model before any row gets two.
            return 1.0
        later = self._models[len(self.calls) :]
        claims = [
            _FADING**turn * each.record["size"] * max(1, len(self._in_doubt(each)))
            for turn, each in enumerate(later)
        ]
        return float(claims[0] / sum(claims))

    def _run(self, model: Model, logits: Logits, seconds: float) -> None:
        """Score the rows in doubt, the most doubtful first, for at most `seconds`."""
        wanted, member, done = self._in_doubt(model), self._member(model), 0
        size = len(wanted) if seconds == math.inf else _FIRST_ROWS
        started, spent = time.monotonic(), 0.0
        while size and len(places := wanted[done : done + size]):
            rows = self._rows[places]
            self._sums[member, places] += model.log_probs(logits(rows), rows, model.key)
            self._counts[member, places] += 1
            done, spent = done + len(places), time.monotonic() - started
            room = min(10 * len(wanted), max(0, seconds - spent) * done / (spent + 1e-9))
            size = min(int(room), max(_FIRST_ROWS, int(_CALL_SHARE * room)))
        self._asked = wanted[:done]
        counts = self._counts[:, self._asked]
        means = self._sums[:, self._asked] / np.where(counts > 0, counts, np.nan)
        self.log_probs[self._asked] = blend.blend(list(means), self.plan.weights)
        self._kept += [len(self.calls)] * (done == len(wanted))
        self._seconds.append(spent * len(wanted) / max(1, done))
        if not self.calls:
            self._budget.record_remaining_work(self._seconds[0] - spent)
        several = any(each.run != model.run for each in self._models)
        self.calls.append((f"{model.run.path.name}/" * several + model.name, done))


def _tfidf(model: Model) -> Logits:
    stored = model.read(tfidf.WEIGHTS)
    return partial(tfidf.logits, stored, model.key, model.config, model.explanation)
