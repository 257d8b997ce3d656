import logging
import os
import shutil
import sys
from pathlib import Path

import pytest
from support import ABSENT_FROM_IMAGE, CRNN, EVENTS, SHIPS, TINY, write_notebook

import kagglekit as kk
from kagglekit import cli
from kagglekit.kaggle import library
from kagglekit.recipes.birdclef import demo
from kagglekit.recipes.infrasound import demo as event_demo
from kagglekit.recipes.map_llm import bases
from kagglekit.recipes.map_llm import demo as map_demo
from kagglekit.recipes.ship_noise import demo as ship_demo
from kagglekit.recipes.sound_events import demo as sound_demo


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        # The tests may themselves be run on Kaggle or Colab.
        for name in [name for name in os.environ if name.startswith(("KAGGLE_", "COLAB_"))]:
            patch.delenv(name)
        patch.setenv("KAGGLEKIT_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def real_data():
    if not (folder := os.environ.get("KAGGLEKIT_TEST_DATA")):
        pytest.skip("KAGGLEKIT_TEST_DATA is not set")
    return Path(folder)


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    """A tiny competition folder. Tests that change it use `own_data`."""
    folder = tmp_path_factory.mktemp("data")
    demo.generate(folder, clips=4, unlabelled=3, test=2, rows=4)
    return folder


@pytest.fixture
def own_data(data, tmp_path):
    return shutil.copytree(data, tmp_path / "data")


@pytest.fixture(scope="session")
def run(data, tmp_path_factory):
    """A finished teacher and student on both folds. Tests that change it use `own_run`."""
    return kk.train("birdclef", data, out=tmp_path_factory.mktemp("run"), fold=[0, 1], **TINY)


@pytest.fixture
def own_run(run, tmp_path):
    return shutil.copytree(run.path, tmp_path / "run")


@pytest.fixture
def command(monkeypatch, capsys):
    def call(*arguments):
        monkeypatch.setattr(logging.getLogger("kagglekit"), "handlers", [])
        monkeypatch.setattr(sys, "argv", ["kagglekit", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            cli.main()
        return stop.value.code, *capsys.readouterr()

    return call


@pytest.fixture(scope="session")
def full_image(tmp_path_factory):
    """An image that has all of kagglekit's dependencies, so that bundling downloads nothing."""
    path = tmp_path_factory.mktemp("image") / "freeze.txt"
    path.write_text(library.default_image().read_text() + "\n".join(ABSENT_FROM_IMAGE))
    return path


class Index:
    """A package index in a folder."""

    def __init__(self, folder):
        self.folder = folder

    def add(self, name, version="1.0", *lines, tag="py3-none-any", code=""):
        """A wheel with `lines` in its metadata, and a module that knows its version."""
        (folder := self.folder / name).mkdir(parents=True, exist_ok=True)
        module = name.replace("-", "_")
        header = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}", *lines, ""]
        files = {
            f"{module}.py": f"__version__ = {version!r}\n{code}".encode(),
            f"{module}-{version}.dist-info/METADATA": "\n".join(header).encode(),
        }
        wheel = library.write_wheel(self.folder, name, version, files)
        return self.list(wheel.rename(folder / wheel.name.replace("py3-none-any", tag)))

    def list(self, path):
        names = [each.name for each in path.parent.iterdir() if each.suffix != ".html"]
        links = "".join(f'<a href="{name.replace("+", "%2B")}">{name}</a>' for name in names)
        (path.parent / "index.html").write_text(links)
        return path


@pytest.fixture
def index(tmp_path, monkeypatch):
    (folder := tmp_path / "index").mkdir()
    monkeypatch.setenv("UV_DEFAULT_INDEX", folder.as_uri())
    monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path / "uv"))
    return Index(folder)


@pytest.fixture
def bundle(index, full_image, tmp_path):
    """`kk.bundle`, with no network. Give `cells` for a notebook of your own."""

    def call(*runs, cells=(), **options):
        usual = {"owner": "me", "out": tmp_path / "bundle", "image": full_image}
        if cells:
            path = write_notebook(tmp_path / "mine.ipynb", *cells)
            usual |= {"notebook": path, "competition": "a-contest"}
        return kk.bundle(runs, **usual | options)

    return call


@pytest.fixture(scope="session")
def questions(tmp_path_factory):
    """A small folder in MAP's layout, with its solution. Tests that change it copy it."""
    folder = tmp_path_factory.mktemp("questions")
    map_demo.generate(folder, train=600, test=60).to_csv(folder / "solution.csv", index=False)
    return folder


@pytest.fixture(scope="session")
def tiny(questions, tmp_path_factory):
    """Settings for a two-layer Qwen2 with random weights and a head that is not tied."""
    folder = tmp_path_factory.mktemp("described")
    map_demo.describe_tiny_model(folder, (questions / "train.csv").read_text().splitlines())
    weights = bases.weights(str(folder), None, pretrained=False)
    return {"backbone": str(weights), "folds": 2, "learning_rate": 1e-3, "precision": "fp32"}


@pytest.fixture(scope="session")
def llm_run(questions, tiny, tmp_path_factory):
    """TF-IDF and the tiny model, each on both folds."""
    members = [
        {"name": "tiny", "backbone": tiny["backbone"]},
        {"name": "tfidf", "backbone": "tfidf"},
    ]
    out, settings = tmp_path_factory.mktemp("llm"), tiny | {"members": members, "epochs": 8}
    return kk.train("map-llm", questions, out=out, fold=[0, 1], **settings)


@pytest.fixture(scope="session")
def sft_run(questions, tiny, tmp_path_factory):
    """The published method on the tiny model."""
    out, settings = tmp_path_factory.mktemp("sft"), tiny | {"epochs": 1, "checkpointing": False}
    return kk.train("map-llm", questions, out=out, preset="published", fold=0, **settings)


@pytest.fixture(scope="session")
def ships(tmp_path_factory):
    """For each of five classes, four labelled vessels, one unlabelled and one for the test."""
    folder = tmp_path_factory.mktemp("ships")
    ship_demo.generate(folder, vessels=4, unlabelled=1, test=1, seconds=2)
    return folder


@pytest.fixture(scope="session")
def ship_run(ships, tmp_path_factory):
    """The published stages, with a small encoder, on both folds."""
    out = tmp_path_factory.mktemp("ship-run")
    return kk.train("ship-noise", ships, out=out, preset="published", test_snr_db=0, **SHIPS)


@pytest.fixture(scope="session")
def events(tmp_path_factory):
    folder = tmp_path_factory.mktemp("events")
    event_demo.generate(folder, events=24, test=4, sensors=2)
    return folder


@pytest.fixture(scope="session")
def event_run(events, tmp_path_factory):
    return kk.train("infrasound", events, out=tmp_path_factory.mktemp("event-run"), **EVENTS)


@pytest.fixture(scope="session")
def sounds(tmp_path_factory):
    """Two scenes with four annotated recordings each, and one each in test/."""
    folder = tmp_path_factory.mktemp("sounds")
    sound_demo.generate(folder, train=4, test=1, seconds=18)
    return folder


@pytest.fixture(scope="session")
def sound_run(sounds, tmp_path_factory):
    return kk.train("sound-events", sounds, out=tmp_path_factory.mktemp("sound-run"), **CRNN)
