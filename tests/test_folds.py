import numpy as np
import pytest
from sklearn.model_selection import StratifiedGroupKFold, StratifiedKFold

import kagglekit as kk


def table(labels, fold, folds=5):
    counts = np.zeros((labels.max() + 1, folds))
    np.add.at(counts, (labels, fold), 1)
    return counts


def from_splits(splitter, labels, groups=None):
    fold = np.empty(len(labels), int)
    for number, (_, held) in enumerate(splitter.split(labels, labels, groups)):
        fold[held] = number
    return fold


@pytest.mark.filterwarnings("ignore:The least populated")
@pytest.mark.parametrize("seed", range(5))
def test_stratified_as_evenly_as_scikit_learn(seed):
    labels = np.random.default_rng(seed).geometric(0.1, 300)
    ours = table(labels, kk.folds.assign(labels, seed=seed))
    theirs = table(labels, from_splits(StratifiedKFold(5), labels))
    np.testing.assert_array_equal(np.sort(ours), np.sort(theirs))
    assert np.ptp(ours.sum(0)) <= 1


@pytest.mark.filterwarnings("ignore:The least populated")
@pytest.mark.parametrize("seed", range(5))
def test_groups_stay_whole_and_classes_spread_as_in_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    labels, groups = rng.geometric(0.1, 1000), rng.geometric(0.02, 1000)
    fold = kk.folds.assign(labels, groups=groups, seed=seed)
    assert all(np.ptp(fold[groups == group]) == 0 for group in set(groups))

    def unevenness(fold):
        counts = table(labels, fold)[np.unique(labels)]
        return (counts / counts.sum(1, keepdims=True)).std(1).mean()

    theirs = from_splits(StratifiedGroupKFold(5), labels, groups)
    assert unevenness(fold) <= 1.05 * unevenness(theirs)
    assert np.bincount(fold, minlength=5).min() > 150


def test_every_class_may_be_rarer_than_the_folds():
    fold = kk.folds.assign(["a", "a", "b", "b", "NA", "007"])
    assert set(fold) == set(range(5)) and fold[0] != fold[1] and fold[2] != fold[3]


def test_rows_without_a_group_stand_alone():
    fold = kk.folds.assign(["a"] * 6, folds=3, groups=["x", "x", None, None, None, None])
    assert fold[0] == fold[1] and list(np.bincount(fold)) == [2, 2, 2]


def test_train_all_leaves_no_class_unseen():
    labels = np.array(list("aaaaaabcc"))
    fold = kk.folds.assign(labels, folds=2, groups=[0, 1, 2, 3, 4, 5, 5, 6, 6], train_all=True)
    assert list(fold[5:]) == [-1] * 4 and set(fold[:5]) == {0, 1}


def test_the_seed_decides():
    first, again, other = (kk.folds.assign([0, 1] * 20, seed=seed).tolist() for seed in (1, 1, 2))
    assert first == again != other


def test_too_few_groups():
    with pytest.raises(kk.InputError, match="5 folds of 2 groups"):
        kk.folds.assign([0] * 10, groups=[0, 1] * 5)


def test_cap_and_floor():
    labels = np.array(["many"] * 30 + ["few"] * 3 + ["enough"] * 12)
    rows = kk.folds.cap_and_floor(labels, cap=20, floor=10)
    assert [(labels[rows] == name).sum() for name in ("many", "few", "enough")] == [20, 10, 12]
    assert len(set(rows)) == 35 and sorted(np.bincount(rows)[30:33]) == [3, 3, 4]


def test_keep_classes_in_training_multilabel():
    targets = np.array([[1, 1, 0], [1, 0, 0], [1, 1, 0], [1, 0, 1], [0, 0, 1]])
    fold = [0, 0, 0, 1, 2]
    actual = kk.folds.keep_classes_in_training(fold, list("aabcd"), *np.nonzero(targets))
    assert list(actual) == [0, 0, -1, 1, 2] and fold == [0, 0, 0, 1, 2]


def test_keep_classes_in_training_refills_an_emptied_fold():
    actual = kk.folds.keep_classes_in_training([0, 1, 1], list("abc"), [0], ["rare"])
    assert list(actual) == [-1, 0, 1]
