"""Two known faults in the competition's labels. They are found by content, never by row id."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from kagglekit.recipes.map_llm.config import ANSWER
from kagglekit.recipes.map_llm.data import Rows, normalize_answer

# In this question 6 is right, and a few rows have 6 and 9 the wrong way round.
_QUESTION = "31778"
_SWAPS = ((r"\( 6 \)", "False_", r"\( 9 \)"), (r"\( 9 \)", "True_", r"\( 6 \)"))
_ODD, _USUAL = ":Wrong_Fraction", ":Wrong_fraction"


def answers(rows: Rows) -> Rows:
    """`rows` with each swapped answer put right. This reads labels, so it is for training only."""
    mended, labels = rows.answers.copy(), rows.labels.astype(str)
    normalized = np.array([normalize_answer(answer) for answer in rows.answers], object)
    in_question = rows.groups == _QUESTION
    spellings = dict(zip(normalized[in_question], rows.answers[in_question], strict=True))
    for wrong, verdict, right in _SWAPS:
        same = in_question & (normalized == normalize_answer(wrong))
        odd = same & np.strings.startswith(labels, verdict)
        if 2 * odd.sum() < same.sum():
            mended[odd] = spellings.get(normalize_answer(right), right)
    return replace(rows, answers=mended, table=rows.table.assign(**{ANSWER: mended}))


def merged(label: str) -> str:
    return label.replace(_ODD, _USUAL)


def without_odd(labels: Iterable[str]) -> set[str]:
    """`labels` without the one that differs from another in letter case, and is scored so."""
    return {label for label in set(labels) if not f":{label}".endswith(_ODD)}


def odd_groups(rows: Rows) -> list[str]:
    """The questions whose labels use the spelling that `merged` removes."""
    votes = Counter[str]()
    for group, label in zip(rows.groups, rows.labels, strict=True):
        votes[group] += label.endswith(_ODD) - label.endswith(_USUAL)
    return sorted(+votes)


def spellings(classes: list[str]) -> tuple[list[str], list[str]]:
    """The classes as they are submitted: for most rows, and for rows in the `odd_groups`."""
    return classes, [name.replace(_USUAL, _ODD) for name in classes]
