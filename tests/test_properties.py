"""What must hold for any input, on seeded random ones. No call may change its arguments."""

import math
import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn import metrics as sklearn
from support import EVENTS, SHIPS, UNTRAINED

import kagglekit as kk
from kagglekit.clips.examples import prepare
from kagglekit.recipes import birdclef, map_llm, sound_events
from kagglekit.recipes.birdclef import examples as bird_examples
from kagglekit.recipes.infrasound.recipe import KIND as INFRASOUND
from kagglekit.recipes.map_llm import examples as map_examples
from kagglekit.recipes.ship_noise.recipe import KIND as SHIP_NOISE
from kagglekit.recipes.sound_events import split
from kagglekit.recipes.sound_events.data import Data

LABELS = ["NA", "null", "007", "1.50", "car door", "a,b", 'say "hi"', "ü;x"]


def generators(count):
    for seed in range(count):
        print("seed", seed)  # The last one is shown with a failure.
        yield np.random.default_rng(seed)


def _state(value):
    if isinstance(value, list | tuple):
        return [_state(each) for each in value]
    if isinstance(value, pd.DataFrame | pd.Series):
        return value.to_csv(), str(value.dtypes)
    return pickle.dumps(value.numpy() if torch.is_tensor(value) else value)


def call(function, *arguments, **options):
    before = _state([arguments, list(options.values())])
    result = function(*arguments, **options)
    assert _state([arguments, list(options.values())]) == before
    return result


def whole(fold, groups):
    """Whether no group lies in two folds. A missing or empty name is no group."""
    names = pd.Series(list(groups), dtype=object)
    return (pd.Series(list(fold)).groupby(names.where(names != "")).nunique() == 1).all()


def test_folds_are_complete_and_even():
    for rng in generators(100):
        count = rng.integers(2, 8)
        labels = rng.geometric(rng.uniform(0.05, 1), rng.integers(count, 200))
        fold = call(kk.folds.assign, labels, folds=count, seed=rng.integers(99))
        assert len(fold) == len(labels) and set(fold) == set(range(count))
        for rows in (fold, *(fold[labels == label] for label in set(labels))):
            assert np.ptp(np.bincount(rows, minlength=count)) <= 1


def test_folds_keep_groups_whole_and_leave_no_class_unseen():
    for rng in generators(100):
        count, size = rng.integers(2, 6), rng.integers(20, 200)
        labels, groups = rng.geometric(0.2, size), rng.geometric(0.1, size).astype(float)
        groups[:count] = groups[rng.random(size) < 0.1] = np.nan
        fold = call(kk.folds.assign, labels, folds=count, groups=groups)
        assert set(fold) == set(range(count)) and whole(fold, groups)
        safe = call(kk.folds.assign, labels, folds=count, groups=groups, train_all=True)
        assert whole(safe, groups) and ((safe == fold) | (safe == -1)).all()
        assert all(set(labels[safe != k]) == set(labels) for k in range(count))


def test_linked_rows_are_those_that_a_chain_joins():
    for rng in generators(50):
        keys = np.where(rng.random((3, 30)) < 0.4, np.nan, rng.integers(40, size=(3, 30)))
        near = (keys[:, None] == keys[:, :, None]).any(0) | np.eye(30, dtype=bool)
        groups = call(kk.folds.linked, *keys)
        assert ((groups[:, None] == groups) == np.linalg.matrix_power(near, 30)).all()


def test_cap_and_floor_drop_and_repeat_no_more_than_they_must():
    for rng in generators(50):
        labels, (floor, cap) = rng.geometric(0.3, 80), np.sort(rng.integers(1, 20, 2))
        rows = call(kk.folds.cap_and_floor, labels, cap=cap, floor=floor)
        for label, size in zip(*np.unique(labels, return_counts=True), strict=True):
            own = rows[labels[rows] == label]
            assert (len(own), len(set(own))) == (np.clip(size, floor, cap), min(size, cap))


def check_split(fold, count, held_out, training, *groups):
    """`held_out(k)` and `training(k)` give the rows of a recipe's fold."""
    assert set(fold) - {-1} == set(range(count)) and all(whole(fold, each) for each in groups)
    for k in range(count):
        assert list(held_out(k)) == list(np.flatnonzero(fold == k))
        assert sorted([*held_out(k), *training(k)]) == list(range(len(fold)))


def split_birdclef(rng, count, get):
    data = birdclef.load(get("data"))
    authors = rng.integers(60, size=len(data.clips)).astype(str)
    config = birdclef.preset(**UNTRAINED | {"folds": count, "seed": int(rng.integers(99))})
    made = bird_examples.prepare(replace(data, clips=data.clips.assign(author=authors)), config)
    check_split(made.table["fold"], count, made.held_out, made.trained_on, authors)


def split_map_llm(rng, count, get):
    texts, pupils = (rng.integers(size, size=60).astype(str) for size in (200, 50))
    table = pd.DataFrame({"text": texts, "pupil": pupils, "label": rng.choice(LABELS[4:], 60)})
    table.to_csv(path := get("tmp_path") / "train.csv", index=False)
    for by in (None, "pupil"):
        config = map_llm.preset(template="{text}", label_column="label", folds=count, split_by=by)
        made = map_examples.prepare(map_llm.load(path), config)
        check_split(made.folds, count, made.held_out, made.training, texts, *[pupils] * bool(by))


def split_clips(kind, data, settings, rng, count):
    kit = kk.recipes.get(kind.name)
    data = kit.load(data)
    names = data.recordings["label"] + rng.integers(30, size=len(data.recordings)).astype(str)
    data = replace(data, recordings=data.recordings.assign(group=names))
    made = prepare(kind, data, kit.preset(**settings | {"folds": count}))
    fold, files = made.clips["fold"].to_numpy(), made.clips["file"]
    assert (fold[made.labels >= 0] >= 0).all() and set(files) == set(range(len(names)))
    sides = (lambda k: np.flatnonzero(made.held_out(k)), lambda k: np.where(~made.held_out(k))[0])
    check_split(fold, count, *sides, files, names.to_numpy()[files])


def split_ship_noise(rng, count, get):
    split_clips(SHIP_NOISE, get("ships"), SHIPS, rng, count)


def split_infrasound(rng, count, get):
    split_clips(INFRASOUND, get("events"), EVENTS, rng, count)


def split_sound_events(rng, count, get):
    table = pd.DataFrame({"file": [f"{number}.wav" for number in range(30)], "scene": "home"})
    table["group"] = rng.choice(["", "", "", "", *"abcde"], 30)
    table["digest"] = rng.integers(100, size=30).astype(str)
    events = random_events(rng).assign(file=lambda own: rng.choice(table["file"], len(own)))
    data = Data(get("tmp_path"), table, events)
    made, _ = call(split.assign, data, table, sound_events.preset(folds=count))
    fold = made["fold"].to_numpy()
    sides = (lambda k: np.flatnonzero(fold == k), lambda k: split.training(data, made, k))
    for fold_index in range(count):
        trained_files = table["file"][split.training(data, made, fold_index)]
        assert set(events["label"][events["file"].isin(trained_files)]) == set(events["label"])
    check_split(fold, count, *sides, table["group"], table["digest"])


@pytest.mark.parametrize("recipe", kk.recipes.REGISTRY)
def test_a_recipes_folds_are_disjoint_complete_and_keep_groups_whole(recipe, request):
    for rng in generators(6):
        check = globals()[f"split_{recipe.replace('-', '_')}"]
        check(rng, int(rng.integers(2, 5)), request.getfixturevalue)


def test_auc_counts_the_pairs_that_are_in_order():
    for rng in generators(100):
        shape = rng.integers(2, 30), rng.integers(1, 6)
        truth, scores = rng.random(shape) < rng.random(), rng.random(shape).round(rng.integers(4))
        truth[:2, 0] = True, False
        pairs = [s[t][:, None] - s[~t] for t, s in zip(truth.T, scores.T, strict=True)]
        expected = [(np.sign(each).mean() + 1) / 2 if each.size else math.nan for each in pairs]
        np.testing.assert_allclose(call(kk.metrics.class_auc, truth, scores), expected)
        shuffled = pd.DataFrame(np.exp(scores)).iloc[rng.permutation(shape[0]), ::-1]
        auc = call(kk.metrics.macro_auc, pd.DataFrame(truth), shuffled)
        assert auc == pytest.approx(np.nanmean(expected))
        assert kk.metrics.macro_auc(truth, -scores) == pytest.approx(1 - auc)


def test_map_at_k_is_the_mean_reciprocal_rank_however_the_rows_come():
    for rng in generators(50):
        ranked, truth = rng.random((20, 6)).argsort(1), rng.integers(6, size=20)
        k, texts = rng.integers(1, 8), [" ".join(map(str, row)) for row in ranked]
        places = (ranked == truth[:, None]).argmax(1) + 1
        for given in (ranked, ranked.tolist(), pd.DataFrame(ranked), texts, pd.Series(texts)):
            score = call(kk.metrics.map_at_k, truth, given, k)
            assert score == pytest.approx(((places <= k) / places).mean())


def test_confusion_and_its_rates_are_scikit_learns():
    for rng in generators(15):
        truth, called = rng.choice(LABELS, (2, rng.integers(1, 30)))
        counts = call(kk.metrics.confusion, truth, called, LABELS)
        assert (counts == sklearn.confusion_matrix(truth, called, labels=LABELS)).all()
        rates = call(kk.metrics.class_rates, counts)
        expected = sklearn.precision_recall_fscore_support(
            truth, called, labels=LABELS, zero_division=np.nan, average=None
        )
        np.testing.assert_allclose([rates[k] for k in ("precision", "recall", "f1")], expected[:3])


def test_smoothing_is_a_weighted_mean_within_each_file():
    for rng in generators(60):
        size, half, pull = rng.integers(1, 300), rng.integers(6), rng.choice([0, 1, rng.random()])
        probs, groups = rng.random((size, 3)), rng.geometric(0.6, size)
        weights = rng.random(2 * half + 1) ** rng.integers(2)
        weights /= weights.sum()
        given = [probs, pd.DataFrame(probs), torch.tensor(probs)][rng.integers(3)]
        found = call(kk.postprocess.smooth, given, weights, pull, groups)
        assert type(found) is type(given)
        for rows in (np.flatnonzero(groups == group) for group in set(groups)):
            places = np.arange(len(rows))[:, None] + np.arange(-half, half + 1)
            near = weights @ probs[rows[places.clip(0, len(rows) - 1)]]
            expected = (1 - pull) * near + pull * near.mean(0)
            np.testing.assert_allclose(np.asarray(found)[rows], expected)


def test_windows_cut_from_one_track_average_back_to_it():
    for rng in generators(50):
        windows, length = rng.integers(1, 12, 2)
        hop = rng.uniform(0.1, length)
        starts = np.floor(np.arange(windows) * hop + 0.5).astype(int)
        track = rng.random((starts[-1] + length, 2))
        frames = np.stack([track[start : start + length] for start in starts])
        np.testing.assert_allclose(call(kk.postprocess.average_frames, frames, hop), track)


def random_events(rng):
    """Times are in eighths of a second, which floats and files hold exactly."""
    size = rng.integers(1, 25)
    onset = rng.integers(80, size=size) / 8
    columns = {"onset": onset, "offset": onset + rng.integers(1, 30, size) / 8}
    files = rng.choice(["a.wav", "b c.wav", "007/x,y.flac"], size)
    return pd.DataFrame({"file": files, **columns, "label": rng.choice(LABELS, size)})


def test_frames_come_back_from_their_events():
    for rng in generators(100):
        rate, frames = rng.choice([1, 50, 44100 / 1024, rng.uniform(0.1, 200)]), rng.integers(300)
        active = rng.random((frames, len(LABELS))) < rng.random() ** 3
        events = call(kk.events.from_frames, active, LABELS, frame_rate=rate)
        assert events["onset"].is_monotonic_increasing and (events.onset < events.offset).all()
        again = call(kk.events.to_frames, events, LABELS, frame_rate=rate, frames=frames)
        np.testing.assert_array_equal(again, active)


@pytest.mark.parametrize("format", ["dcase", "audacity", "raven", "csv"])
def test_events_come_back_from_their_file(tmp_path, format):
    for rng in generators(25):
        events = random_events(rng)
        if format in ("audacity", "raven") or rng.random() < 0.3:
            events = events.drop(columns="file")
        call(kk.events.write, events, tmp_path / "events.txt", format)
        assert kk.events.read(tmp_path / "events.txt").to_dict("list") == events.to_dict("list")


def test_segment_scores_are_those_of_the_frames():
    for rng in generators(25):
        lists, segment = [random_events(rng), random_events(rng)], rng.choice([0.25, 1, 4])
        options = {"frame_rate": 1 / segment, "frames": 60}
        names = set(pd.concat(lists)["file"])
        true, called = (
            np.vstack([kk.events.to_frames(x[x.file == n], LABELS, **options) for n in names])
            for x in lists
        )
        errors = np.maximum((true & ~called).sum(1), (called & ~true).sum(1)).sum()
        scores = call(kk.metrics.segment_based, *lists, segment=segment)
        assert scores["error_rate"] == pytest.approx(errors / true.sum())
        assert scores["f1"] == pytest.approx(
            2 * (true & called).sum() / (true.sum() + called.sum())
        )


@pytest.mark.parametrize("metric", [kk.metrics.segment_based, kk.metrics.event_based])
def test_event_scores_ignore_order_and_their_parts_add_up(metric):
    for rng in generators(25):
        truth = random_events(rng)
        called = pd.concat([truth.sample(frac=0.5, random_state=rng), random_events(rng)])
        scores = call(metric, truth, called)
        parts = [scores[f"{kind}_rate"] for kind in ("substitution", "deletion", "insertion")]
        assert min(parts) >= 0 and sum(parts) == pytest.approx(scores["error_rate"])
        assert metric(truth[::-1], called.sample(frac=1, random_state=rng))["f1"] == scores["f1"]
        perfect = metric(truth, truth[::-1])
        assert (perfect["f1"], perfect["error_rate"]) == (1, 0)


HELPERS = {
    "scale_by_file": lambda x: kk.postprocess.scale_by_file(x, np.arange(len(x)) % 3, top=2),
    "logit": lambda x: kk.ensemble.blend([x, x], [1, 2], "logit"),
    "rank": lambda x: kk.ensemble.blend([x, x], method="rank"),
    "mean of one": lambda x: kk.ensemble.blend([x]),
    "select_by_entropy": lambda x: kk.pseudo.select_by_entropy(x, keep=1)[1],
    "select_strongest": lambda x: kk.pseudo.select_strongest(x)[1],
    "confidence": lambda x: kk.pseudo.confidence(x, np.arange(len(x)) % 3),
    **{name: getattr(kk.augment, name) for name in ("gain", "flip", "truncate", "roll")},
    "add_noise": lambda x: kk.augment.add_noise(x, x, p=1),
    "mix": lambda x: kk.augment.mix(x, x, p=1)[0],
    "mask": lambda x: kk.augment.mask(x[None], bins=9, frames=9),
    "mel": lambda x: kk.features.LogMel(sample_rate=800, n_fft=32, hop_length=8, n_mels=4)(x),
}


@pytest.mark.parametrize("name", HELPERS)
def test_a_helper_neither_changes_its_argument_nor_returns_it(name):
    for rng in generators(2):
        values = rng.random((20, 64), np.float32)
        for given in (values, torch.from_numpy(values)):
            assert not np.shares_memory(call(HELPERS[name], given), values)
