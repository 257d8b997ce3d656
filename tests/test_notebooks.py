import ast
import shutil
from importlib import metadata

import jupytext
import nbformat
import pandas as pd
import pytest
from nbclient import NotebookClient
from packaging.utils import canonicalize_name
from support import CRNN, EVENTS, NOTEBOOKS, ROOT, SHIPS, TINY, contents

import kagglekit as kk
from kagglekit.kaggle import environment, library, notebook

TEXTS = [path for path in NOTEBOOKS if path.suffix == ".py"]
every_notebook = pytest.mark.parametrize("path", TEXTS, ids=lambda path: path.stem)


def essence(cells):
    return [(cell.cell_type, cell.source, cell.metadata.get("tags")) for cell in cells.cells]


def test_every_recipe_has_a_training_notebook_and_every_notebook_a_twin():
    assert {f"{name}-train" for name in kk.recipes.REGISTRY} <= {path.stem for path in TEXTS}
    assert len(NOTEBOOKS) == 2 * len(TEXTS)


@every_notebook
def test_a_pair_agrees_and_round_trips(path):
    cells, twin = jupytext.read(path), nbformat.read(path.with_suffix(".ipynb"), 4)
    assert essence(cells) == essence(twin)
    assert jupytext.writes(twin, "py:percent") == path.read_text()
    assert not any(cell.get("outputs") or cell.get("execution_count") for cell in twin.cells)


@every_notebook
def test_a_notebook_is_thin(path):
    cells = jupytext.read(path).cells
    code = "\n".join(cell.source for cell in cells if cell.cell_type == "code")
    assert len([line for line in code.splitlines() if line.strip()]) <= 60
    definitions = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Lambda)
    assert not any(isinstance(node, definitions) for node in ast.walk(ast.parse(code)))
    assert cells[0].metadata.tags == ["settings"]


def execute(name, folder, kernel="python3", **settings):
    """Run it in a real kernel, with `folder` standing in for /. Returns how many pictures show."""
    cells = nbformat.read(ROOT / f"notebooks/{name}.ipynb", 4)
    assert notebook.change_settings(cells, settings) == settings.keys()
    for cell in cells.cells:
        for root in ('"/kaggle/', '"/content/'):
            cell.source = cell.source.replace(root, f'"{folder}{root[1:]}')
    NotebookClient(cells, kernel_name=kernel, resources={"metadata": {"path": folder}}).execute()
    shown = [output.get("data", {}) for cell in cells.cells for output in cell.get("outputs", [])]
    return sum(("image/png" in each) + str(each.get("text/html")).count("<img") for each in shown)


def test_the_training_notebook_is_kk_train(run, data, tmp_path):
    settings = TINY | {"fold": [0, 1]}
    assert execute("birdclef-train", tmp_path, DATA=str(data), SETTINGS=settings) == 6
    student = tmp_path / "runs/birdclef/student/models"
    assert contents(student, "weights.*") == contents(run.path / "models", "weights.*")


def test_the_submission_notebook_is_kk_predict(run, data, tmp_path):
    settings = {"smoothing": [0.2, 0.4, 0.2], "mean_weight": 0.3, "blend": "logit"}
    given = {"DATA": str(data), "RUNS": [str(run.path)], "SETTINGS": settings}
    assert execute("birdclef-submit", tmp_path, **given) == 1
    kk.predict(run, data, out=tmp_path / "expected.csv", **settings)
    assert (tmp_path / "submission.csv").read_text() == (tmp_path / "expected.csv").read_text()


@pytest.mark.parametrize(
    ("variable", "wheel", "inputs", "outputs"),
    [
        (
            "KAGGLE_KERNEL_RUN_TYPE",
            "kaggle/input/datasets/me/kagglekit-library",
            "kaggle/input/competitions",
            "kaggle/working",
        ),
        ("COLAB_RELEASE_TAG", *["content/drive/MyDrive/kagglekit"] * 3),
    ],
    ids=["kaggle", "colab"],
)
def test_the_training_notebook_installs_kagglekit_and_finds_its_way(
    data, tmp_path, monkeypatch, variable, wheel, inputs, outputs
):
    (tmp_path / wheel).mkdir(parents=True)
    library.pack(tmp_path / wheel, {})
    shutil.copytree(data, tmp_path / inputs / "birds")
    others = {canonicalize_name(each.name) for each in metadata.distributions()} - {"kagglekit"}
    bare = environment.prepare(None, others, {"any": []}, tmp_path / "image")
    bare.create(tmp_path / "env", tmp_path / "env")
    (colab := next(tmp_path.glob("env/lib/*/site-packages")) / "google/colab").mkdir(parents=True)
    (colab / "drive.py").write_text("def mount(path): open('mounted', 'w')")
    variables = {variable: "Interactive", "KAGGLEKIT_ROOT": tmp_path, "PIP_NO_INDEX": 1}
    variables |= {"JUPYTER_PATH": tmp_path / "env/share/jupyter", "PIP_NO_DEPS": 1}
    for name, value in variables.items():
        monkeypatch.setenv(name, str(value))
    monkeypatch.delenv("PYTHONPATH", raising=False)
    execute("birdclef-train", tmp_path, "rehearsal", DATA="birds", SETTINGS=TINY | {"epochs": 1})
    assert kk.runs.load(tmp_path / outputs / "runs/birdclef/student").finished
    assert bare.installed_in(tmp_path / "env") == {"kagglekit"}
    assert (tmp_path / "mounted").exists() == (variable == "COLAB_RELEASE_TAG")


@pytest.mark.slow
@every_notebook
def test_a_notebook_runs_unchanged_on_the_demo(path, tmp_path):
    assert execute(path.stem, tmp_path) >= 1
    for written in tmp_path.glob("submission.csv"):
        assert len(pd.read_csv(written)) > 3


def test_the_map_notebooks_are_kk_train_and_kk_predict(llm_run, questions, tmp_path):
    assert execute("map-llm-train", tmp_path, DATA=str(questions), SETTINGS=llm_run.settings) == 6
    trained = tmp_path / "runs/map-llm/run"
    assert contents(trained, "*.safetensors") == contents(llm_run.path, "*.safetensors")
    assert execute("map-llm-submit", tmp_path, DATA=str(questions), RUNS=[str(trained)]) == 1
    kk.predict(llm_run, questions, out=tmp_path / "expected.csv")
    assert (tmp_path / "submission.csv").read_text() == (tmp_path / "expected.csv").read_text()


def test_the_ship_notebook_is_kk_train(ship_run, ships, tmp_path):
    given = {"DATA": str(ships), "PRESET": "published", "SETTINGS": SHIPS | {"test_snr_db": 0}}
    assert execute("ship-noise-train", tmp_path, **given) == 5
    trained = tmp_path / "runs/ship-noise/classifier/models"
    assert contents(trained, "weights.*") == contents(ship_run.path / "models", "weights.*")


def test_the_infrasound_notebook_is_kk_train(event_run, events, tmp_path):
    assert execute("infrasound-train", tmp_path, DATA=str(events), SETTINGS=EVENTS) == 5
    trained = tmp_path / "runs/infrasound/classifier/models"
    assert contents(trained, "weights.*") == contents(event_run.path / "models", "weights.*")


def test_the_sound_events_notebook_is_kk_train(sound_run, sounds, tmp_path):
    assert execute("sound-events-train", tmp_path, DATA=str(sounds), SETTINGS=CRNN) == 7
    trained = tmp_path / "runs/sound-events/detector/models"
    assert contents(trained, "weights.*") == contents(sound_run.path / "models", "weights.*")
