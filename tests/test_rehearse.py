"""Each way of losing a submission that only running the notebook can show."""

import http.server
import json
import shutil
import sys
import threading
from pathlib import Path

import nbformat
import pandas as pd
import pytest
from support import ABSENT_FROM_IMAGE, TINY, as_flags, contents

import kagglekit as kk
from kagglekit.kaggle import image, manifest
from kagglekit.kaggle.sandbox import Outcome, Sandbox
from kagglekit.kaggle.verdict import Limits, Verdict

START = """import os, pathlib, kagglekit as kk
data = kk.kaggle.input("a-contest")
ids = [line.split(",")[0] for line in (data / "sample_submission.csv").read_text().split()[1:]]
def submit(ids, value=lambda n: n / 10, header="id,p"):
    lines = [header, *(f"{name},{value(n)}" for n, name in enumerate(ids))]
    pathlib.Path("submission.csv").write_text("\\n".join(lines))
"""


@pytest.fixture
def contest(tmp_path):
    (folder := tmp_path / "contest/test_images").mkdir(parents=True)
    for number in range(6):
        (folder / f"{number}.txt").write_text("image")
    (folder.parent / "sample_submission.csv").write_text(
        "id,p\n" + "".join(f"{n},0\n" for n in range(6))
    )
    return folder.parent


@pytest.fixture
def rehearse(bundle, contest):
    def call(cell, bundled=None, **options):
        return kk.rehearse(bundle(cells=[START, cell], **bundled or {}), contest, **options)

    return call


def assert_same(got, expected):
    pd.testing.assert_frame_equal(pd.read_csv(got), pd.read_csv(expected), atol=1e-4, rtol=0)


def test_a_rehearsal_gives_what_predict_gives(command, data, tmp_path, monkeypatch):
    """With the real image's list and real wheels, a timm model and a user's own."""
    (tmp_path / "my_layers.py").write_text(Path(__file__).with_name("own_parts.py").read_text())
    (tmp_path / "my_net.py").write_text("from my_layers import Backbone")
    monkeypatch.chdir(tmp_path)
    for name, backbone in (("timm", "test_efficientnet"), ("own", "my_net:Backbone")):
        flags = as_flags(TINY | {"backbone": backbone, "stages": "only"})
        assert command("train", "birdclef", "--data", data, "--out", name, *flags)[0] == 0
    assert command("predict", "timm", "own", "--data", data, "--out", "expected.csv")[0] == 0
    assert command("bundle", "timm", "own", "--owner", "me", "--out", "bundle")[0] == 0
    for path in tmp_path.glob("my_*.py"):
        path.unlink()
    code, printed, error = command("rehearse", "bundle", "--data", data, "--rows", 16)
    assert code == 0, error
    assert_same("bundle/rehearsal/submission.csv", "expected.csv")
    assert all(word in printed for word in ("Peak memory", "limit of 90", "Not imitated"))
    assert pd.read_csv("bundle/rehearsal/commit.csv")["row_id"][0] == "H00_20250101_060000_5"
    wheels = manifest.read(Path("bundle/wheels"))["install"]
    for python, names in wheels.items():
        by_project = {Path(name).name.split("-")[0].replace("_", "-"): name for name in names}
        assert by_project.keys() >= {*ABSENT_FROM_IMAGE, "pydantic", "soxr", "timm"}
        assert not by_project.keys() & image.CORE_PACKAGES
        assert f"cp{python.replace('.', '')}-manylinux" in by_project["openvino"]
    # Only a Python that is not Kaggle's needs a wheel of its own.
    assert ("do not fit" in printed) == ("{}.{}".format(*sys.version_info) not in wheels)


def test_training_soundscapes_stand_in_for_a_downloads_empty_test(bundle, run, own_data):
    shutil.rmtree(own_data / "test_soundscapes")
    before, expected = contents(own_data), kk.predict(run, own_data / "train_soundscapes")
    verdict = kk.rehearse(bundle(run), own_data, rows=24)
    got = pd.read_csv(verdict.submission)
    assert got.iloc[:, 1:].to_numpy() == pytest.approx(expected.iloc[:, 1:].to_numpy(), abs=1e-4)
    assert "3 training soundscapes stood in" in str(verdict) and contents(own_data) == before


@pytest.mark.slow
def test_a_rehearsal_on_real_recordings(real_data, tmp_path):
    data = real_data / "birdclef-mini"
    run = kk.train("birdclef", data, out=tmp_path / "run", **TINY)
    kk.predict(run, data, out=tmp_path / "expected.csv")
    verdict = kk.rehearse(kk.bundle(run, owner="me", out=tmp_path / "bundle"), data)
    assert_same(verdict.submission, tmp_path / "expected.csv")


@pytest.fixture
def server():
    server = http.server.HTTPServer(("127.0.0.1", 0), http.server.BaseHTTPRequestHandler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    yield server.server_address
    server.shutdown()


PROBE = """
import importlib.util, json, socket, subprocess, sys
def fails(action):
    try:
        action()
    except OSError:
        return True
    return False
print(json.dumps({
    "rerun": kk.kaggle.is_rerun(),
    "place": str(data).partition("/kaggle/")[2],
    "rows": len(ids),
    "test files": len(list((data / "test_images").iterdir())),
    "importable": [m for m in ("numpy", "ruff", "mypy", "support") if importlib.util.find_spec(m)],
    "library": kk.__file__.startswith(sys.prefix),
    "leaked": [name for name in ("HF_HOME", "HF_TOKEN") if name in os.environ],
    "cached": os.path.exists(os.path.expanduser("~/.cache/huggingface")),
    "fresh": not os.path.exists("submission.csv"),
    "read-only": [
        fails(action) for action in (
            lambda: (data / "sample_submission.csv").write_text(""),
            lambda: (data / "new").mkdir(),
            lambda: (data / "sample_submission.csv").unlink(),
        )
    ],
    "attached": os.listdir(kk.kaggle.input("you/extras")),
    "offline": OFFLINE,
}))
submit(ids)
"""


def printed(path):
    return json.loads(nbformat.read(path, 4).cells[-1].outputs[0].text)


@pytest.mark.parametrize("jail", [True, False])
def test_the_notebook_sees_what_it_would_on_kaggle(
    rehearse, contest, server, tmp_path, monkeypatch, jail
):
    if jail:
        # Neither the test's own server nor a local file is in reach, for Python or a shell.
        offline = (
            f"fails(lambda: socket.create_connection({server})) "
            f"and not os.path.exists({str(tmp_path / 'mine.ipynb')!r}) "
            "and subprocess.run(f'echo > {data}/sample_submission.csv', shell=True).returncode > 0"
        )
        monkeypatch.setattr(
            Sandbox, "can_jail", lambda s, c=Sandbox.can_jail: c(s) or pytest.skip()
        )
    else:
        # The guard sees the event that a connection would raise. None is made.
        offline = "fails(lambda: sys.audit('socket.getaddrinfo', 'example.invalid', 80, 0, 0, 0))"
        monkeypatch.setattr(Sandbox, "can_jail", lambda self: False)
    for name in ("HF_HOME", "HF_TOKEN"):
        monkeypatch.setenv(name, str(tmp_path))
    (tmp_path / "extras").mkdir()
    (tmp_path / "extras/x-1+cu.whl").touch()
    before = contents(contest)
    verdict = rehearse(
        PROBE.replace("OFFLINE", offline),
        {"attach": "you/extras"},
        inputs={"you/extras": tmp_path / "extras"},
    )
    both = {"importable": ["numpy"], "library": True, "leaked": [], "cached": False, "fresh": True}
    both |= {"read-only": [True] * 3, "attached": ["x-1cu.whl"], "offline": True}
    commit = {"rerun": False, "place": "input/a-contest", "rows": 3, "test files": 0}
    rerun = {"rerun": True, "place": "input/competitions/a-contest", "rows": 6, "test files": 6}
    assert printed(tmp_path / "bundle/rehearsal/commit.ipynb") == both | commit
    assert printed(tmp_path / "bundle/rehearsal/rerun.ipynb") == both | rerun
    assert contents(contest) == before and ("user namespaces" in str(verdict)) != jail


def test_requirements_files_and_environments_arrive(rehearse, index, tmp_path):
    index.add("plus", "1.0+cu128")
    index.add("vllm", "1.0", "Requires-Dist: torch==99.0", code="import torch")
    index.add("torch", "99.0")
    (tmp_path / "src").mkdir()
    (tmp_path / "src/utils.py").write_text("VALUE = 7")
    (tmp_path / "c++.txt").write_text("weights")
    cell = """
import importlib.metadata, subprocess, plus, src.utils
assert (plus.__version__, src.utils.VALUE) == ("1.0+cu128", 7)
assert kk.kaggle.file("/anywhere/c++.txt").read_text() == "weights"
own = [kk.kaggle.python("vllm"), "-c", "import vllm; print(vllm.torch.__version__)"]
assert subprocess.check_output(own, text=True) == "99.0\\n" != importlib.metadata.version("torch")
shown = get_ipython().getoutput('python -c "import src.utils" && kagglekit --help')
assert "rehearse" in shown.s
submit(ids)
"""
    shipped = {"require": ["plus", "vllm"], "files": [tmp_path / "src", tmp_path / "c++.txt"]}
    assert len(pd.read_csv(rehearse(cell, shipped).submission)) == 6
    assert not list((tmp_path / "bundle").rglob("*+*"))


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ("import mypy", r"(?s)commit run.*cell 3.*No module named 'mypy'.*--require"),
        (
            "open('/kaggle/input/a-contest/sample_submission.csv'); submit(ids)",
            "(?s)rerun.*layouts",
        ),
        ("!false", "commit run failed: it wrote no submission.csv"),
        ("[1 / 0 for _ in (data / 'test_images').iterdir()]; submit(ids)", "rerun.*ZeroDivision"),
        ("submit(ids, lambda n: 0.5)", "rerun.*every row is the same"),
        ("submit(ids[:3])", "rerun.*rows are missing: '3'"),
        ("submit(ids, lambda n: 'nan')", "commit run.*not finite"),
        ("os._exit(1)", "the kernel died"),
    ],
)
def test_a_notebook_that_would_be_lost_fails(rehearse, cell, message):
    with pytest.raises(kk.InputError, match=message):
        rehearse(cell)


def test_a_model_that_would_download_fails(rehearse):
    # The library is told to stay offline, so this shows the empty cache without any request.
    cell = """os.environ["HF_HUB_OFFLINE"] = "1"
import huggingface_hub
huggingface_hub.hf_hub_download("timm/resnet18.a1_in1k", "config.json")"""
    with pytest.raises(kk.InputError, match=r"(?s)LocalEntryNotFound.*There is no network"):
        rehearse(cell)


def test_a_notebook_may_not_replace_numpy(rehearse, index):
    import numpy

    before, wheel = contents(Path(numpy.__file__).parent, "version.py"), index.add("numpy", "9.0")
    cell = f"!pip install --no-index {{kk.kaggle.file({wheel.name!r})}}\nsubmit(ids)"
    with pytest.raises(kk.InputError, match="its own numpy"):
        rehearse(cell, {"files": wheel})
    assert contents(Path(numpy.__file__).parent, "version.py") == before != {}


def test_workers_that_copy_a_list_are_counted_together(rehearse):
    cell = """import time
rows = [str(n) for n in range(2_500_000)]
for _ in range(5):
    if os.fork() == 0:
        sum(len(row) for row in rows)
        time.sleep(60)
        os._exit(0)
time.sleep(60)"""
    with pytest.raises(kk.InputError, match=r"passing 0\.7 GB of memory"):
        rehearse(cell, memory=0.7)


def test_a_notebook_is_stopped_at_the_time_limit(rehearse):
    with pytest.raises(kk.InputError, match=r"stopped at the limit of 0\.02 minutes"):
        rehearse("import time; time.sleep(600)", minutes=0.02)


def test_the_library_alone_is_rehearsed_without_data(bundle):
    verdict = kk.rehearse(bundle())
    assert verdict.submission is None and verdict.peak_gb > 0


@pytest.mark.parametrize(
    ("bundled", "options", "message"),
    [
        ({"attach": "you/extras"}, {}, "--input you/extras=DIR"),
        ({"competition": None}, {}, "attaches no data"),
        ({}, {"inputs": {"you/other": "."}}, "Unknown input"),
        ({}, {"python": "no-such-python"}, "is not a Python"),
        ({}, {"layout": "deep"}, "Unknown layout"),
        ({}, {"rows": 0}, "positive"),
    ],
)
def test_a_mistake_is_named(rehearse, bundled, options, message):
    with pytest.raises(kk.InputError, match=message):
        rehearse("submit(ids)", bundled, **options)


@pytest.mark.parametrize(
    ("each", "budget", "own", "minutes", "line", "fails"),
    [
        (12, 85, False, (73, 73), "73.0 minutes, against a limit of 90.", False),
        (24, 85, False, (145, 145), "would keep about 3 of 6 models", False),
        (24, None, False, (145, 145), "with a budget below the limit", True),
        (24, 100, False, (145, 145), "with a budget below the limit", True),
        (96, 85, False, (577, 577), "Not even one model fits", True),
        (12, None, True, (73, 122.2), "may overrun", False),
    ],
)
def test_time_is_projected_to_the_full_test_set(each, budget, own, minutes, line, fails):
    pace = {"seconds": [each] * 6, "kept": list(range(6)), "budget": budget}
    commit, rerun = (
        Outcome(None, 60 + 6 * each * share, 10, 0, [pace], set()) for share in (0.1, 1)
    )
    verdict = Verdict()
    verdict.judge_time(commit, rerun, 140, Limits(90, 8400, 30), own=own)
    assert verdict.projected_minutes == pytest.approx(minutes, abs=0.1)
    assert line in (verdict.problems if fails else verdict.findings)[0]
