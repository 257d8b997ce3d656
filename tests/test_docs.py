"""Follow each page from top to bottom, on tiny data and with shrunken presets."""

import json
import re
import shlex
import shutil
import sys
from pathlib import Path

import doc_pages
import numpy as np
import pandas as pd
import pytest
import torch
import typer
from support import CRNN, EVENTS, SHIPS, SOUNDS, TINY, UNTRAINED, write_noise
from test_push import kaggle  # noqa: F401 (the stand-in, and no other address, for every test here)

import kagglekit as kk
from kagglekit import cli, settings
from kagglekit.clips import saved as clip_models
from kagglekit.recipes import birdclef
from kagglekit.recipes.ship_noise.recipe import KIND as SHIP_NOISE
from kagglekit.recipes.sound_events import saved as event_models

# The benchmarks' commands need data sets and hours.
PAGES = [page for page in doc_pages.PAGES if page != "benchmarks"]
# These are only parsed. test_doc_references.py checks that their targets and extras exist.
NOT_RUN = {
    r"pip install \S+$": "needs an index; test_commands.py installs the wheel",
    r"make test$": "is these tests",
    r"kagglekit export \S+ --to awq$": "needs llm-compressor's environment; see `make test-awq`",
}
# What follows it is run in one process. test_processes.py starts several.
LAUNCHER = r"(torchrun|accelerate launch) .*?-m "
# Parsed by `make test`, and run by `make test-slow`.
SLOW = r"kagglekit (rehearse|study|export \S+ --to int8)"

# What a page takes for granted: each path is a copy of a fixture, or of a path in it.
BIRDS = {"birdclef-2025": "data"}
GIVEN = {
    "README": BIRDS,
    "birdclef": BIRDS | {"runs/small": "run"},
    "birdclef-data": BIRDS | {"birdclef-2024": "last_year"},
    "clips": {"recordings": "ships", "runs/small": "ship_run", "mine": "three_recordings"}
    | {"solution.csv": "ships/solution.csv"},
    "colab-to-kaggle": BIRDS | {"runs/small": "run"},
    "helpers": BIRDS,
    "infrasound": {"events": "events", "new-events": "events/test"},
    "kaggle": BIRDS | {"runs/small": "run", "priors.csv": "priors"},
    "map-llm": {"map": "questions", "solution.csv": "questions/solution.csv"}
    | {"tickets.csv": "tickets"},
    "map-llm-serving": {"map": "questions", "runs/best": "llm_run"},
    "onnx": {"soundscape.ogg": "data/test_soundscapes/soundscape_0.ogg"}
    | {"ship.flac": "ship_recording", "home.flac": "home_recording"},
    "prediction": BIRDS
    | {"runs/small": "run", "runs/best": "run", "solution.csv": "data/solution.csv"},
    "ship-noise": {"recordings": "ships", "new-recordings": "ships/test"},
    "sound-events": {"recordings": "sounds", "new-recordings": "sounds/test"}
    | {"reference.txt": "sounds/solution.txt"},
    "training": BIRDS,
}
DEMO_DATA = {
    "birdclef": "data",
    "map-llm": "questions",
    "ship-noise": "ships",
    "infrasound": "events",
    "sound-events": "sounds",
}
# What a page's Python must have computed, beyond finishing.
RESULTS = {
    "README": lambda names: names["submission"].shape == (8, 7),
    "adding-a-recipe": lambda names: names["scores"]["auc"] > 0.95,
    "birdclef": lambda names: names["submission"].shape == (8, 7),
    "helpers": lambda names: names["images"].shape == (2, 128, 599) and names["weights"].any(),
    "map-llm": lambda names: names["together"]["rows"] == len(names["oof"]) == 600,
    "ship-noise": lambda names: list(names["windows"]["start"]) == [0, 1],
    "sound-events": lambda names: names["scores"]["f1"] > 0.4,
}


@pytest.fixture
def last_year(own_data):
    """It shares half of this year's clips."""
    pd.read_csv(own_data / "train.csv")[::2].to_csv(own_data / "train_metadata.csv", index=False)
    (own_data / "train.csv").unlink()
    return own_data


@pytest.fixture
def priors(run, tmp_path):
    (path := tmp_path / "priors.csv").write_text(f"label,prior\n{run.classes[0]},0.5\n")
    return path


@pytest.fixture
def tickets(tmp_path):
    rows = [(f"{word} {n}", word, "one", n) for n in range(20) for word in ("billing", "repairs")]
    table = pd.DataFrame(rows, columns=["text", "team", "product", "customer"])
    table.to_csv(path := tmp_path / "tickets.csv", index=False)
    return path


@pytest.fixture
def three_recordings(tmp_path):
    for name in ("2024/a.wav", "2024/b.wav", "2025/c.wav"):
        write_noise(tmp_path / "three" / name, 2)
    return tmp_path / "three"


@pytest.fixture
def ship_recording(ships):
    return kk.audio.find(ships / "test")[0]


@pytest.fixture
def home_recording(sounds):
    return kk.audio.find(sounds / "audio/home")[0]


@pytest.fixture
def shrunken(request, monkeypatch):
    """Presets and demos at the tests' size. A page's own settings are first checked as they are."""
    preset = settings.preset

    def small(kind, folder, name, config, changes, fold):
        preset(kind, folder, name, config, changes, fold)
        if (recipe := folder.parent.name) == "map_llm":
            tiny = request.getfixturevalue("tiny") | {"epochs": 1, "max_rows": 64}
        else:
            tiny = {
                "birdclef": TINY | {"epochs": 1},
                "ship_noise": SHIPS,
                "infrasound": EVENTS | {"epochs": 1, "n_fft": 16},
                "sound_events": CRNN | {"train_folds": [0], "inner_folds": 1},
            }[recipe]
        return preset(kind, folder, name, config, tiny | changes | {"epochs": tiny["epochs"]}, fold)

    def demo_on(fixture):
        def make_demo(folder):
            data = request.getfixturevalue(fixture)
            prediction = {"within": "test"} if fixture == "sounds" else {}
            return kk.recipes.Demo(data, next(data.glob("solution.*")), {}, prediction)

        return make_demo

    monkeypatch.setattr(settings, "preset", small)
    for name, fixture in DEMO_DATA.items():
        monkeypatch.setattr(kk.recipes.get(name), "make_demo", demo_on(fixture))


def parse(words):
    """Raises unless the real command line accepts `words`."""
    group = typer.main.get_command(cli.app)
    group.commands[words[1]].make_context(words[1], words[2:])


def lines(page):
    shell = [block for block in doc_pages.blocks(page) if block.language == "sh"]
    return [shlex.join(words) for block in shell for words in doc_pages.commands(block)]


@pytest.fixture
def follow(request, command, index, full_image, tmp_path, monkeypatch):
    """Do what a page says, in a new folder. Returns its Python's names, and each line's output."""
    (folder := tmp_path / "page").mkdir()
    monkeypatch.chdir(folder)
    monkeypatch.syspath_prepend(folder)
    monkeypatch.setattr(kk.recipes, "REGISTRY", dict(kk.recipes.REGISTRY))

    def provide(page):
        for name, source in GIVEN.get(page, {}).items():
            fixture, *inside = source.split("/")
            path = Path(request.getfixturevalue(fixture), *inside)
            (shutil.copytree if path.is_dir() else shutil.copy)(path, name)

    def enter(line, slow):
        words = shlex.split(re.sub(f"^{LAUNCHER}", "", line).replace("YOU", "me"))
        if words[0] == "kagglekit":
            parse(words)
        if any(re.match(each, line) for each in NOT_RUN) or (re.match(SLOW, line) and not slow):
            return None
        assert words[0] == "kagglekit", f"Nothing runs {line!r}. List it in NOT_RUN, with why."
        offline = ["--image", full_image] if words[1] == "bundle" else []
        code, printed, errors = command(*words[1:], *offline)
        assert code == 0, f"{line}\n{errors}"
        return printed

    def call(page, slow=False):
        provide(page)
        # Only now, so that the session's runs have been trained with the real presets.
        request.getfixturevalue("shrunken")
        names, printed, blocks = {}, {}, doc_pages.blocks(page)
        for number, block in enumerate(blocks):
            if block.file:
                later = "".join(each.text for each in blocks[number + 1 :])
                assert Path(block.file).stem in later, f"No later block uses {block.file}."
                Path(block.file).write_text(block.text)
            if block.language == "python":
                exec(compile(block.text, f"{page}, block {number + 1}", "exec"), names)
            elif block.language == "sh":
                for line in map(shlex.join, doc_pages.commands(block)):
                    printed[line] = enter(line, slow)
            else:
                assert block.file, f"Nothing runs this block. Name its language:\n{block.text}"
        return names, printed

    yield call
    for module in folder.glob("*.py"):
        sys.modules.pop(module.stem, None)


def cases():
    # onnx.md has a test of its own.
    for page in (page for page in PAGES if doc_pages.blocks(page) and page != "onnx"):
        yield pytest.param(page, False, id=page)
        if any(re.match(SLOW, line) for line in lines(page)):
            yield pytest.param(page, True, id=f"{page}-whole", marks=pytest.mark.slow)


@pytest.mark.parametrize(("page", "slow"), list(cases()))
def test_a_page_can_be_followed(follow, page, slow):
    names, printed = follow(page, slow)
    if page in RESULTS:
        assert RESULTS[page](names)
    for line in printed:
        if line.startswith(("kagglekit score", "kagglekit demo")):
            assert all(value >= 0 for value in json.loads(printed[line]).values())
    if page == "kaggle":
        label, here = names["priors"]["label"][0], names["submission"]
        assert list(here[label]) == list(kk.predict("runs/small", "birdclef-2025")[label] / 2)
        if slow:
            there = pd.read_csv("bundle/rehearsal/submission.csv")
            pd.testing.assert_frame_equal(there, here, atol=1e-4, check_dtype=False)


def test_onnx_examples_equal_predict(follow, data, ships, sounds):
    # One model each, since an export takes seconds.
    one_scene = SOUNDS | {"by_scene": False, "inner_folds": 1, "fold": 0, "least_steps": 5}
    one_scene["clip_seconds"] = 3
    members = [{"name": "crnn", "backbone": "crnn", "width": 8}, {"name": "gmm", "backbone": "gmm"}]
    kk.train("birdclef", data, out="runs/birds", **UNTRAINED | {"shift_seconds": 1})
    kk.train("ship-noise", ships, out="runs/ships", fold=0, **SHIPS | {"stages": "only"})
    kk.train("sound-events", sounds, out="runs/events", members=members, **one_scene)
    names, _ = follow("onnx")
    options = {"inference": "windows", "backend": "openvino"}
    expected = birdclef.score_test("runs/birds", "soundscape.ogg", **options).probs[0]
    np.testing.assert_allclose(names["row_probabilities"], expected, atol=1e-4)

    model = clip_models.models(SHIP_NOISE, kk.runs.load("runs/ships"))[0]
    logits = model.network()(model.front_end(torch.tensor(names["clips"])))
    np.testing.assert_allclose(names["clip_probabilities"], logits.softmax(1).detach(), atol=1e-3)

    example = [block for block in doc_pages.blocks("onnx") if block.language == "python"][-1]
    for index, model in enumerate(event_models.models(kk.runs.load("runs/events"))):
        exec(example.text.replace("paths[0]", f"paths[{index}]"), names)
        blocks = model.front_end.rows(model.front_end.decibels(Path("home.flac")))
        expected = model.windows.along(model.engine(0, "torch"), np.concatenate(list(blocks)))
        step_count = len(expected) - model.windows.margin // model.windows.step
        assert names["scores"].shape == expected.T.shape
        np.testing.assert_allclose(names["scores"].T[:step_count], expected[:step_count], atol=2e-3)


def test_the_new_recipe_learns_and_keeps_the_rules_of_a_run(follow, command):
    _, printed = follow("adding-a-recipe")
    (scored,) = [json.loads(printed[line]) for line in printed if " score " in line]
    assert scored["auc"] > 0.95 and "<img" in Path("runs/tabular/report.html").read_text()
    code, _, error = command("train", "tabular", "--data", "demo/data", "--out", "runs/tabular")
    assert code == 2 and "penalty was 0.1" in error


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("```sh\ncurl x\n```", "NOT_RUN"),
        ("```\nkagglekit demo\n```", "Name its language"),
        ("```toml a.toml\nepochs = 1\n```", "No later block"),
        ("```sh\nkagglekit report nowhere\n```", "has no run.json"),
        ("```sh\nkagglekit rehearse bundle --offline\n```", "No such option"),
    ],
)
def test_a_block_that_is_wrong_or_not_run_fails(follow, tmp_path, monkeypatch, text, message):
    (tmp_path / "new.md").write_text(text)
    monkeypatch.setitem(doc_pages.PAGES, "new", tmp_path / "new.md")
    with pytest.raises(Exception, match=message):
        follow("new")


@pytest.mark.parametrize("pattern", [*NOT_RUN, LAUNCHER])
def test_no_exception_is_left_over(pattern):
    assert any(re.match(pattern, line) for page in PAGES for line in lines(page))
