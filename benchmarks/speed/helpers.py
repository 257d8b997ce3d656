"""The helpers for tables of probabilities, folds and lists of events."""

import sys
from functools import partial

import numpy as np
import pandas as pd
from scipy.ndimage import convolve1d
from sklearn.metrics import confusion_matrix, roc_auc_score
from sklearn.model_selection import StratifiedGroupKFold

import kagglekit as kk
from benchmarks.speed.timing import ROOT, THIN, Job, sizes
from kagglekit.recipes import birdclef

sys.path.append(str(ROOT / "tests"))
rng = np.random.default_rng(0)
LABELS = [f"class {number}" for number in range(18)]


def probabilities(files):
    """(probs, truth), with twelve rows for each file."""
    probs = rng.random((12 * files, 206), np.float32) ** 8
    truth = rng.random(probs.shape) < 0.05
    truth[0] = True
    return probs, truth


def as_submission(values):
    ids = [f"soundscape_{row // 12}_{5 * (row % 12 + 1)}" for row in range(len(values))]
    return pd.DataFrame(values, pd.Index(ids, name="row_id")).add_prefix("bird").reset_index()


def arrays(files):
    """The peers check no input."""
    probs, truth = probabilities(files)
    groups, size = np.arange(len(probs)) // 12, f"{len(probs)} x 206"
    six, weights = [np.roll(probs, n, 0) for n in range(6)], np.arange(1, 7, dtype=np.float32)
    by_file = probs.reshape(files, 12, -1)

    def smooth():
        each = convolve1d(by_file, [0.1, 0.2, 0.4, 0.2, 0.1], axis=1, mode="nearest")
        return 0.8 * each + 0.2 * each.mean(1, keepdims=True)

    def select():
        rows = np.argsort(-(probs * np.log(probs + 1e-12)).sum(1))[: len(probs) // 5]
        kept = probs[rows]
        return rows, np.where(kept < np.percentile(kept, 92, axis=0), 0, kept)

    yield Job(
        f"macro AUC, {size}",
        lambda: kk.metrics.macro_auc(truth, probs),
        {"scikit-learn": lambda: roc_auc_score(truth, probs)},
        floor=10,
    )
    smoothed = partial(kk.postprocess.smooth, probs, groups=groups)
    yield Job(f"smooth, {size}", smoothed, {"SciPy": smooth})
    frame = pd.DataFrame(probs)
    yield Job(
        f"scale by file, {size}",
        lambda: kk.postprocess.scale_by_file(probs, groups),
        {"pandas": lambda: frame * frame.groupby(groups).transform("max")},
    )
    yield Job(f"select, {size}", lambda: kk.pseudo.select_by_entropy(probs), {"NumPy": select})
    yield Job(
        f"blend six, {size}",
        lambda: kk.ensemble.blend(six, weights),
        {"NumPy": lambda: np.average(six, 0, weights)},
    )
    yield Job(
        f"blend two by rank, {size}",
        lambda: kk.ensemble.blend(six[:2], method="rank"),
        {"pandas": lambda: sum(pd.DataFrame(each).rank(pct=True) for each in six[:2]) / 2},
    )


def submissions(work, files):
    table, path = as_submission(probabilities(files)[0]), work / f"{files}.csv"
    birdclef.write_predictions(table, path)
    # Equal to the last bit, so writing made no ties.
    assert pd.read_csv(path, index_col=0).astype("f").equals(table.set_index("row_id"))
    birdclef.write_predictions(as_submission(np.zeros((len(table), 206))), work / f"s{files}.csv")

    def by_hand():
        own, sample = pd.read_csv(path, index_col=0), pd.read_csv(work / f"s{files}.csv")
        assert list(own) == list(sample)[1:] and set(own.index) == set(sample["row_id"])
        assert np.isfinite(own.to_numpy()).all()

    yield Job(
        f"write a submission, {len(table)} x 206",
        lambda: birdclef.write_predictions(table, work / "ours.csv"),
        {"pandas": lambda: table.to_csv(work / "theirs.csv", index=False)},
        floor=3,
    )
    check = partial(kk.kaggle.check, path, work / f"s{files}.csv")
    yield Job(f"check a submission, {len(table)} x 206", check, {"pandas": by_hand}, floor=THIN)


def labelled(rows):
    labels, groups = rng.geometric(0.02, rows), rng.geometric(30 / rows, rows)
    truth, *guesses = rng.choice(LABELS, (4, rows)).tolist()
    ranked = [*map(list, zip(*guesses, strict=True))]

    def by_hand():
        pairs = zip(truth, ranked, strict=True)
        return sum(1 / (row.index(label) + 1) for label, row in pairs if label in row) / rows

    yield Job(
        f"grouped folds, {rows} rows",
        lambda: kk.folds.assign(labels, groups=groups),
        {"scikit-learn": lambda: list(StratifiedGroupKFold(5).split(labels, labels, groups))},
    )
    at_3 = partial(kk.metrics.map_at_k, truth, ranked)
    yield Job(f"MAP@3, {rows} rows", at_3, {"a Python loop": by_hand}, floor=THIN)
    yield Job(
        f"confusion matrix, {rows} rows",
        lambda: kk.metrics.confusion(truth, guesses[0], LABELS),
        {"scikit-learn": lambda: confusion_matrix(truth, guesses[0], labels=LABELS)},
    )


def event_lists(files):
    """(reference, detected) in five-minute files, with 18 classes and 12 events a minute."""
    onset = rng.uniform(0, 295, 60 * files)
    reference = pd.DataFrame(
        {
            "file": [f"{number // 60}.wav" for number in range(len(onset))],
            "onset": onset,
            "offset": onset + rng.exponential(2, len(onset)),
            "label": rng.choice(LABELS, len(onset)),
        }
    )
    moved = np.abs(onset + rng.normal(0, 0.2, len(onset))) - onset
    detected = reference.assign(onset=onset + moved, offset=reference["offset"] + moved)
    detected.loc[::3, "label"] = "class 0"
    return reference, detected


def events(work, files):
    """sed_eval's lists are made before it is timed."""
    import sed_oracle
    from sed_eval.io import load_event_list

    (reference, detected), size = event_lists(files), f"{5 * files} minutes"
    pairs = sed_oracle.by_file(reference, detected) if files < 2000 else []
    for name, ours, kind in (
        ("segment", kk.metrics.segment_based, sed_oracle.SegmentBasedMetrics),
        ("event", kk.metrics.event_based, sed_oracle.EventBasedMetrics),
    ):
        expected = ours(reference, detected)["error_rate"]

        def theirs(kind=kind, expected=expected):
            assert abs(sed_oracle.evaluate(kind(LABELS), pairs)["error_rate"] - expected) < 1e-9

        scored = partial(ours, reference, detected)
        yield Job(f"{name} scores, {size}", scored, {"sed_eval": theirs})
    kk.events.write(reference, path := work / f"{files}.txt")
    as_dcase = {"sep": "\t", "header": False, "index": False}
    yield Job(
        f"write events, {size}",
        lambda: kk.events.write(reference, work / "ours.txt"),
        {"pandas": lambda: reference.to_csv(work / "theirs.txt", **as_dcase)},
        floor=THIN,
    )
    peers = {"sed_eval": lambda: load_event_list(str(path))} if files == 1 else {}
    peers["pandas"] = lambda: pd.read_csv(path, sep="\t", names=list(reference))
    yield Job(f"read events, {size}", lambda: kk.events.read(path), peers, floor=THIN)


def main(work):
    sizes(arrays, 10, 700)
    sizes(partial(submissions, work), 10, 700)
    sizes(labelled, 300, 28564)
    sizes(partial(events, work), 1, 1200)
