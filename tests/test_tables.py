import numpy as np
import pandas as pd
import pytest

import kagglekit as kk
from kagglekit import files, tables


@pytest.mark.parametrize(
    "text",
    [
        "primary_label,filename\nNA,a.ogg\n007,b.ogg\n",
        "\ufeffprimary_label,filename\r\nNA,a.ogg\r\n007,b.ogg",
        "My birds;\n\n Primary Label ;FILENAME\nNA; a.ogg\n;\n007;b.ogg\n\n",
        '"primary_label"\t"filename"\t\n"NA"\ta.ogg\t\n007\tb.ogg\t\n',
    ],
)
def test_tables_as_people_save_them(tmp_path, text):
    (path := tmp_path / "t.csv").write_bytes(text.encode())
    table = tables.read(path, ["primary_label", "filename"])
    assert table.to_dict("list") == {"primary_label": ["NA", "007"], "filename": ["a.ogg", "b.ogg"]}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"id,a\nx,1\n", "needs a header with row_id"),
        (b"row_id,a,a\nx,1,2\n", "more than one column named a"),
        (b"row_id,a\nx,1\nx,2\n", "line 3: row_id 'x' appears twice"),
        (b"row_id,a,b\nx,1\n", "line 2: 2 cells"),
        (b"row_id;a\nx;0,5\ny;0.5\n", "line 2, column a: '0,5'"),
        (b"row_id,a\nx,0,5\n", "line 2: 3 cells"),
        (b"row_id,a\n,1\n", "line 2: row_id is empty"),
        (b"row_id,a\nx,inf\n", "not a finite number"),
        (b"row_id,a\nx,nan\n", "not a finite number"),
        (b"row_id,a\n\xe9,1\n", "Save it as UTF-8"),
    ],
)
def test_doubtful_tables_are_refused(tmp_path, content, message):
    (path := tmp_path / "t.csv").write_bytes(content)
    with pytest.raises(kk.InputError, match=message):
        tables.read_scores(path, "row_id")


@pytest.mark.parametrize("ids", [["007", "1e3"], ["True", "False"], ["NA", "x_5"]])
def test_ids_of_scores_stay_text(tmp_path, ids):
    (path := tmp_path / "t.csv").write_text(f"row_id,007\n{ids[0]},1\n{ids[1]} ,0\n")
    assert tables.read_scores(path, "row_id").to_dict() == {"007": {ids[0]: 1, ids[1]: 0}}


def test_scores_and_text_survive_writing(tmp_path):
    values = np.array([[1e-30, 0.1], [np.nextafter(np.float32(0.1), 1), 1]], np.float32)
    scores = pd.DataFrame(values, pd.Index(['a,"b"_5', "100%s_5"], name="row_id"), ["007", "x,y"])
    tables.write_scores(tmp_path / "t.csv", scores)
    back = pd.read_csv(tmp_path / "t.csv", index_col=0).astype(np.float32)
    pd.testing.assert_frame_equal(back, scores, check_exact=True)


def test_a_failed_write_keeps_the_old_file(tmp_path):
    files.write_text(path := tmp_path / "a.txt", "old")
    with pytest.raises(OSError), files.replacing(path) as partial:
        partial.write_text("half")
        raise OSError("disk full")
    assert [each.read_text() for each in tmp_path.iterdir()] == ["old"]
