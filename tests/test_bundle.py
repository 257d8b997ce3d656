import json
import os
import re
import sys
import zipfile

import jupytext
import nbformat
import pytest
from support import contents, write_notebook

import kagglekit as kk
from kagglekit.kaggle import bundled, library, manifest, notebook, own_files


def sources(made):
    return [cell.source for cell in nbformat.read(made.notebook, 4).cells]


def test_a_bundle_is_private_offline_and_within_kaggles_rules(bundle, run):
    made = bundle(run, run, budget=40, blend="logit")
    slugs = ["kagglekit-library", "kagglekit-birdclef-wheels", "kagglekit-birdclef-models"]
    assert made.kernel == {
        "id": "me/kagglekit-birdclef",
        "title": "kagglekit-birdclef",
        "code_file": "kagglekit-birdclef.ipynb",
        "language": "python",
        "kernel_type": "notebook",
        "is_private": True,
        "enable_internet": False,
        "enable_gpu": False,
        "dataset_sources": [f"me/{slug}" for slug in slugs],
        "competition_sources": ["birdclef-2025"],
        "model_sources": [],
    }
    for role, slug in zip(made.datasets, slugs, strict=True):
        metadata = json.loads((made.path / role / manifest.METADATA).read_text())
        assert (metadata["id"], metadata["title"]) == (f"me/{slug}", slug)
        assert 20 <= len(metadata["subtitle"]) <= 80 and len(metadata["licenses"]) == 1
    first, settings = sources(made)[:2]
    exec(settings, values := {})
    assert [values[key] for key in ("DATA", "BUDGET")] == ["birdclef-2025", 40]
    assert values["SETTINGS"] == {"blend": "logit"} and len(first.splitlines()) <= 45
    assert len(set(manifest.read(made.path / "models")["runs"])) == 2


def test_only_what_prediction_needs_gets_in(bundle, own_run, data, tmp_path):
    (own_run / "kaggle.json").write_text('{"key": "secret"}')
    before, made = contents(own_run), bundle(own_run)
    names = {re.sub(r"-\w{24}", "", p.name) for p in made.path.glob("models/runs/**/*.*")}
    assert names == {
        *("run.json", "metrics.json", "blend.json", "model.json", "one_pass.xml", "one_pass.bin"),
        *("weights.safetensors", "example.safetensors"),
    }
    wheel = zipfile.ZipFile(next(made.path.glob("library/*.whl")))
    everything = b"".join([*contents(made.path).values(), *map(wheel.read, wheel.namelist())])
    for private in (tmp_path.parent, library.PACKAGE, sys.prefix + "/lib", "XC0.ogg", "H00_2025"):
        assert str(private).encode() not in everything
    assert contents(own_run) == before


def test_bundling_again_gives_the_same_bytes_and_loses_nothing(bundle, run):
    made = bundle(run)
    first = contents(made.path)
    (made.path / "notes.txt").write_text("mine")
    assert contents(bundle(run).path) == first | {"notes.txt": b"mine"}
    for path in (made.notebook, made.path / "models/extra.pt"):
        path.write_text("edited")
        with pytest.raises(kk.InputError, match=f"{path.name}.* would be lost"):
            bundle(run)
        path.unlink()
    assert list(bundle().datasets) == ["library", "wheels"] and not (made.path / "models").exists()
    assert not list(made.path.parent.glob(".partial*"))


def test_a_recipe_with_no_submission_notebook_gets_a_plain_one(
    bundle, run, data, tmp_path, monkeypatch
):
    datasets = library.data("datasets")
    monkeypatch.setattr(library, "data", lambda name: datasets if name == "datasets" else tmp_path)
    made = bundle(run, mean_weight=0.5)
    monkeypatch.setenv("KAGGLEKIT_MODELS", str(made.path / "models"))
    monkeypatch.chdir(tmp_path)
    (tmp_path / "birdclef-2025").symlink_to(data)
    exec("\n".join(sources(made)[1:]), {})
    kk.predict(run, data, out="expected.csv", mean_weight=0.5)
    assert (tmp_path / "submission.csv").read_text() == (tmp_path / "expected.csv").read_text()


@pytest.mark.parametrize(
    ("slug", "expected"),
    [("birdclef-2024", (120, "birdclef")), ("titanic", (None, None)), (None, (None, None))],
)
def test_an_own_notebook_gets_what_is_known_of_its_competition(bundle, slug, expected):
    attach = ["you/weights", "you/qwen/transformers/32b/1"]
    made = bundle(cells=["1"], competition=slug, gpu=True, attach=attach)
    assert (made.record["minutes"], made.record["recipe"]) == expected
    assert made.kernel["dataset_sources"][-1:] + made.kernel["model_sources"] == attach
    assert (made.kernel["enable_gpu"], made.kernel["machine_shape"]) == (True, "NvidiaTeslaT4")


def test_outputs_and_metadata_are_dropped_and_text_stays_text(bundle, run, tmp_path):
    cells = notebook.from_cells('é = "é"; SETTINGS = {\n}  # kept\nDATA = "/data/mine"', "!ls")
    cells.cells[0].metadata = {"tags": ["settings"], "colab": {"user": "private"}}
    cells.cells[1].outputs = [nbformat.v4.new_output("stream", text="private")]
    cells.metadata.kernelspec = {"name": "private", "display_name": "private"}
    nbformat.write(cells, path := tmp_path / "My Notebook (2).ipynb")
    made = bundle(run, notebook=path, blend="logit")
    assert "private" not in made.notebook.read_text()
    assert made.kernel["id"] == "me/kagglekit-my-notebook-2"
    assert sources(made)[1:] == [
        "é = \"é\"; SETTINGS = {'blend': 'logit'}  # kept\nDATA = 'birdclef-2025'",
        "!ls",
    ]
    hostile = "'\"\n); import os #"
    exec(notebook.assign("A = 1", {"A": hostile})[0], values := {})
    assert values["A"] == hostile
    again = bundle(notebook=made.notebook, out=tmp_path / "again")
    assert len(sources(again)) == 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"owner": "me/you"}, "user name"),
        ({"owner": "me'\n"}, "user name"),
        ({"name": "../up"}, "small letters"),
        ({"name": "x" * 44}, "5 to 43"),
        ({"competition": "https://www.kaggle.com/c/x"}, "slug"),
        ({"attach": "weights"}, "OWNER/DATASET"),
        ({"python": "python3"}, "such as 3.13"),
        ({"cells": ["1"], "budget": 5}, "would do nothing"),
        ({"notebook": "absent.ipynb"}, "Cannot read"),
        ({"notebook": "README.md"}, "not a notebook"),
        ({"files": "absent.pt"}, "Cannot read"),
    ],
)
def test_a_mistake_writes_nothing(bundle, tmp_path, options, message):
    with pytest.raises(kk.InputError, match=message):
        bundle(**options)
    assert not (tmp_path / "bundle").exists()


@pytest.mark.parametrize(
    "line",
    [
        f"os.environ['KAGGLE_KEY'] = '{'0a' * 16}'",
        f"login('hf_{'x' * 34}')",
        f"token = 'KGAT_{'0a' * 16}'",
        f"!git clone https://me:{'p' * 12}@example.invalid/x",
        "torch.load('/home/ada/weights.pt')",
    ],
)
def test_no_credential_or_home_folder_gets_in(bundle, tmp_path, monkeypatch, line):
    monkeypatch.setattr(own_files.Path, "home", lambda: own_files.Path("/home/ada"))
    with pytest.raises(kk.InputError, match=r"mine\.ipynb, cell 2, line 2") as error:
        bundle(cells=["import os", f"\n{line}"])
    assert line[-12:] not in str(error.value)
    (tmp_path / "config.yaml").write_text(line)
    with pytest.raises(kk.InputError, match=r"config\.yaml, line 1"):
        bundle(files=tmp_path / "config.yaml")


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("kaggle.json", "credential"),
        ("train.csv", "training data"),
        ("run/run.json", "training data"),
        ("weights.tar.gz", "would unpack"),
        ("a&b.txt", "Rename"),
        ("a+.txt", "would both ship"),
    ],
)
def test_a_folder_is_refused_for_what_it_holds(bundle, tmp_path, name, message):
    for each in ("a.txt", ".env", ".git/config", "__pycache__/a.pyc"):
        (tmp_path / "src" / each).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "src" / each).touch()
    made = bundle(files=tmp_path / "src")
    assert list(manifest.read(made.path / "models")["files"]) == ["files/src/a.txt"]
    (tmp_path / "src" / name).parent.mkdir(exist_ok=True)
    (tmp_path / "src" / name).touch()
    with pytest.raises(kk.InputError, match=message):
        bundle(files=tmp_path / "src")


def test_own_code_ships_with_what_it_imports(tmp_path, monkeypatch):
    code = {
        "nets/__init__.py": "from . import common",
        "nets/common.py": "import torch, kagglekit.audio, helper",
        "nets/cnn/model.py": "from ..blocks import Block\ndef f():\n    import spaces.late",
        "nets/blocks.py": "",
        "helper.py": "import helper",
        "spaces/late.py": "",
    }
    for name, text in (code | {"nets/unused.py": "", "train.py": ""}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    (tmp_path / "nets/__init__.py").write_text("def f():\n    from . import common")
    monkeypatch.chdir(tmp_path)
    found = own_files.gather(["nets.cnn.model:Net", "torch.nn:Identity"], [], tmp_path / "out")
    assert found.keys() == code.keys()


def test_a_line_that_jupytext_loses_is_refused(bundle, tmp_path):
    kept = "if True:\n    !ls\n    %time 1\n    # !not this\n!ls"
    jupytext.write(notebook.from_cells(kept), path := tmp_path / "mine.py", fmt="py:percent")
    assert sources(bundle(notebook=path))[1] == kept
    jupytext.write(notebook.from_cells("if True:\n    found = !ls\n    1"), path, fmt="py:percent")
    with pytest.raises(kk.InputError, match="jupytext leaves '# found = !ls'"):
        bundle(notebook=path)


def test_a_pair_that_has_drifted_is_refused(bundle, tmp_path):
    cells = notebook.from_cells("old = 1")
    cells.metadata.jupytext = {"formats": "ipynb,py:percent"}
    jupytext.write(cells, path := tmp_path / "mine.py", fmt="py:percent")
    write_notebook(tmp_path / "mine.ipynb", "new = 1")
    with pytest.raises(kk.InputError, match="jupytext --sync"):
        bundle(notebook=path)


@pytest.mark.parametrize(
    ("path", "text", "message"),
    [
        ("library/manifest.json", "{}", "not the one that this notebook expects"),
        ("models/files/a.txt", "other", r"a\.txt is missing or has changed"),
        ("models/kaggle.json", "", "would be uploaded but was not bundled"),
        ("notebook/kernel-metadata.json", "{}", "enable_internet"),
    ],
)
def test_a_changed_bundle_is_neither_rehearsed_nor_pushed(bundle, tmp_path, path, text, message):
    (tmp_path / "a.txt").touch()
    made = bundle(files=tmp_path / "a.txt")
    (made.path / path).write_text(text)
    with pytest.raises(kk.InputError, match=message):
        bundled.load(made)


@pytest.mark.parametrize(
    ("path", "text", "message"),
    [
        ("manifest.json", None, "me/kagglekit-starter-models is not attached"),
        ("manifest.json", '{"files": {}}', "me/kagglekit-starter-models is stale"),
        ("files/a.txt", "other", "me/kagglekit-starter-models is damaged at files/a.txt"),
        ("files/a.txt", None, "me/kagglekit-starter-models is damaged at files/a.txt"),
    ],
)
@pytest.mark.parametrize("layout", ["", "datasets/me"])
def test_the_first_cell_refuses_a_dataset_by_name(
    bundle, tmp_path, monkeypatch, layout, path, text, message
):
    (tmp_path / "a.txt").touch()
    made, inputs = bundle(files=tmp_path / "a.txt"), tmp_path / "input"
    cell = sources(made)[0].replace("/kaggle/input", str(inputs))
    (inputs / layout).mkdir(parents=True)
    for role, (name, _) in made.datasets.items():
        folder = (made.path / role).rename(inputs / layout / name.removeprefix("me/"))
    (folder / path).unlink()
    if text:
        (folder / path).write_text(text)
    monkeypatch.setattr(os, "environ", dict(os.environ))
    monkeypatch.setattr("subprocess.run", None)
    with pytest.raises(RuntimeError, match=message):
        exec(cell, {})
