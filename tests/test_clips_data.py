"""Labels, cutting, groups and folds: what ship-noise and infrasound share."""

import shutil

import numpy as np
import pandas as pd
import pytest
import soundfile
from support import SHIPS

import kagglekit as kk
from kagglekit.clips import cutting, lesson
from kagglekit.clips.examples import prepare
from kagglekit.recipes import ship_noise
from kagglekit.recipes.ship_noise.recipe import KIND


@pytest.fixture
def folder(ships, tmp_path):
    return shutil.copytree(ships, tmp_path / "ships")


def table_of(folder):
    return pd.read_csv(folder / "labels.csv", dtype=str, keep_default_na=False)


def examples(folder, table=None, **changes):
    if table is not None:
        table.to_csv(folder / "labels.csv", index=False)
    settings = {key: value for key, value in (SHIPS | changes).items() if value is not None}
    return prepare(KIND, ship_noise.load(folder), ship_noise.preset(**settings))


def folds_by_group(made):
    return made.recordings.groupby("group")["fold"].nunique()


@pytest.mark.parametrize(
    ("length", "starts"), [(30, [0, 10, 20]), (32, [0, 10, 20]), (33, [0, 10, 20, 23]), (0, [])]
)
@pytest.mark.parametrize("blocks", [1, 4, 40])
def test_cutting_does_not_depend_on_the_blocks(length, starts, blocks):
    wave = np.arange(length, dtype=np.float32)
    clips = [(s, list(clip)) for s, clip in cutting.cut(np.array_split(wave, blocks), 10)]
    assert clips == [(start, list(range(start, start + 10))) for start in starts]


def test_a_short_recording_is_mirrored():
    ((start, clip),) = cutting.cut([np.arange(3.0)], 7)
    assert (start, list(clip)) == (0, [0, 1, 2, 2, 1, 0, 0])


@pytest.mark.parametrize("seed", range(3))
def test_folds_keep_vessels_whole_and_hold_every_class(ships, seed):
    made = examples(ships, seed=seed, folds=4)
    labelled = made.recordings[made.recordings["label"] != ""]
    assert folds_by_group(made).max() == 1
    assert (pd.crosstab(labelled["label"], labelled["fold"]) == 2).all(axis=None)
    assert set(made.recordings.drop(labelled.index)["fold"]) == {"-1"}


def test_without_groups_a_recording_stays_whole_unless_clips_are_shuffled(folder):
    table = table_of(folder).drop(columns="group")
    assert examples(folder, table).clips.groupby("file")["fold"].nunique().max() == 1
    assert examples(folder, split="clips").clips.groupby("file")["fold"].nunique().max() == 2


def test_copies_spellings_and_unlabelled_recordings_go_with_their_vessel(folder):
    table = table_of(folder)
    table.loc[:1, "group"] = ["Queen of  Surrey", "QUEEN_OF_SURREY"]
    table.loc[8, "group"] = "queen of surrey"
    shutil.copyfile(folder / table.at[0, "path"], folder / table.at[2, "path"])
    assert table.at[8, "label"] == ""
    for seed in range(3):
        fold = examples(folder, table, seed=seed).recordings.set_index("path")["fold"]
        assert fold[table["path"][[0, 1, 2, 3, 8]]].nunique() == 1


def test_a_table_as_people_save_it_gives_the_same_run(folder):
    clean, table = examples(folder).identity, table_of(folder).sample(frac=1, random_state=0)
    table["path"] = ".\\" + table["path"].str.replace("/", "\\")
    table["group"] += ".0"
    text = table.set_axis(["Path", " Label", "GROUP"], axis=1).to_csv(index=False, sep=";")
    (folder / "labels.csv").unlink()
    (folder / "Labels.CSV").write_text("\ufeffShips\n" + text + "\n;;\n", newline="\r\n")
    assert examples(folder).identity == clean


def test_class_folders_with_vessel_folders(ships, tmp_path):
    for path, label, group in table_of(ships).to_numpy():
        (place := tmp_path / (label or "Unlabeled") / group).mkdir(parents=True, exist_ok=True)
        shutil.copy(ships / path, place)
    (tmp_path / "tug/._junk.flac").write_text("junk")
    made = examples(tmp_path)
    assert len(made.classes) == 5 and (made.recordings["label"] == "").sum() == 10
    assert len(folds_by_group(made)) == 25 and folds_by_group(made).max() == 1
    (tmp_path / "tug").rename(tmp_path / "train")
    with pytest.raises(kk.InputError, match="looks like a split"):
        ship_noise.load(tmp_path)


def test_a_tables_own_folds_are_used_when_they_keep_groups_whole(folder):
    table = table_of(folder)
    table["fold"] = np.where(table["label"] == "", "", (1 + table.index // 2 % 3).astype(str))
    made = examples(folder, table, folds=None)
    given = table.set_index("path")["fold"][made.recordings["path"]].replace("", "0")
    assert list(made.recordings["fold"].astype(int)) == list(given.astype(int) - 1)
    assert made.config.folds == 3 and made.config.members[0].train_folds == (0, 1, 2)
    assert examples(folder, folds=None, fold=1).config.members[0].train_folds == (1,)
    assert set(examples(folder, folds=2).recordings["fold"]) == {"-1", "0", "1"}
    with pytest.raises(kk.InputError, match="no fold 4"):
        examples(folder, folds=None, fold=4)


def test_folds_that_split_a_vessel_are_used_only_on_request(folder, caplog):
    table = table_of(folder).assign(fold=lambda rows: rows.index % 2)
    assert folds_by_group(examples(folder, table)).max() == 1 and "both sides" in caplog.text
    assert folds_by_group(examples(folder, split="given")).min() == 2


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda t: t.assign(group="one"), "1 labelled groups .* too few for 2 folds"),
        (lambda t: t.assign(group=t["group"].where(t["label"] != "tug", "x")), "all of tug"),
        (lambda t: t.assign(label="tug"), "at least two classes"),
        (lambda t: t.assign(label=t["label"].replace("cargo", "Tug")), "letter case"),
        (lambda t: t.assign(label=t["label"].replace("cargo", "path")), "Rename that class"),
        (lambda t: t.assign(fold="train"), "line 2: fold 'train'"),
        (lambda t: t.assign(fold=["", *["1"] * (len(t) - 1)]), "has a label and no fold"),
        (lambda t: pd.concat([t, t[:1]]), "appears twice"),
        (lambda t: t.drop(columns="label"), "needs a header with path, label"),
    ],
)
def test_a_bad_table_is_refused_before_anything_is_written(folder, change, message):
    change(table_of(folder)).to_csv(folder / "labels.csv", index=False)
    with pytest.raises(kk.InputError, match=message):
        kk.train("ship-noise", folder, out=folder / "run", **SHIPS)
    assert not (folder / "run").exists()


def test_fold_all_needs_no_groups(folder):
    made = examples(folder, table_of(folder).assign(group="one"), fold="all")
    assert len(lesson.sides(made, "all")[0]) == (made.labels >= 0).sum()


def test_all_bad_recordings_are_listed_at_once(folder):
    first, second, third = table_of(folder)["path"][:3]
    (folder / first).unlink()
    (folder / second).write_text("text")
    soundfile.write(folder / third, np.zeros(0), 8000, format="WAV")
    with pytest.raises(kk.InputError, match="3 recordings cannot be used") as error:
        examples(folder)
    assert all(name in str(error.value) for name in (first, second, third))


def test_silence_is_not_trained_on_and_clips_shrink_to_the_recordings(folder):
    path = table_of(folder).at[0, "path"]
    wave, rate = soundfile.read(folder / path)
    soundfile.write(folder / path, wave * (np.arange(len(wave)) < 0.9 * rate), rate)
    made = examples(folder)
    counts = made.clips["file"].map(made.recordings["path"]).value_counts()
    assert counts[path] == 1 and set(counts.drop(path)) == {2}
    assert examples(folder, clip_seconds=30).config.clip_seconds == 2


def test_a_share_of_labels_is_balanced_nested_and_of_whole_recordings(ships):
    def drawn(share, draw=0):
        made = examples(ships, label_fraction=share, draw=draw)
        labelled, others = lesson.sides(made, 0)
        assert not made.held_out(0)[[*labelled, *others]].any()
        assert set(made.clips["file"][labelled]).isdisjoint(made.clips["file"][others])
        assert np.ptp(np.bincount(made.labels[labelled])) == 0
        return set(made.clips["file"][labelled])

    assert [len(drawn(share)) for share in (0.01, 0.5, 1)] == [5, 10, 20]
    assert drawn(0.01) < drawn(0.5) != drawn(0.5, draw=1)


def test_a_shifted_clip_stays_inside_its_recording(ships):
    made, rows = examples(ships), np.array([2, 3])
    np.testing.assert_array_equal(made.waves(rows, 5.0), made.waves(rows[[1, 1]]))
    np.testing.assert_array_equal(made.waves(rows, -5.0), made.waves(rows[[0, 0]]))
    shuffled = examples(ships, split="clips")
    np.testing.assert_array_equal(shuffled.waves(rows, 0.5), shuffled.waves(rows))


def test_pseudo_labels_keep_each_classs_surest_recordings(ships):
    made = examples(ships, pseudo_keep=0.5)
    sure = np.repeat([0.99, 0.95, 0.98, 0.9, 0.4, 0.3], 2)
    rows, labels = lesson.pseudo_labels(made, np.arange(12), [np.stack([sure, 1 - sure], 1)])
    assert list(rows) == [0, 1, 4, 5, 10, 11] and list(labels) == [0, 0, 0, 0, 1, 1]
