"""What a model's training rows say outright: the right answers, and each question's labels."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from kagglekit.recipes.map_llm.config import ANSWER, CORRECT, Config
from kagglekit.recipes.map_llm.data import Rows, normalize_answer

# Added to the logit of a label that is no candidate. Finite, so that a stray one can be trained on.
OUTSIDE = -30.0
# No model may be surer than this against a label, or it would overrule an ensemble.
_FLOOR = -15.0
_VERDICTS = {"Yes": "True", "No": "False"}


@dataclass(frozen=True)
class Key:
    """The `counts` of labels, by group and answer. Other tables than MAP's have one answer, ""."""

    classes: list[str]
    counts: dict[str, dict[str, dict[str, int]]]

    @classmethod
    def learn(cls, rows: Rows, targets: np.ndarray, classes: list[str]) -> "Key":
        counts: dict[str, dict[str, dict[str, int]]] = {}
        found = Counter(zip(rows.groups, rows.answers, targets.tolist(), strict=True))
        for (group, answer, target), count in sorted(found.items()):
            if target >= 0:
                counts.setdefault(group, {}).setdefault(answer, {})[classes[target]] = count
        return cls(classes, counts)

    @cached_property
    def right(self) -> dict[str, set[str]]:
        """By question, the answers that most of their labels call true."""
        right: dict[str, set[str]] = {}
        for group, answers in self.counts.items():
            for answer, counts in answers.items():
                true = sum(count for name, count in counts.items() if name.startswith("True_"))
                if answer and 2 * true > sum(counts.values()):
                    right.setdefault(group, set()).add(answer)
        return right

    @cached_property
    def _spellings(self) -> dict[tuple[str, str], str]:
        """By group and normalised answer, the most frequent spelling in the training rows."""
        spellings: dict[tuple[str, str], str] = {}
        for group, answers in self.counts.items():
            row_counts = Counter({answer: sum(n.values()) for answer, n in answers.items()})
            for answer, _ in row_counts.most_common():
                spellings.setdefault((group, normalize_answer(answer)), answer)
        return spellings

    def get_spelling(self, group: str, answer: str) -> str:
        """Return `answer` as the training rows spell it, or unchanged if they do not have it."""
        return self._spellings.get((group, normalize_answer(answer)), answer)

    def count_unseen_answers(self, rows: Rows) -> int:
        """Count the rows of known groups whose answer no training row has."""
        return sum(
            group in self.counts and (group, normalize_answer(answer)) not in self._spellings
            for group, answer in zip(rows.groups, rows.answers, strict=True)
        )

    def verdict(self, group: str, answer: str) -> str:
        """Whether `answer` is correct: Yes, No, or Unknown if the training rows do not say."""
        answer = self.get_spelling(group, answer)
        if group not in self.right or answer not in self.counts[group]:
            return "Unknown"
        return "Yes" if answer in self.right[group] else "No"

    def values(self, rows: Rows, config: Config) -> list[tuple[str, ...]]:
        """What fills the template's fields, for each row."""
        derived = {CORRECT: self.verdict, ANSWER: self.get_spelling} if config.is_map else {}
        columns = [
            list(map(derived[field], rows.groups, rows.answers))
            if field in derived
            else rows.table[field].tolist()
            for field in config.prompt.fields
        ]
        return list(zip(*columns, strict=True))

    def prior(self, rows: Rows) -> np.ndarray:
        """(rows, classes): the log of how often each candidate goes with the row's group and
        answer, and else OUTSIDE."""
        cells: dict[tuple[str, str], int] = {}
        pairs = zip(rows.groups, rows.answers, strict=True)
        places = [cells.setdefault(pair, len(cells)) for pair in pairs]
        table = np.array([self._prior(*cell) for cell in cells], np.float32)
        return table.reshape(-1, len(self.classes))[places]

    @cached_property
    def overall(self) -> np.ndarray:
        """The prior of a group never seen, for which every label is a candidate."""
        every = (counts for answers in self.counts.values() for counts in answers.values())
        return self._shares(every, [True] * len(self.classes))

    def _prior(self, group: str, answer: str) -> np.ndarray:
        answers = self.counts.get(group, {})
        answer = self.get_spelling(group, answer)
        offered = {name for counts in answers.values() for name in counts}
        if side := _VERDICTS.get(self.verdict(group, answer)):
            # A mistake that came only with wrong answers may yet come with a right one.
            offered = {f"{side}_{name.partition('_')[2]}" for name in offered}
        if not any(allowed := [name in offered for name in self.classes]):
            return self.overall
        return self._shares([answers[answer]] if answer in answers else answers.values(), allowed)

    def _shares(self, counts: Iterable[dict[str, int]], allowed: list[bool]) -> np.ndarray:
        seen = Counter[str]()
        for each in counts:
            seen.update(each)
        shares = np.array([seen[name] + 1 for name in self.classes])
        return np.where(allowed, np.log(shares / shares[allowed].sum()), OUTSIDE).astype(np.float32)


def log_softmax(logits: np.ndarray) -> np.ndarray:
    shifted = logits - logits.max(1, keepdims=True)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(1, keepdims=True)))


def among_candidates(logits: np.ndarray, prior: np.ndarray) -> np.ndarray:
    """Log-probabilities from `logits` that correct `prior`. Candidates rank above the rest."""
    allowed = prior > OUTSIDE
    scores = log_softmax(np.where(allowed, logits + prior, -np.inf))
    return np.where(allowed, np.maximum(scores, _FLOOR), _FLOOR - 1).astype(np.float32)
