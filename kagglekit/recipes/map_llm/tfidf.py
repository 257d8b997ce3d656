"""TF-IDF and logistic regression: a model for each group, and one for groups never seen."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from scipy import sparse

from kagglekit import threads
from kagglekit.recipes.map_llm import key, ngrams
from kagglekit.recipes.map_llm.config import Config
from kagglekit.recipes.map_llm.data import Rows
from kagglekit.recipes.map_llm.lesson import Lesson

WEIGHTS = "tfidf.safetensors"
Weights = dict[str, np.ndarray]
_STEPS, _DAMPING = 20, 0.97
# Of a row's characters, words, length and other fields. Stored models depend on these.
_LENGTHS = (1.0, 0.6, 0.4, 0.7)
# In short answers the common n-grams tell the most, so the usual IDF is mostly undone.
_IDF_POWER = 0.2
# The model for unseen groups has every label, and is seldom asked.
_STRANGER, _STRANGER_ROWS = "any", 1000
_MOST_WEIGHTS = 4_000_000
_MOST_CHARACTERS = 10_000


def _counts(values: Sequence[Sequence[str]], explanation: int) -> list[sparse.csr_array]:
    """The explanation's characters, words and length, and the other fields' words."""
    own = [row[explanation][:_MOST_CHARACTERS] for row in values]
    rest = [" | ".join([*row[:explanation], *row[explanation + 1 :]]) for row in values]
    places, distinct = pd.factorize(np.array(rest, object))
    context = ngrams.words([text[:_MOST_CHARACTERS] for text in distinct])[places]
    return [ngrams.characters(own), ngrams.words(own), ngrams.lengths(own), context]


def _features(counts: list[sparse.csr_array], weights: Weights) -> sparse.csr_array:
    blocks = []
    for number, block in enumerate(counts):
        block = block[:, weights[f"columns{number}"]]
        block.data = (1 + np.log(block.data)) * weights[f"idf{number}"][block.indices]
        lengths = np.sqrt(block.power(2).sum(1)) / _LENGTHS[number]
        block.data /= np.repeat(lengths, np.diff(block.indptr))
        blocks.append(block)
    return sparse.hstack(blocks, format="csr")


def _fit_one(
    counts: list[sparse.csr_array],
    prior: np.ndarray,
    targets: np.ndarray,
    names: Sequence[str],
    penalty: float,
) -> Weights:
    """Classes with the same of `names` are never candidates together, and share their weights."""
    labels, rows = np.flatnonzero((prior > key.OUTSIDE).any(0)), len(prior)
    outputs = pd.factorize(np.array(names, object)[labels])[0]
    weights = {"labels": labels, "outputs": outputs}
    for number, block in enumerate(counts):
        columns, texts = np.unique(block.indices, return_counts=True)
        # What one text has cannot be learnt, and what all have tells nothing.
        useful = np.flatnonzero((texts > 1) & (texts < rows))
        commonest = np.argsort(-texts[useful], kind="stable")[: _MOST_WEIGHTS // len(labels)]
        kept = np.sort(useful[commonest])
        idf = 1 + np.log((1 + rows) / (1 + texts[kept]))
        weights[f"columns{number}"] = columns[kept]
        weights[f"idf{number}"] = (idf**_IDF_POWER).astype(np.float32)
    shared = [labels[outputs == output] for output in range(outputs.max() + 1)]
    targets = targets * (prior > key.OUTSIDE)
    targets = np.stack([targets[:, own].sum(1) for own in shared], 1)
    prior = np.stack([prior[:, own].max(1) for own in shared], 1)
    return weights | {"slopes": _regress(_features(counts, weights), prior, targets, penalty)}


def _regress(
    features: sparse.csr_array, prior: np.ndarray, targets: np.ndarray, penalty: float
) -> np.ndarray:
    """Multinomial regression with offsets and soft targets, which scikit-learn's does not take.

    It takes conjugate gradient steps. The logits are linear in a step's length, so finding that
    length needs no further product with the features.
    """
    slopes = np.zeros((features.shape[1], prior.shape[1]), np.float32)
    logits, mass = prior.copy(), targets.sum(1, keepdims=True)
    direction, before, last_size = np.zeros_like(slopes), np.zeros_like(slopes), 1.0
    # The loss is far steeper along the mean row than any other way, so steps along it are damped.
    usual = features.mean(0)[:, None].astype(np.float32)
    usual /= np.sqrt(_dot(usual, usual)) or 1
    for _ in range(_STEPS):
        probs = np.exp(key.log_softmax(logits))
        gradient = features.T @ (mass * probs - targets) + penalty * slopes
        damped = gradient - _DAMPING * usual * np.einsum("fo,fc->c", usual, gradient)
        if (size := _dot(gradient, damped)) < 1e-5 * len(prior):
            break
        direction = max(0.0, size - _dot(damped, before)) / last_size * direction - damped
        before, last_size = gradient, size
        change, length = features @ direction, 0.0
        along, stiffness = penalty * _dot(slopes, direction), penalty * _dot(direction, direction)
        for _ in range(3):  # Newton's method, never moving a logit by more than 4.
            mean = (probs * change).sum(1, keepdims=True)
            slope = _dot(mass * probs - targets, change) + along + length * stiffness
            curvature = _dot(mass * probs, (change - mean) ** 2) + stiffness
            length -= slope / max(curvature, abs(slope) * float(np.abs(change).max()) / 4)
            probs = np.exp(key.log_softmax(logits + length * change))
        slopes += length * direction
        logits += length * change
    return slopes


def _dot(first: np.ndarray, second: np.ndarray) -> float:
    # Not BLAS, whose own threads would fight with those that fit other groups.
    return float(np.einsum("ij,ij->", first, second))


def _by_group(groups: np.ndarray, known: key.Key) -> dict[str, np.ndarray]:
    """The rows of each model. Models are numbered, since a group's name may be any text."""
    numbers = pd.Index(list(known.counts)).get_indexer(groups)
    found = pd.Series(numbers).groupby(numbers).indices
    return {_STRANGER if number < 0 else str(number): rows for number, rows in found.items()}


def fit(lesson: Lesson) -> Weights:
    config, values = lesson.config, lesson.values
    explanation = config.prompt.fields.index(lesson.explanation)
    prior = lesson.key.prior(lesson.rows)
    jobs = {name: (r, prior[r]) for name, r in _by_group(lesson.rows.groups, lesson.key).items()}
    if config.is_map or config.group_column:
        rows = np.random.default_rng(config.seed).permutation(len(values))[:_STRANGER_ROWS]
        jobs[_STRANGER] = rows, np.tile(lesson.key.overall, (len(rows), 1))

    def one(name: str) -> Weights:
        rows, offsets = jobs[name]
        counts = _counts([values[row] for row in rows], explanation)
        names = lesson.key.classes
        # The same words show the same mistake, whether or not the answer was right.
        if name != _STRANGER and lesson.rows.groups[rows[0]] in lesson.key.right:
            names = [each.partition("_")[2] for each in names]
        fitted = _fit_one(counts, offsets, lesson.targets[rows], names, config.tfidf_penalty)
        return {f"{name}/{part}": value for part, value in fitted.items()}

    fits = threads.map_ahead(one, reversed(jobs), workers=threads.cores(), ahead=len(jobs))
    return {name: value for each in fits for name, value in each.items()}


def logits(
    stored: Mapping[str, np.ndarray],
    known: key.Key,
    config: Config,
    explanation: str,
    given: Rows,
) -> np.ndarray:
    """(rows, classes), to be added to the key's prior."""
    values, place = known.values(given, config), config.prompt.fields.index(explanation)
    models: dict[str, Weights] = {}
    for name, value in stored.items():
        model, _, part = name.partition("/")
        models.setdefault(model, {})[part] = value
    result = np.zeros((len(values), len(known.classes)), np.float32)

    def one(job: tuple[str, np.ndarray]) -> None:
        weights, rows = models[job[0]], job[1]
        features = _features(_counts([values[row] for row in rows], place), weights)
        result[np.ix_(rows, weights["labels"])] = (features @ weights["slopes"])[
            :, weights["outputs"]
        ]

    jobs = _by_group(given.groups, known).items()
    list(threads.map_ahead(one, jobs, workers=threads.cores(), ahead=len(jobs)))
    return result
