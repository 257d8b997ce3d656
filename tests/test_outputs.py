"""What a command writes never takes the place of what it was given."""

import shutil

import numpy as np
import pandas as pd
import pytest

import kagglekit as kk
from kagglekit import tables
from kagglekit.events import reading


@pytest.mark.parametrize("name", ["data/train.csv", "data/sample_submission.csv", "run/oof.csv"])
def test_predictions_never_replace_the_data_or_the_run(own_run, own_data, tmp_path, name):
    before = (tmp_path / name).read_bytes()
    with pytest.raises(kk.InputError, match="not known as an earlier prediction"):
        kk.predict(own_run, own_data, out=tmp_path / name)
    assert (tmp_path / name).read_bytes() == before


def test_predictions_among_the_data_may_be_made_again(event_run, events, tmp_path):
    data = shutil.copytree(events / "test", tmp_path / "data")
    for per in ("file", "trace"):
        kk.predict(event_run, data, out=data / "predicted.csv", per=per)
    assert "trace" in pd.read_csv(data / "predicted.csv")


@pytest.mark.parametrize("recipe", kk.recipes.REGISTRY)
def test_a_demo_leaves_a_full_folder_alone(tmp_path, recipe):
    (tmp_path / "solution.csv").write_text("mine")
    with pytest.raises(kk.InputError, match="holds other files"):
        kk.demo(recipe, out=tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


@pytest.mark.parametrize("kind", [np.float32, np.float64])
def test_writing_makes_no_ties(tmp_path, kind):
    values = np.geomspace(1e-30, 1, 500).astype(kind)
    values = np.stack([values, np.nextafter(values, kind(2))], 1)
    tables.write_scores(tmp_path / "a.csv", pd.DataFrame(values).rename_axis("id"))
    found = np.loadtxt(tmp_path / "a.csv", kind, delimiter=",", skiprows=1)
    assert np.array_equal(found[:, 1:], values)


@pytest.mark.parametrize("scene", ["", "street\t"])
def test_a_clean_list_of_events_reads_as_any_other(tmp_path, scene):
    text = f"b/1.wav\t{scene}0.1\t0.312345\tdog bark\na.wav\t{scene}2.0\t2.5\tNA\n"
    for name, ending in (("clean", ""), ("other", "\n")):
        (tmp_path / name).write_text(text + ending)
    assert [reading._clean_list(tmp_path / n) is None for n in ("clean", "other")] == [False, True]
    pd.testing.assert_frame_equal(*(kk.events.read(tmp_path / n) for n in ("clean", "other")))
