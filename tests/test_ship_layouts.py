import csv
import shutil

import numpy as np
import pandas as pd
import pytest
import soundfile
from support import SHIPS

import kagglekit as kk
from kagglekit.clips.examples import prepare
from kagglekit.recipes import ship_noise
from kagglekit.recipes.ship_noise.recipe import KIND


def touch(folder, names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()


def column(folder, name):
    return ship_noise.load(folder).recordings.set_index("path")[name]


@pytest.fixture
def vtuad(tmp_path):
    """The same vessels and days in every split, as in the real one."""
    rng = np.random.default_rng(0)
    for split, name in (
        ("train", "metadata_train"),
        ("validation", "validation"),
        ("test", "test"),
    ):
        rows = []
        for index, (label, mmsi) in enumerate([("tug", 1), ("tug", 2), *[("background", 0)] * 2]):
            (folder := tmp_path / "scenario" / split / "audio" / label).mkdir(
                parents=True, exist_ok=True
            )
            soundfile.write(folder / f"{index}.wav", rng.uniform(-1, 1, 8000), 8000)
            rows.append(
                (label, "raw.wav", f"2017-06-0{index + 1} 1{len(split)}:00", float(mmsi), index)
            )
        table = pd.DataFrame(rows, columns=["label", "path", "date", "MMSI", "file_index"])
        table.to_csv(folder.parents[1] / f"{name}.csv")
    return tmp_path


@pytest.mark.parametrize("below", ["", "scenario"])
def test_vtuad_is_split_by_vessel_and_by_its_own_split_on_request(vtuad, below):
    data = ship_noise.load(vtuad / below)
    made = prepare(KIND, data, ship_noise.preset(**SHIPS)).recordings
    assert dict(made.groupby("group")["fold"].nunique()) == dict.fromkeys(
        ["MMSI 1", "MMSI 2", "background 20170603", "background 20170604"], 1
    )
    given = prepare(KIND, data, ship_noise.preset(**SHIPS, split="given")).recordings
    assert list(given["fold"] == "0") == list(given["path"].str.contains("test/"))


def test_vtuad_without_its_metadata_is_refused(vtuad):
    touch(vtuad, ["scenario/test/audio/tug/99.wav"])
    with pytest.raises(kk.InputError, match=r"metadata lacks .*99\.wav"):
        ship_noise.load(vtuad)
    (vtuad / "scenario/test/test.csv").unlink()
    with pytest.raises(kk.InputError, match="names the vessels"):
        ship_noise.load(vtuad)


def test_deepship_joins_on_date_and_time_not_on_ids(tmp_path):
    names = ["Tug/20171104a-7/200959.wav", "Tug/20171104-1/050100.wav", "Tug/20171105-1/1.wav"]
    touch(tmp_path, [*names, "Tug/20180101-9/120000.wav", "Cargo/1.wav"])
    with pytest.raises(kk.InputError, match="cargo-metafile, tug-metafile"):
        ship_noise.load(tmp_path)
    lines = [
        "1,52,ANN ,20171104,200959,6,1-2,",
        "7,52,BO,20171104,50000,6,1-2,",
        "",
        "3,52,CY,20171105,000001,6,",
    ]
    (tmp_path / "Tug/tug-metafile").write_text("\r\n".join(lines))
    (tmp_path / "cargo-metafile").write_text("1,70,DI,20171104,203623,458,1-2,\t\n")
    groups = column(tmp_path, "group")
    assert list(groups[names]) == ["ANN", "BO", "CY"] and groups["Cargo/1.wav"] == "DI"
    assert groups["Tug/20180101-9/120000.wav"] == "Tug 20180101"


def test_a_metafile_that_a_spreadsheet_saved(tmp_path):
    touch(tmp_path, ["Tug/1.wav", "Cargo/1.wav"])
    (tmp_path / "tug-metafile").write_text(
        "Tugs\nid;type;ship;date;time\n1;52;ANN, II;20171104;1\n"
    )
    (tmp_path / "cargo-metafile").write_text('1,70,"DI",20171104,203623\n')
    assert list(column(tmp_path, "group")) == ["DI", "ANN, II"]


def test_the_real_deepship_listing(real_data, tmp_path):
    source = real_data / "ship-layouts"
    names = [name for path in source.glob("deepship_*.txt") for name in path.read_text().split()]
    touch(tmp_path, names)
    for path in source.glob("*-metafile"):
        shutil.copy(path, tmp_path / "DeepShip")
    groups = column(tmp_path, "group")
    assert len(groups) == 609 and groups.str.contains(r" 20\d{6}$").sum() == 11
    assert groups["DeepShip/Tanker/20160924-38/38.wav"] == "ARGENT DAISY"
    assert groups["DeepShip/Cargo/20171124c-42/134001.wav"] == "PRINCESS SUPERIOR"


def test_the_real_shipsear_listing(real_data, tmp_path):
    with (real_data / "ship-layouts/shipsear_filenames.csv").open() as file:
        classes = {row["filename"]: row["class"] for row in csv.DictReader(file)}
    touch(tmp_path, classes)
    assert dict(column(tmp_path, "label")) == classes
    groups = column(tmp_path, "group")
    for vessel in ("cangas", "onza", "h?oUno", "cies", "salvora", "adventure", "pride", "draga"):
        assert groups[groups.index.str.contains(vessel, case=False)].nunique() == 1


def test_shipsear_refuses_what_it_has_no_class_for(tmp_path):
    touch(tmp_path, ["6__10_07_13_a.wav", "7__10_07_13_b.wav", "85__E__1L.wav"])
    assert list(column(tmp_path, "label")) == ["C", "C", "E"]
    touch(tmp_path, ["44__19_07_13_c.wav"])
    with pytest.raises(kk.InputError, match="no class for 44__"):
        ship_noise.load(tmp_path)
    touch(tmp_path, ["mine.wav"])
    with pytest.raises(kk.InputError, match=r"but for mine\.wav"):
        ship_noise.load(tmp_path)
