"""What only a GPU can show. Where there is one, the other tests also train and predict on it."""

import os
import subprocess
import sys

import pandas as pd
import pytest
import torch
from support import CRNN, EVENTS, SHIPS, TINY

import kagglekit as kk
from kagglekit import files

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
RECIPES = {
    "birdclef": ("data", TINY),
    "ship-noise": ("ships", SHIPS | {"preset": "published"}),
    "infrasound": ("events", EVENTS),
    "sound-events": ("sounds", CRNN),
}


@pytest.mark.parametrize("name", ["Mel", "LogMel", "MFCC", "CQT", "Welch"])
@pytest.mark.parametrize("shape", [(3, 32000), (32000 * 40,)])
def test_a_feature_is_as_on_the_cpu(name, shape):
    feature, wave = getattr(kk.features, name)(), torch.randn(shape)
    expected = feature(wave)
    with torch.autocast("cuda"):
        found = feature(wave.cuda())
    assert found.is_cuda and found.dtype == torch.float32
    assert (found.cpu() - expected).norm() < 1e-4 * expected.norm()


@pytest.mark.parametrize("precision", ["fp16", "bf16"])
@pytest.mark.parametrize("recipe", RECIPES)
def test_a_gpus_run_predicts_alike_without_one(request, tmp_path, recipe, precision):
    """fp16 is what Kaggle's T4 trains in, and BirdCLEF's submissions get no GPU."""
    fixture, settings = RECIPES[recipe]
    data = request.getfixturevalue(fixture)
    run = kk.train(recipe, data, out=tmp_path / "run", precision=precision, **settings)
    kk.predict(run, data, out=tmp_path / "gpu.csv")
    predict = ["predict", run.path, "--data", data, "--out", tmp_path / "cpu.csv"]
    hidden = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    subprocess.run([sys.executable, "-m", "kagglekit", *predict], env=hidden, check=True)
    on_gpu, on_cpu = (pd.read_csv(tmp_path / name) for name in ("gpu.csv", "cpu.csv"))
    if recipe == "sound-events":  # Rounding may move a frame across a threshold.
        on_gpu, on_cpu = ((found["offset"] - found["onset"]).sum() for found in (on_gpu, on_cpu))
        assert on_gpu > 0 and on_cpu == pytest.approx(on_gpu, rel=0.05)
    else:
        pd.testing.assert_frame_equal(on_gpu, on_cpu, atol=5e-3)


@pytest.mark.parametrize("preset", ["small", "published"])
@pytest.mark.parametrize("quantize", ["none", "nf4"])
def test_a_language_model_trains_in_fp16(questions, tiny, tmp_path, preset, quantize):
    settings = tiny | {"precision": "fp16", "quantize": quantize, "epochs": 3, "fold": 0}
    run = kk.train("map-llm", questions, out=tmp_path / "run", preset=preset, **settings)
    (record,) = map(files.read_json, run.path.glob("models/*/*/model.json"))
    assert record["history"][-1]["loss"] < record["history"][0]["loss"]
    assert len(kk.predict(run, questions)) == 60
