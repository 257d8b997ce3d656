"""From out-of-fold predictions: each member's weight, and the doubt at which it is asked."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from kagglekit.recipes.map_llm import blend
from kagglekit.recipes.map_llm.config import Prediction

# On fewer rows than this, fitted weights and thresholds are noise.
_ENOUGH_ROWS = 200
# Beside a language model's 1, where nothing can be fitted.
_TFIDF_WEIGHT = 0.25


class Plan(NamedTuple):
    """For each member, cheapest first. A row goes on to a member if its doubt reaches that
    member's threshold, and if it went to the member before."""

    weights: list[float]
    thresholds: list[float]

    def replay(self, members: Sequence[np.ndarray]) -> tuple[np.ndarray, list[float]]:
        """What the cascade makes of rows that every member has scored, and each member's share."""
        result = blend.blend(members[:1], self.weights)
        asked, shares = np.ones(len(result), bool), [1.0]
        for count, threshold in enumerate(self.thresholds[1:], 2):
            asked &= blend.doubt(result) >= threshold
            result[asked] = blend.blend([each[asked] for each in members[:count]], self.weights)
            shares.append(float(asked.mean()))
        return result, shares


def plan(
    members: Sequence[np.ndarray],
    targets: np.ndarray,
    is_llm: Sequence[bool],
    options: Prediction,
    subset: np.ndarray | slice = slice(None),
) -> Plan:
    """`members` are log-probabilities for rows that each of them held out.

    It is fitted on the rows in `subset`. Whether it is fitted at all depends on all rows, so that
    a cross-validated plan is of the same kind as the one that prediction uses.
    """
    is_fitted = len(members) > 1 and (targets >= 0).sum() >= _ENOUGH_ROWS
    members = [member[subset] for member in members]
    targets = targets[subset]
    usual = [1.0 if each else _TFIDF_WEIGHT for each in is_llm]
    weights = [weight / sum(usual) for weight in usual]
    # A row in less doubt than the loss that is allowed cannot cost more than that.
    thresholds = [0.0, *(options.cascade_loss * each for each in is_llm[1:])]
    if not is_fitted or not (targets >= 0).any():
        return Plan(weights, thresholds)
    if options.fit_weights:
        weights = blend.fit_weights(members, targets)
    if not options.cascade_loss:
        return Plan(weights, thresholds)
    full, asked = blend.blend(members, weights), np.arange(len(targets))
    allowed = options.cascade_loss * len(targets) / max(1, sum(is_llm[1:]))
    for count in (number for number in range(1, len(members)) if is_llm[number]):
        so_far = blend.blend([each[asked] for each in members[:count]], weights)
        doubts = blend.doubt(so_far)
        order = np.argsort(doubts, kind="stable")
        lost = _lost(so_far[order], full[asked[order]], targets[asked[order]])
        stop = doubts[order][lost > allowed].min(initial=1.0)
        thresholds[count] = float(f"{stop:.2g}")
        asked = asked[doubts >= thresholds[count]]
    return Plan(weights, thresholds)


def _lost(so_far: np.ndarray, full: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """The points lost by stopping at `so_far` for the first one, two, three... of these rows.

    A few rows decide the loss by the labels, so by luck it can be far too low. The loss that the
    full blend expects is steady, but only as true as its calibration. This is the mean of the two.
    """
    seen = blend.points(full, targets) - blend.points(so_far, targets)
    expected = blend.expected_points(full, full) - blend.expected_points(so_far, full)
    return np.asarray(np.cumsum(seen + expected) / 2)
