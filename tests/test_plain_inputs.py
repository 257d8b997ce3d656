"""Helpers on what a notebook has at hand: arrays, lists, and frames read from a submission."""

import numpy as np
import pandas as pd
import pytest
import torch

import kagglekit as kk

WAVES = np.random.default_rng(0).normal(size=(4, 50))
AUGMENTATIONS = {
    "gain": kk.augment.gain,
    "flip": kk.augment.flip,
    "roll": kk.augment.roll,
    "truncate": kk.augment.truncate,
    "add_noise": lambda waves: kk.augment.add_noise(waves, WAVES[::-1], p=1),
    "mix": lambda waves: kk.augment.mix(waves, np.eye(4), p=1)[0],
    "mask": lambda waves: kk.augment.mask(
        waves[None] if torch.is_tensor(waves) else [waves], bins=2, frames=20
    ),
}


@pytest.mark.parametrize("kind", [np.array, np.ndarray.tolist, pd.DataFrame])
@pytest.mark.parametrize("name", AUGMENTATIONS)
def test_an_augmentation_treats_an_array_as_a_tensor(name, kind):
    torch.manual_seed(0)
    expected = AUGMENTATIONS[name](torch.tensor(WAVES))
    torch.manual_seed(0)
    result = AUGMENTATIONS[name](given := kind(WAVES))
    assert isinstance(result, np.ndarray) and np.array_equal(given, WAVES)
    np.testing.assert_allclose(result, expected.numpy())


@pytest.mark.parametrize("name", ["id", "row_id", "PassengerId", "Row ID"])
def test_whole_numbers_named_as_ids_are_ids(name):
    probs = pd.DataFrame({name: [7, 8, 9], "a": [0.1, 0.5, 0.9]})
    shuffled = probs[::-1].reset_index(drop=True)
    pd.testing.assert_frame_equal(kk.ensemble.blend([probs, shuffled]), probs)
    assert list(kk.postprocess.smooth(probs)[name]) == [7, 8, 9]
    assert kk.metrics.macro_auc(probs.assign(a=[0, 0, 1]), shuffled) == 1


def test_a_class_that_ends_in_id_is_a_class():
    truth = pd.DataFrame({"squid": [0, 1], "cod": [1, 0]})
    assert len(kk.metrics.class_auc(truth, truth / 2)) == 2


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: kk.augment.gain(WAVES.astype(np.int16)), "must be floats"),
        (lambda: kk.augment.gain([[0.1], [0.1, 0.2]]), "rows of one length"),
        (lambda: kk.augment.add_noise(WAVES, snr_db=10), "as a range"),
        (lambda: kk.augment.mask(WAVES[None], bins=0.1), "not shares"),
        (lambda: kk.folds.assign([0, 1], folds=2, groups="author"), r"table\['author'\]"),
        (lambda: kk.folds.assign([["a"], ["a", "b"]], folds=2), "not a list of them"),
        (lambda: kk.kaggle.input(__file__), "is a file"),
        (lambda: kk.kaggle.input("nowhere"), r"Cannot find nowhere\. Give"),
    ],
)
def test_a_mistake_is_named(call, message):
    with pytest.raises(kk.InputError, match=message):
        call()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: kk.metrics.map_at_k([0, 1], np.array([[0.9, 0.1], [0.2, 0.8]])), "holds scores"),
        (lambda: kk.metrics.map_at_k([["a"]], [["a", "b"]]), "one label a row"),
        (lambda: kk.metrics.map_at_k([0, 1], [0, 1]), "must list labels"),
        (lambda: kk.metrics.class_rates(np.ones((2, 3))), "classes, classes"),
        (lambda: kk.ensemble.blend(WAVES), "a list with each model's"),
        (lambda: kk.ensemble.blend(pd.DataFrame(WAVES)), "a list with each model's"),
        (lambda: kk.ensemble.out_of_fold([0, 1], [[0.5], [0.5]]), "by fold"),
        (lambda: kk.folds.assign([0, 1] * 3, folds=2.5), "2.5 folds"),
        (lambda: kk.audio.find("nowhere"), "not a folder"),
        (lambda: kk.features.Cepstra(n_mels=40)(WAVES), "40, frames"),
        (lambda: kk.score("birdclef", pd.DataFrame(), "solution.csv"), "not a DataFrame"),
        (lambda: kk.kaggle.check(pd.DataFrame(), "sample.csv"), "not a DataFrame"),
        (lambda: kk.recipes.get("birdclef").preset(lr=0.1), "mean 'learning_rate'"),
    ],
)
def test_a_slip_gives_no_quiet_wrong_answer(call, message):
    with pytest.raises(kk.InputError, match=message):
        call()


def test_map_at_k_takes_frames_and_tensors():
    truth, ranked = pd.DataFrame({"y": [1, 2]}), pd.DataFrame({"guesses": ["1 2", "0 1 2"]})
    assert kk.metrics.map_at_k(truth, ranked) == pytest.approx(2 / 3)
    tensors = torch.tensor([1, 2]), torch.tensor([[1, 2, 0], [0, 1, 2]])
    assert kk.metrics.map_at_k(*tensors, k=2) == 0.5


def test_the_folds_frames_are_put_together_by_column_name():
    parts = {0: pd.DataFrame({"a": [1], "b": [2]}), 1: pd.DataFrame({"b": [4], "a": [3]})}
    assert kk.ensemble.out_of_fold([1, 0], parts).tolist() == [[3, 4], [1, 2]]


@pytest.mark.parametrize("shape", [(1, 3), (50,), (3000, 70)])
def test_ranks_are_those_of_pandas_with_ties(shape):
    values = np.random.default_rng(0).integers(20, size=shape) / 20
    expected = pd.DataFrame(values).rank(pct=True).to_numpy().reshape(shape)
    np.testing.assert_allclose(kk.ensemble.blend([values], method="rank"), expected)


@pytest.mark.parametrize(
    "feature",
    [kk.features.power_to_db, kk.features.deltas, kk.features.Cepstra(n_mels=4, n_mfcc=2)],
)
def test_a_feature_of_an_image_takes_an_array(feature):
    assert torch.equal(feature(WAVES**2), feature(torch.tensor(WAVES**2)))


def test_events_may_be_a_list_of_dicts(tmp_path):
    events = [{"onset": 0.5, "offset": 1.0, "label": "dog"}]
    kk.events.write(events, tmp_path / "a.txt")
    assert kk.events.read(tmp_path / "a.txt").to_dict("records") == events
    assert kk.events.to_frames(events, ["dog"], frame_rate=2, frames=3)[:, 0].tolist() == [0, 1, 0]
    assert len(kk.plot.events(WAVES, events, [], seconds=2).axes) == 2


@pytest.mark.parametrize(
    ("name", "wave", "rate", "message"),
    [
        ("a.wav", [0.1, np.nan], 8000, "NaN"),
        ("a.wav", [0.1, 2.0], 8000, "reaches 2"),
        ("a.wav", WAVES, 8000, "1 dimensions"),
        ("a.m4a", [0.1], 8000, "suffix"),
        ("a.wav", [0.1], 0.5, "whole number"),
    ],
)
def test_a_wave_that_would_be_spoilt_is_not_written(tmp_path, name, wave, rate, message):
    with pytest.raises(kk.InputError, match=message):
        kk.audio.write(tmp_path / name, wave, rate)
    assert not any(tmp_path.iterdir())
