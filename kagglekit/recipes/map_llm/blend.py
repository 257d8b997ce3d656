"""Average members' log-probabilities, and say how much is in doubt."""

from collections.abc import Sequence

import numpy as np

from kagglekit.recipes.map_llm.key import log_softmax

# What MAP@3 pays for the true label in each place.
_POINTS = 1 / np.arange(1, 4)
_LEAST_WEIGHT = 0.02


def blend(members: Sequence[np.ndarray], weights: Sequence[float]) -> np.ndarray:
    """(rows, classes). A member's row is NaN if it did not score it, and the others make up a
    weight of 1. `weights` may go on past `members`: those have scored nothing yet."""
    total, present = np.zeros_like(members[0]), np.zeros((len(members[0]), 1), np.float32)
    for member, weight in zip(members, map(float, weights), strict=False):
        scored = ~np.isnan(member[:, 0])
        total[scored] += weight * member[scored]
        present[scored] += weight
    # Weights sum to more than 1 where members know different things. Fewer members know less.
    scale = np.maximum(1, min(1.0, sum(weights)) / np.where(present > 0, present, np.nan))
    return log_softmax(total * scale)


def ranked(log_probs: np.ndarray, top: int = 3) -> np.ndarray:
    """(rows, top): the numbers of the likeliest classes."""
    return np.argsort(-log_probs, axis=1, kind="stable")[:, :top]


def points(log_probs: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Each row's part in MAP@3."""
    hits = ranked(log_probs) == targets[:, None]
    return np.asarray(hits @ _POINTS[: hits.shape[1]])


def expected_points(log_probs: np.ndarray, belief: np.ndarray) -> np.ndarray:
    """What ranking by `log_probs` earns on average, if the log-probabilities `belief` are true."""
    chances = np.exp(np.take_along_axis(belief, ranked(log_probs), 1))
    return np.asarray(chances @ _POINTS[: chances.shape[1]])


def doubt(log_probs: np.ndarray) -> np.ndarray:
    """The points that each row is expected to lose, which is the most that a model could add."""
    return np.maximum(0, 1 - expected_points(log_probs, log_probs))


def fit_weights(members: Sequence[np.ndarray], targets: np.ndarray) -> list[float]:
    """The weights of least log loss. They need not sum to 1, so they calibrate the blend too."""
    from scipy.optimize import minimize

    stack = np.stack(members)[:, targets >= 0]
    own = stack[:, np.arange(stack.shape[1]), targets[targets >= 0]].mean(1, dtype=np.float64)

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        logits = np.einsum("m,mrc->rc", weights.astype(np.float32), stack)
        scores = log_softmax(logits)
        slope = np.einsum("rc,mrc->mr", np.exp(scores), stack).mean(1, dtype=np.float64)
        return (logits - scores)[:, 0].mean(dtype=np.float64) - weights @ own, slope - own

    start = np.full(len(stack), 1 / len(stack))
    found = minimize(loss, start, jac=True, bounds=[(_LEAST_WEIGHT, 2)] * len(stack), tol=1e-7)
    # Rounded, so that another machine's arithmetic gives the same submission.
    return [round(weight, 2) for weight in found.x.tolist()]
