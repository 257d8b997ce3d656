"""Pseudo-labels, smoothing, blending and metrics, each against a plain loop or scikit-learn."""

import math

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import roc_auc_score

import kagglekit as kk


@pytest.fixture
def probs():
    values = np.random.default_rng(0).random((300, 7)) ** 3
    values.flags.writeable = False  # No helper may change its arguments.
    return values


def test_select_by_entropy(probs):
    entropy = [sum(-p * math.log(p + 1e-12) for p in row) for row in probs]
    kept = sorted(range(300), key=entropy.__getitem__)[:60]
    floors = [pd.Series(column).quantile(0.92) for column in probs[kept].T]
    rows, labels = kk.pseudo.select_by_entropy(probs, keep=0.2, class_percentile=92)
    assert list(rows) == kept
    np.testing.assert_array_equal(labels, probs[kept] * (probs[kept] >= floors))


def test_selection_rounds_down_and_refuses_logits(probs):
    assert len(kk.pseudo.select_by_entropy(probs[:100], keep=0.29)[0]) == 29
    assert kk.pseudo.select_by_entropy(probs[:4])[1].shape == (0, 7)
    with pytest.raises(kk.InputError, match="sigmoid"):
        kk.pseudo.select_by_entropy(probs - 0.5)


@pytest.mark.parametrize("weights", [(0.1, 0.2, 0.4, 0.2, 0.1), (0.5, 0.3, 0.2), (1,)])
def test_smooth_stays_within_each_file(probs, weights):
    groups = np.random.default_rng(1).geometric(0.05, 300).astype(str)
    groups[::3] = "long"
    expected = np.empty_like(probs)
    for name in set(groups):
        rows = np.flatnonzero(groups == name)
        for place, row in enumerate(rows):
            near = np.clip(place + np.arange(len(weights)) - len(weights) // 2, 0, len(rows) - 1)
            expected[row] = np.dot(weights, probs[rows[near]])
        expected[rows] = 0.8 * expected[rows] + 0.2 * expected[rows].mean(0)
    np.testing.assert_allclose(kk.postprocess.smooth(probs, weights, groups=groups), expected)


def test_blend_methods(probs):
    a, b = probs[:150], probs[150:]
    np.testing.assert_allclose(kk.ensemble.blend([a, b], [3, 1]), 0.75 * a + 0.25 * b)
    a, b = a.clip(1e-6), b.clip(1e-6)
    odds = np.sqrt(a / (1 - a) * b / (1 - b))
    np.testing.assert_allclose(kk.ensemble.blend([a, b], method="logit"), odds / (1 + odds))
    ranks = [pd.DataFrame(each).rank(pct=True) for each in (a, b)]
    np.testing.assert_allclose(kk.ensemble.blend([a, b], method="rank"), sum(ranks) / 2)
    certain = kk.ensemble.blend([[0.0, 1.0], [1.0, 1.0]], method="logit")
    np.testing.assert_allclose(certain, [0.5, 1], atol=1e-6)


def test_submissions_are_matched_by_id_and_column(probs):
    frame = pd.DataFrame(probs, columns=list("abcdefg"))
    frame.insert(0, "row_id", [f"file_{row}" for row in range(300)])
    shuffled = frame.sample(frac=1, random_state=0)[["row_id", *"gfedcba"]]
    pd.testing.assert_frame_equal(kk.ensemble.blend([frame, shuffled]), frame)
    with pytest.raises(kk.InputError, match="file_0"):
        kk.ensemble.blend([frame, frame[1:]])
    rows, labels = kk.pseudo.select_by_entropy(frame)
    assert list(labels["row_id"]) == list(frame["row_id"].iloc[rows])


def test_tensors_come_back_as_tensors(probs):
    result = kk.postprocess.smooth(torch.tensor(probs, requires_grad=True))
    torch.testing.assert_close(result, torch.tensor(kk.postprocess.smooth(probs)))


def test_out_of_fold(probs):
    folds = np.arange(300) % 3
    result = kk.ensemble.out_of_fold(folds, {k: probs[folds == k] for k in (2, 0)})
    np.testing.assert_array_equal(result, np.where(folds[:, None] == 1, np.nan, probs))
    with pytest.raises(kk.InputError, match="Fold 0 needs shape"):
        kk.ensemble.out_of_fold(folds, {0: probs})


def test_fitted_weights_are_as_good_as_a_grid_search():
    rng = np.random.default_rng(0)
    truth = rng.random((2000, 3)) < 0.3
    models = [truth * skill + rng.normal(size=truth.shape) for skill in (1.0, 0.5, -0.2)]
    weights = kk.ensemble.fit_weights(models, truth)
    grid = [
        roc_auc_score(truth, w * models[0] + (1 - w) * models[1]) for w in np.linspace(0, 1, 21)
    ]
    assert roc_auc_score(truth, kk.ensemble.blend(models, weights)) > max(grid) - 5e-4
    assert weights.sum() == pytest.approx(1) and weights[2] < 0.02


@pytest.mark.parametrize("decimals", [1, 8])
def test_macro_auc_equals_scikit_learn_over_classes_with_a_positive(probs, decimals):
    truth, scores = np.random.default_rng(1).random(probs.shape) < probs, probs.round(decimals)
    truth[:, 0] = False
    expected = roc_auc_score(truth[:, 1:], scores[:, 1:])
    assert kk.metrics.macro_auc(truth, scores) == pytest.approx(expected, abs=1e-12)


def test_map_at_k():
    ranked = [["a", "b", "c"], "b a a", ["b", "c", "d", "a"], ["b", "c", "a"]]
    assert kk.metrics.map_at_k(["a"] * 4, ranked) == pytest.approx((1 + 1 / 2 + 0 + 1 / 3) / 4)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda p: kk.metrics.macro_auc(p, p > 0.5), "only 0 and 1"),
        (lambda p: kk.metrics.macro_auc(p > 2, p), "undefined"),
        (lambda p: kk.metrics.macro_auc(p > 0.5, p * np.nan), "NaN"),
        (lambda p: kk.postprocess.smooth(p, (0.5, 0.5)), "odd"),
        (lambda p: kk.postprocess.smooth(p, groups=[1, 2]), "one entry per row"),
        (lambda p: kk.ensemble.blend([p, p[:1]]), "one shape"),
        (lambda p: kk.ensemble.blend([p, p], [1, -1]), "negative"),
        (lambda p: kk.ensemble.blend([p], method="ranks"), "Did you mean 'rank'"),
    ],
)
def test_bad_input(probs, call, message):
    with pytest.raises(kk.InputError, match=message):
        call(probs)


@pytest.mark.parametrize("rows", [5, 500])
def test_a_wide_moving_average_is_a_convolution(rows):
    probs, weights = np.random.default_rng(0).random((rows, 2)), np.full(21, 0.04)
    padded = np.pad(probs, ((10, 10), (0, 0)), mode="edge")
    expected = np.stack([np.convolve(column, weights, "valid") for column in padded.T], 1)
    np.testing.assert_allclose(kk.postprocess.smooth(probs, weights, mean_weight=0), expected)


@pytest.mark.parametrize(("power", "top"), [(1, 1), (0.5, 3), (0, 1)])
def test_scaling_by_file_is_a_groupby(power, top):
    rng = np.random.default_rng(0)
    probs, files = pd.DataFrame(rng.random((40, 3))), rng.choice(list("abcdefghijkl"), 40)
    before, largest = probs.copy(), probs.groupby(files).transform(lambda x: x.nlargest(top).mean())
    scaled = kk.postprocess.scale_by_file(probs, files, power=power, top=top)
    pd.testing.assert_frame_equal(scaled, before * largest**power)
    pd.testing.assert_frame_equal(probs, before)
    sums = probs.groupby(files).transform("max").sum(axis=1)
    np.testing.assert_allclose(kk.pseudo.confidence(probs, files), sums)


def test_overlapping_frames_are_averaged():
    windows = np.arange(3.0).repeat(4).reshape(3, 4, 1)
    joined = kk.postprocess.average_frames(windows, 2)
    assert joined[:, 0].tolist() == [0, 0, 0.5, 0.5, 1.5, 1.5, 2, 2]
    assert kk.postprocess.average_frames(windows, 2.5)[:, 0].tolist()[2:6] == [0, 0.5, 1, 1.5]
    with pytest.raises(kk.InputError, match="at most 4"):
        kk.postprocess.average_frames(windows, 5)


def test_the_strongest_labels_go_from_one_threshold_to_equal_numbers():
    probs = 1 / (1 + np.exp(np.random.default_rng(0).normal(np.arange(10) / 2, 1, (1000, 10))))
    counts = []
    for balance in (0, 0.5, 1):
        rows, labels = kk.pseudo.select_strongest(probs, per_row=2, balance=balance)
        assert list(rows) == list(range(1000)) and np.count_nonzero(labels) == 2000
        np.testing.assert_array_equal(labels[labels > 0], probs[labels > 0])
        counts.append(np.count_nonzero(labels, axis=0))
    assert list(counts[0]) == list((probs >= np.sort(probs, None)[-2000]).sum(0))
    assert counts[0][0] > counts[1][0] > 200 and set(counts[2]) == {200}
