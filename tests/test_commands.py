import json
import os
import re
import shutil
import subprocess
import sys

import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score
from support import NOTEBOOKS, ROOT, TINY, UNTRAINED, as_flags, contents

import kagglekit as kk


def python(*arguments, **options):
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_from_files_to_a_score(command, data, tmp_path):
    run, out = tmp_path / "run", tmp_path / "submission.csv"
    code, printed, _ = command(
        "train", "birdclef", "--data", data, "--out", run, "--fold", 1, *as_flags(TINY)
    )
    assert (code, list(json.loads(printed)["models"])) == (0, ["model/fold-1"])
    assert command("export", run, "--to", "openvino")[0] == 0
    assert command("predict", run, "--data", data, "--out", out, "--set", "mean_weight=0")[0] == 0
    truth, scores = (pd.read_csv(path, index_col=0) for path in (data / "solution.csv", out))
    scores.iloc[::-1, ::-1].to_csv(out)
    heard = truth.columns[truth.any()]
    expected = {"macro_auc": pytest.approx(roc_auc_score(truth[heard], scores[heard]))}
    assert json.loads(command("score", "birdclef", out, data / "solution.csv")[1]) == expected
    assert command("report", run)[1].strip() == str(run / "report.html")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train birdcleff --data {data} --out {new}", "Did you mean 'birdclef'"),
        ("train birdclef --data {new} --out {new}", "has no train.csv"),
        ("train birdclef --data {data} --out {new} --set epochs", "KEY=VALUE"),
        ("train birdclef --data {data} --out {new} --set fold=1", "without --set"),
        ("train birdclef --data {data} --out {new} --preset large", "Choose from"),
        ("train birdclef --data {data} --out {new} --config {new}", "Cannot read"),
        ("predict {data} --data {data} --out {new}", "has no run.json"),
        ("predict {run} --data {new} --out {new}", "does not exist"),
        ("predict {run} --data {data} --out {data}", "Cannot write"),
        ("predict {run} --data {data} --out {new} --set epochs=1", "Unknown setting"),
        ("predict {run} --data {data} --out {new} --backend onnx", "Unknown back end"),
        ("predict {run} --data {data} --out {new} --budget 0", "positive number"),
        ("predict {run} --data {data} --out {new} --set practice=true", "Unknown setting"),
        ("bundle {data} --owner me --out {new}", "has no run.json"),
        ("bundle --owner me --out {data}", "is not a bundle"),
        ("bundle {run} --owner me --out {new} --set epochs=1", "Unknown setting"),
        ("rehearse {data} --data {data}", "has no bundle.json"),
        ("push {data}", "has no bundle.json"),
        ("export {run} --to tflite", "Unknown format"),
        ("score birdclef {data}/solution.csv {data}/sample_submission.csv", "solution last"),
        ("demo --out {data}", "holds other files"),
    ],
)
def test_a_mistake_exits_with_2(command, data, run, tmp_path, line, message):
    words = [word.format(data=data, run=run.path, new=tmp_path / "new") for word in line.split()]
    code, printed, error = command(*words)
    assert (code, printed) == (2, "") and message in error and len(error.splitlines()) <= 3
    assert not (tmp_path / "new").exists()


def test_labelled_soundscapes_serve_as_a_solution(tmp_path):
    (tmp_path / "p.csv").write_text("row_id,a,b\nx_1_5,.9,.8\nx_1_10,.1,.2\nx_1_15,0,0\n")
    rows = "x_1.ogg,00:00:00,00:00:05,a\nx_1.ogg,00:00:05,00:00:10,b\n"
    (tmp_path / "s.csv").write_text("filename,start,end,primary_label\n" + rows * 2)
    assert kk.score("birdclef", tmp_path / "p.csv", tmp_path / "s.csv") == {"macro_auc": 0.5}


def test_the_report_is_self_contained_and_keeps_text_as_text(own_data, tmp_path):
    name = r"<script>$\frac$"
    for table in own_data.glob("*.csv"):
        table.write_text(re.sub("lowhoo(?!/)", lambda _: name, table.read_text()))
    run = kk.train("birdclef", own_data, out=tmp_path / "<b>", **TINY | {"stages": "only"})
    shutil.rmtree(own_data)
    page, shown = kk.report.write(run).read_text(), kk.report.show(run)
    assert list(shown.figures) == ["Training", "Classes", "Worst errors", "A soundscape"]
    assert re.findall('src="(.{21})', page) == ["data:image/png;base64"] * 4
    assert "<script" not in page and "<b>" not in page and shown._repr_html_() in page
    assert all(figure._repr_png_()[1:4] == b"PNG" for figure in shown.figures.values())


def test_importing_is_light():
    code = "import sys, kagglekit.cli; print({'torch', 'pandas', 'numpy'} & set(sys.modules))"
    assert python("-c", code).strip() == "set()"


def test_opening_a_run_is_light(run):
    code = (
        f"import sys, kagglekit.runs as r; r.load({str(run.path)!r}).metrics; print(*sys.modules)"
    )
    assert not {"torch", "pandas", "numpy"} & set(python("-c", code).split())


@pytest.mark.parametrize("extent", ["--quick", pytest.param("--all", marks=pytest.mark.slow)])
def test_nothing_is_sent_anywhere(tmp_path, extent):
    """Without CI, which silences reports, and with no settings in the home folder."""
    home = {"HOME": str(tmp_path), "KAGGLEKIT_CACHE": str(tmp_path / "cache"), "CI": ""}
    printed = python(ROOT / "tests/watched.py", extent, cwd=tmp_path, env=os.environ | home)
    assert printed.splitlines()[-1] == "[] []"


def test_a_built_wheel_works_outside_the_checkout(data, full_image, tmp_path):
    ignored = shutil.ignore_patterns(".*", "build", "*.egg-info", "runs", "kagglekit-demo")
    source = shutil.copytree(ROOT, tmp_path / "source", ignore=ignored)
    site = tmp_path / "site"
    python("-m", "pip", "install", "--no-deps", "--no-build-isolation", "--target", site, source)
    options = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site)}}
    assert python("-c", "import kagglekit; print(kagglekit.__path__[0])", **options).startswith(
        str(site)
    )
    train = ["train", "birdclef", "--data", data, "--out", "run", *as_flags(UNTRAINED)]
    assert "macro_auc" in python(site / "bin/kagglekit", *train, **options)
    for name in ("datasets/wheels/image.txt", *(f"notebooks/{p.name}" for p in NOTEBOOKS)):
        assert (site / "kagglekit" / name).read_bytes() == (ROOT / name).read_bytes()
    assert not list(site.glob("datasets")) + list(site.glob("kagglekit/datasets/__init__.py"))
    # The library that it bundles can bundle in its turn, and gives the same again.
    bundle = ["bundle", "run", "--owner", "me", "--image", full_image, "--out"]
    python(site / "bin/kagglekit", *bundle, "first", **options)
    shutil.rmtree(site)
    python("-m", "pip", "install", "--no-deps", "--target", site, *tmp_path.glob("first/*/*.whl"))
    python(site / "bin/kagglekit", *bundle, "second", **options)
    assert contents(tmp_path / "first") == contents(tmp_path / "second")


@pytest.mark.slow
def test_the_demo_learns(tmp_path):
    first, again = (python("-m", "kagglekit", "demo", "--out", tmp_path) for _ in range(2))
    assert json.loads(first)["macro_auc"] > 0.9 and again == first
