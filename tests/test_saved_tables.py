"""Every table of every recipe, saved in each way that people save them."""

import csv
import io
import re

import pandas as pd
import pytest

import kagglekit as kk
from kagglekit import limits, tables
from kagglekit.kaggle.submission import SAMPLE
from kagglekit.recipes import birdclef, infrasound, map_llm, ship_noise, sound_events
from kagglekit.recipes.map_llm import data as map_data
from kagglekit.recipes.map_llm import submission as map_submission

CLIPS = "primary_label,filename,author\nNA,NA/a.ogg,Al\n007,007/b.ogg,Bo\nnull,null/c.ogg,Cy"
SCORES = "row_id,NA,007,null\nx_5,0.5,0.25,0.75\nx_10,0.25,0.5,0.5\nx_15,0.75,0.125,0.25"
TRUTH = "row_id,NA,007,null\nx_5,1,0,0\nx_10,0,1,0\nx_15,0,0,1"
HEARD = (
    "filename,start,end,primary_label\nd/x.ogg,00:00:00,00:00:05,NA\n"
    "d/x.ogg,00:00:05,00:00:10,007\nd/x.ogg,00:00:10,00:00:15,null"
)
TEXTS = "id,text,mood\n01,red,NA\n02,hot,007\n03,old,null"
RANKED = "id,mood,mood_2\n01,NA,007\n02,NA,007\n03,NA,007"
LABELS = "path,label,group\nd/a.wav,NA,x\nd/b.wav,007,y\nd/c.wav,null,z"
CALLED = "path,label\nd/a.wav,NA\nd/b.wav,007\nd/c.wav,007"
EVENTS = "file,onset,offset,label\nd/a.wav,0.5,1.0,NA\nd/a.wav,1.5,2.0,007\nd/b.wav,0.25,0.75,null"
FOUND = "file,onset,offset,label\nd/a.wav,0.5,1.0,NA\nd/a.wav,1.5,2.0,007\nd/b.wav,1.25,1.5,007"
NAMES = ["007", "NA", "null"]
MOODS = {"template": "{text}", "label_column": "mood", "backbone": "tfidf"}


def birds(folder):
    data = birdclef.load(folder)
    heard = data.soundscape_labels
    rows = heard is not None and heard.idxmax(axis=1).to_dict()
    return sorted(data.classes), list(data.clips["filename"]), rows


def texts(folder):
    rows = map_data.read(folder / "train.csv", map_llm.preset(**MOODS), labelled=True)
    return [*zip(rows.ids, rows.table["text"], rows.labels, strict=True)]


def like_sample(folder):
    result = pd.DataFrame({"id": ["03", "02", "01"], "label": NAMES})
    table = map_submission.like_sample(result, folder).rename(columns=tables.plain)
    return table[["id", "mood"]].to_numpy().tolist()


def recordings(recipe):
    return lambda folder: recipe.load(folder).recordings[["path", "label"]].to_numpy().tolist()


def events(folder):
    return sound_events.load(folder).events.to_numpy().tolist()


def score(recipe, key):
    return lambda folder: kk.score(recipe, folder / "out.csv", folder / "truth.csv")[key]


BIRDS = NAMES, ["NA/a.ogg", "007/b.ogg", "null/c.ogg"]
PATHS = [["d/a.wav", "NA"], ["d/b.wav", "007"], ["d/c.wav", "null"]]
# The tables of a folder, what reads them, and what it must find.
CASES = {
    "clips": ({"train.csv": CLIPS}, birds, (*BIRDS, False)),
    "taxonomy": (
        {"train.csv": CLIPS, "taxonomy.csv": "primary_label,name\nNA,a\n007,b\nnull,c\nx,d"},
        birds,
        ([*NAMES, "x"], BIRDS[1], False),
    ),
    "soundscapes": (
        {
            "train.csv": CLIPS,
            "sample_submission.csv": SCORES,
            "train_soundscapes_labels.csv": HEARD,
        },
        birds,
        (*BIRDS, {"x_5": "NA", "x_10": "007", "x_15": "null"}),
    ),
    "auc": ({"out.csv": SCORES, "truth.csv": TRUTH}, score("birdclef", "macro_auc"), 0.5),
    "auc by time": ({"out.csv": SCORES, "truth.csv": HEARD}, score("birdclef", "macro_auc"), 0.5),
    "texts": (
        {"train.csv": TEXTS},
        texts,
        [("01", "red", "NA"), ("02", "hot", "007"), ("03", "old", "null")],
    ),
    "sample": (
        {"sample_submission.csv": "id,mood\n01,a\n02,b\n03,c"},
        like_sample,
        [["01", "null"], ["02", "NA"], ["03", "007"]],
    ),
    "map": ({"out.csv": RANKED, "truth.csv": TEXTS}, score("map-llm", "map_at_3"), 0.5),
    "ships": ({"labels.csv": LABELS}, recordings(ship_noise), PATHS),
    "blasts": ({"labels.csv": LABELS}, recordings(infrasound), PATHS),
    "accuracy": ({"out.csv": CALLED, "truth.csv": LABELS}, score("ship-noise", "accuracy"), 2 / 3),
    "events": (
        {"annotations.csv": EVENTS},
        events,
        [["d/a.wav", 0.5, 1, "NA"], ["d/a.wav", 1.5, 2, "007"], ["d/b.wav", 0.25, 0.75, "null"]],
    ),
    "f1": ({"out.csv": FOUND, "truth.csv": EVENTS}, score("sound-events", "f1"), 2 / 3),
}
every_case = pytest.mark.parametrize("case", CASES)


def joined(rows, **dialect):
    csv.writer(text := io.StringIO(), lineterminator="\n", **dialect).writerows(rows)
    return text.getvalue()


def with_commas(rows):
    return [[re.sub(r"^(\d+)\.(\d+)$", r"\1,\2", cell) for cell in row] for row in rows]


def indexed(rows, name):
    return joined([[name if not n else n - 1, *row] for n, row in enumerate(rows)])


def shouted(rows):
    header = [x if x in NAMES else f" {x.upper().replace('_', ' ')} " for x in rows[0]]
    return joined([header, *rows[1:]])


WAYS = {
    "clean": joined,
    "windows": lambda rows: "\ufeff" + joined(rows).replace("\n", "\r\n").replace("/", "\\"),
    "old mac": lambda rows: joined(rows).replace("\n", "\r"),
    "quoted": lambda rows: joined(rows, quoting=csv.QUOTE_ALL),
    "tabs": lambda rows: joined(rows, delimiter="\t"),
    "semicolons": lambda rows: joined(with_commas(rows), delimiter=";"),
    "quoted commas": lambda rows: joined(with_commas(rows)),
    "sep line": lambda rows: "sep=;\n" + joined(with_commas(rows), delimiter=";"),
    "headers": shouted,
    "blank rows": lambda rows: joined([[], *rows[:2], [""] * len(rows[0]), *rows[2:], []]),
    "title": lambda rows: 'My "best" table\n\n' + joined(rows),
    "index": lambda rows: indexed(rows, ""),
    "index read again": lambda rows: indexed(rows, "Unnamed: 0"),
    "columns reversed": lambda rows: joined(row[::-1] for row in rows),
    "two files joined": lambda rows: joined([*rows[:2], rows[0], *rows[2:]]),
}


def write(folder, files, way=joined):
    (folder / "d").mkdir(exist_ok=True)
    for name in "ab":
        (folder / f"d/{name}.wav").touch()
    for name, text in files.items():
        rows = [line.split(",") for line in text.split("\n")]
        (folder / name).write_bytes(way(rows).encode())
    return folder


@every_case
@pytest.mark.parametrize("way", WAYS)
def test_every_way_of_saving_gives_the_same(tmp_path, case, way):
    files, read, expected = CASES[case]
    assert read(write(tmp_path, files, WAYS[way])) == expected


@pytest.mark.parametrize("case", ["auc", "map", "accuracy", "f1"])
def test_a_score_matches_rows_and_columns_by_name(tmp_path, case):
    files, read, expected = CASES[case]

    def backwards(rows):
        return joined(row[::-1] for row in [[x.upper() for x in rows[0]], *rows[:0:-1]])

    write(write(tmp_path, files), {"out.csv": files["out.csv"]}, backwards)
    assert read(tmp_path) == expected


@every_case
@pytest.mark.parametrize("later", ["", '"'])
def test_a_quote_left_open_is_refused_with_its_line(tmp_path, case, later):
    files, read, _ = CASES[case]
    for name, text in files.items():
        lines = text.split("\n")
        for number, cell in ((1, '"{}'), (2, later + "{}" + later)):
            start, _, last = lines[number].rpartition(",")
            lines[number] = f"{start},{cell.format(last)}"
        (write(tmp_path, files) / name).write_text("\n".join(lines))
        with pytest.raises(kk.InputError, match=f"{name}, line 2: a quote is not closed"):
            read(tmp_path)


@pytest.mark.parametrize(("case", "name"), [("auc", "truth.csv"), ("soundscapes", SAMPLE)])
def test_a_class_whose_name_is_lost_is_not_dropped(tmp_path, case, name):
    files, read, _ = CASES[case]
    with pytest.raises(kk.InputError, match="column 3 has no name"):
        read(write(tmp_path, files | {name: files[name].replace("007", "")}))


def test_two_stray_quotes_do_not_make_one_label_of_two_rows(tmp_path):
    (tmp_path / "labels.csv").write_text('path,label\na.wav,"tug\nb.wav,tug"\nc.wav,ferry\n')
    with pytest.raises(kk.InputError, match="line 2: label runs over several lines"):
        ship_noise.load(tmp_path)


@pytest.mark.parametrize("case", ["clips", "ships", "blasts", "events", "texts"])
def test_classes_that_differ_in_letter_case_are_refused(tmp_path, case):
    files, read, _ = CASES[case]
    write(tmp_path, {name: text.replace("null", "Na") for name, text in files.items()})
    with pytest.raises(kk.InputError, match="'NA' and 'Na' differ only in letter case"):
        read(tmp_path)
        map_llm.prepare(map_llm.load(tmp_path), map_llm.preset(**MOODS))


@pytest.mark.parametrize("other", ["caf\xe9\xa0bar", "cafe\u0301 bar"])
def test_classes_that_look_the_same_are_refused(tmp_path, other):
    text = LABELS.replace("NA", "caf\xe9 bar").replace("007", other)
    with pytest.raises(kk.InputError, match="spacing or the coding of accents"):
        ship_noise.load(write(tmp_path, {"labels.csv": text}))


@pytest.mark.parametrize(
    ("case", "name"),
    [("taxonomy", "train.csv"), ("map", "truth.csv"), ("accuracy", "out.csv"), ("f1", "out.csv")],
)
@pytest.mark.parametrize(("label", "other"), [("NA", "na"), ("007", "7")])
def test_a_label_spelt_two_ways_in_two_files_is_refused(tmp_path, case, name, label, other):
    files, read, _ = CASES[case]
    write(tmp_path, files | {name: files[name].replace(label, other)})
    with pytest.raises(kk.InputError, match="pell them alike") as error:
        read(tmp_path)
    assert repr(label) in str(error.value) and repr(other) in str(error.value)


@every_case
@pytest.mark.parametrize(("limit", "unit"), [("TABLE_BYTES", "bytes"), ("ROWS", "lines")])
def test_a_table_beyond_a_limit_is_refused(tmp_path, monkeypatch, case, limit, unit):
    files, read, _ = CASES[case]
    monkeypatch.setattr(limits, limit, 2)
    with pytest.raises(kk.InputError, match=f"{unit}, and the limit is 2"):
        read(write(tmp_path, files))


def test_a_column_of_ids_is_not_taken_for_labels(tmp_path):
    rows = "".join(f"a,{number}\n" for number in range(limits.CLASSES + 1))
    (tmp_path / "train.csv").write_text(f"text,mood\n{rows}")
    with pytest.raises(kk.InputError, match="10,001 different labels"):
        kk.train("map-llm", tmp_path, out=tmp_path / "run", **MOODS)


def test_a_row_id_far_in_the_future_is_refused(run, own_data):
    sample = own_data / "sample_submission.csv"
    sample.write_text(sample.read_text().replace("_0_5,", "_0_5000000000000,"))
    with pytest.raises(kk.InputError, match="_0_5000000000000"):
        kk.predict(run, own_data)


@pytest.mark.parametrize(
    ("way", "message"),
    [
        ("semicolons", "commas"),
        ("sep line", "commas"),
        ("title", "header in the first line"),
        ("index", "columns are not in the sample: ''"),
        ("headers", "columns are missing: 'row_id'"),
    ],
)
def test_what_kaggle_would_not_read_is_refused_with_the_cause(tmp_path, way, message):
    write(write(tmp_path, {"sample_submission.csv": SCORES}), {"out.csv": SCORES}, WAYS[way])
    with pytest.raises(kk.InputError, match=message):
        kk.kaggle.check(tmp_path / "out.csv", tmp_path)
