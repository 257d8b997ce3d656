"""Conversion to OpenVINO and ONNX."""

import json
import shutil
import subprocess
import sys
import threading

import numpy as np
import onnx
import pandas as pd
import pytest
import torch
from support import ROOT, UNTRAINED, write_noise
from torch import nn

import kagglekit as kk
from kagglekit import telemetry
from kagglekit.inference import backends, export, one_pass, stored
from kagglekit.recipes.birdclef import saved

STORED_RUNS = ROOT / "tests/stored_runs/format-1"
FEATURES = {
    "Mel": {"n_fft": 256, "n_mels": 16},
    "LogMel": {"n_fft": 384, "n_mels": 16, "pad_mode": "reflect"},
    "MFCC": {"n_fft": 256, "n_mels": 24, "deltas": 2},
    "Welch": {},
    "CQT": {"f_min": 500, "n_bins": 24},
}


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, inputs):
        return self.function(inputs)


def run_in_onnx(module, example, inputs):
    return export.run_onnx(export.convert_to_onnx(module, example, "x", "y", {}), inputs)


def copy_stored_run(recipe, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(STORED_RUNS / recipe, tmp_path / "copy"))
    return kk.runs.load("run")


@pytest.mark.parametrize("name", FEATURES)
def test_feature_exports_with_dynamic_batch(name):
    feature = getattr(kk.features, name)(**FEATURES[name])
    dynamic_shapes = ({0: torch.export.Dim("batch")},)
    program = torch.export.export(feature, (torch.randn(2, 8000),), dynamic_shapes=dynamic_shapes)
    for batch_size in (1, 5):
        waveforms = torch.randn(batch_size, 8000)
        actual = program.module()(waveforms)
        torch.testing.assert_close(actual, feature(waveforms), rtol=1e-4, atol=1e-3)


def test_onnx_log_mel_is_accurate_beside_a_loud_tone():
    log_mel = kk.features.LogMel(n_fft=1536)
    waveforms = torch.sin(0.3 * torch.arange(8000)) + 1e-3 * torch.randn(3, 8000)
    actual = run_in_onnx(log_mel, waveforms[:2], waveforms)
    np.testing.assert_allclose(actual, log_mel(waveforms), atol=0.02)


def test_onnx_keeps_a_small_epsilon():
    logarithm = Function(lambda x: (x + 1e-9).log10())
    assert run_in_onnx(logarithm, torch.ones(2, 1), torch.zeros(1, 1)) == pytest.approx(-9)


def test_openvino_converts_an_autocast_block():
    class Network(nn.Sequential):
        def forward(self, images):
            hidden = self[1](self[0](images))
            with torch.autocast("cpu", enabled=False):
                return self[2](hidden)

    network = Network(nn.Conv2d(3, 4, 1), nn.Conv2d(4, 4, 1), nn.Conv2d(4, 4, 1))
    images = torch.randn(1, 3, 5, 5)
    engine = backends.compile_openvino(export.convert_to_openvino(network, images))
    np.testing.assert_allclose(engine(images), network(images).detach(), atol=1e-5)


def test_data_dependent_branch_raises():
    network = Function(lambda x: x if x.sum() > 0 else -x)
    with pytest.raises(kk.InputError, match="--backend torch"):
        export.convert_to_openvino(network, torch.ones(1, 1))


def test_resize_width_equals_interpolate():
    for width in range(1, 1000):
        for ratio in (2, 4, 8, 16):
            source = torch.arange(-(-width // ratio)).float().view(1, 1, 1, -1)
            actual = one_pass._resize_width(source, torch.empty(1, 1, 1, width))
            assert torch.equal(actual, nn.functional.interpolate(source, size=(1, width)))


@pytest.mark.parametrize(
    ("backbone", "is_dynamic"), [("test_efficientnet", True), ("own_parts:Reshaping", False)]
)
def test_one_pass_predicts_any_length(data, tmp_path, backbone, is_dynamic):
    run = kk.train("birdclef", data, out=tmp_path / "run", **UNTRAINED | {"backbone": backbone})
    for seconds in (3, 17, 60, 130):
        write_noise(tmp_path / f"input/{seconds}.wav", seconds)
    actual = kk.predict(run, tmp_path / "input", backend="openvino")
    expected = kk.predict(run, tmp_path / "input", backend="torch")
    pd.testing.assert_frame_equal(
        actual, expected, atol=5e-3 if torch.cuda.is_available() else 1e-4
    )
    (model,) = saved.models(run)
    assert model.view().stride
    assert backends.read_openvino(model.converted(model.view())).is_dynamic() == is_dynamic


@pytest.mark.parametrize("recipe", ["birdclef", "ship-noise", "infrasound", "sound-events"])
def test_stored_run_exports_to_onnx(recipe, tmp_path, monkeypatch):
    run = copy_stored_run(recipe, tmp_path, monkeypatch)
    paths = kk.export(run, "onnx")
    assert {path.parents[1] for path in paths} == set(run.path.glob("models/*/*"))
    for path in paths:
        onnx.checker.check_model(model := onnx.load(path))
        metadata = {entry.key: json.loads(entry.value) for entry in model.metadata_props}
        batch, classes, *_ = model.graph.output[0].type.tensor_type.shape.dim
        assert batch.dim_param and classes.dim_value == len(metadata["classes"])
        assert str(ROOT).encode() not in path.read_bytes()


def test_wrong_onnx_output_writes_no_file(tmp_path, monkeypatch):
    run = copy_stored_run("infrasound", tmp_path, monkeypatch)
    monkeypatch.setattr(stored, "run_onnx", lambda *args: export.run_onnx(*args) + 0.01)
    with pytest.raises(kk.InputError, match="stored example on onnx"):
        kk.export(run, "onnx")
    assert not list(run.path.rglob("*.onnx"))


@pytest.mark.parametrize(("backend", "tolerance"), [("openvino", 1e-3), ("int8", 0.01)])
def test_first_release_export_is_used(backend, tolerance, tmp_path, monkeypatch):
    run = copy_stored_run("birdclef", tmp_path, monkeypatch)
    shutil.copytree("exports", run.model_folder("model", 0), dirs_exist_ok=True)
    version = "2026.5.1-23908-ab249a03430-releases/2026/5.1"
    monkeypatch.setattr(telemetry.import_openvino(), "__version__", version)
    monkeypatch.setattr(torch.export, "export", None)
    monkeypatch.setenv("KAGGLEKIT_CACHE", str(tmp_path / "empty"))
    actual = kk.predict(run, "input", backend=backend)
    pd.testing.assert_frame_equal(
        actual, pd.read_csv("expected.csv"), atol=tolerance, check_dtype=False
    )


def test_conversions_finish_before_threads_start():
    events = []

    def record(action):
        return lambda key: events.append((action, threading.current_thread())) or key

    engines = backends.load_engines(
        "abc", "openvino", convert=record("convert"), load=record("load")
    )
    assert engines == {key: key for key in "abc"}
    assert events[:3] == [("convert", threading.current_thread())] * 3


def test_concurrent_imports_disable_telemetry():
    code = """
import os, sys
from concurrent.futures import ThreadPoolExecutor
from kagglekit import telemetry

os.environ.pop("ORT_DISABLE_TELEMETRY", None)
modules = set(ThreadPoolExecutor(8).map(lambda _: telemetry.import_openvino(), range(8)))
telemetry.import_onnxruntime()
print(len(modules), "openvino_telemetry" in sys.modules, os.environ["ORT_DISABLE_TELEMETRY"])
"""
    process = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert process.stdout.split() == ["1", "False", "1"], process.stderr
