import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from support import UNTRAINED
from torch import nn

import kagglekit as kk
from kagglekit import telemetry
from kagglekit.inference import backends, export, int8, quantization
from kagglekit.recipes import birdclef


@pytest.fixture(autouse=True)
def gain(monkeypatch, tmp_path):
    """Says how much faster int8 is on a new machine, so that no test depends on a clock."""

    def on_a_machine(times):
        monkeypatch.setattr(int8, "gain", lambda *_: times)
        monkeypatch.setattr(int8, "processor", lambda: f"one that gains {times}")

    on_a_machine(2.0)
    return on_a_machine


@pytest.fixture(scope="module")
def exported(run, tmp_path_factory):
    folder = shutil.copytree(run.path, tmp_path_factory.mktemp("int8") / "run")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(int8, "gain", lambda *_: 2.0)
        assert len(kk.export(folder, "int8", tolerance=1)) == 2
    return folder


def probs(run, data, **options):
    return kk.predict(run, data, **options).iloc[:, 1:].to_numpy()


def test_the_backbone_is_int8_and_the_head_and_gates_are_not(exported):
    layers = backends.read_openvino(next(exported.rglob("int8/*/model.xml"))).get_ordered_ops()
    in_int8, in_float = [], []
    for layer in (op for op in layers if op.get_type_name() == "Convolution"):
        is_quantized = layer.input_value(0).get_node().get_type_name() == "FakeQuantize"
        (in_int8 if is_quantized else in_float).append(layer.get_input_partial_shape(0))
    assert len(in_int8) >= 4 and all(len(shape) == 4 for shape in in_int8)
    assert sum(len(shape) == 3 for shape in in_float) == 2  # The head.
    assert any(len(shape) == 4 and shape[2] == 1 for shape in in_float)  # The gates.


def test_quantized_convolutions_run_in_int8_and_are_unbiased():
    torch.manual_seed(0)
    network = nn.Sequential(nn.Conv2d(16, 32, 3, padding=1), nn.SiLU(), nn.Conv2d(32, 32, 1))
    images = 3 + torch.randn(8, 16, 12, 12)
    model = export.convert_to_openvino(network, images[:1])
    layers = [op for op in model.get_ordered_ops() if op.get_type_name() == "Convolution"]
    quantization.quantize_convolutions(model, layers, images[:, None].numpy())
    expected = network(images).detach().numpy()
    error = backends.compile_openvino(model)(images) - expected
    assert 0 < error.std() < 0.02 * expected.std()
    assert np.abs(error.mean((0, 2, 3))).max() < 0.005 * expected.std()
    compiled = telemetry.import_openvino().compile_model(model, "CPU").get_runtime_model()
    kernels = [op.get_rt_info() for op in compiled.get_ops()]
    convolutions = [each for each in kernels if each["layerType"].astype(str) == "Convolution"]
    assert [each["runtimePrecision"].astype(str) for each in convolutions] == ["u8", "u8"]


def test_it_is_used_only_on_a_machine_where_it_is_faster(exported, run, data, gain, monkeypatch):
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    exact, rounded = probs(exported, data, backend="openvino"), probs(exported, data)
    np.testing.assert_array_equal(exact, probs(run, data))
    assert 0 < np.abs(rounded - exact).max() < 0.05
    gain(1.0)
    np.testing.assert_array_equal(probs(exported, data), exact)
    np.testing.assert_array_equal(probs(exported, data, backend="int8"), rounded)


def test_a_processor_that_miscomputes_gets_the_float_model(exported, data, monkeypatch, caplog):
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    exact, real = probs(exported, data, backend="openvino"), backends.openvino_engine

    def overflowing(path, *arguments):
        engine = real(path, *arguments)
        return lambda images: engine(images) + 5 * (path.name == "model.xml")

    monkeypatch.setattr(backends, "openvino_engine", overflowing)
    np.testing.assert_array_equal(probs(exported, data), exact)
    assert "float model is used" in caplog.text
    with pytest.raises(kk.InputError, match="does not reproduce"):
        probs(exported, data, backend="int8")


@pytest.mark.parametrize(
    ("times", "tolerance", "reason"), [(1.0, 1, "no model is faster"), (2.0, 0, "costs more")]
)
def test_it_is_not_kept_unless_it_pays(
    command, exported, data, tmp_path, gain, monkeypatch, times, tolerance, reason
):
    gain(times)
    monkeypatch.setattr(int8, "FLOAT_SHARES", [0.3])
    folder = shutil.copytree(exported, tmp_path / "run")
    status, _, told = command("export", folder, "--to", "int8", "--tolerance", tolerance)
    assert status == 0 and reason in told and not list(folder.rglob("int8.json"))
    with pytest.raises(kk.InputError, match="has no int8 model"):
        probs(folder, data, backend="int8")


def test_a_changed_file_is_refused(exported, data, tmp_path):
    folder = shutil.copytree(exported, tmp_path / "run")
    weights = next(folder.rglob("int8/*/model.bin"))
    weights.write_bytes(weights.read_bytes()[:-1] + b"x")
    with pytest.raises(kk.InputError, match="not what export wrote"):
        probs(folder, data, backend="int8")


def test_a_bundle_has_int8_and_no_sound(exported):
    (shipment,) = birdclef.shipments([kk.runs.load(exported)])
    names = list(shipment.files)
    assert sum("/int8/" in name for name in names) == 6
    assert len(list(exported.glob("calibration/*.ogg"))) == 2
    assert not [name for name in names if "calibration" in name]


def test_an_untrained_run_is_calibrated_on_given_sound(data, tmp_path):
    run = kk.train("birdclef", data, out=tmp_path, **UNTRAINED)
    with pytest.raises(kk.InputError, match="--data"):
        kk.export(run, "int8")
    (folder,) = kk.export(run, "int8", data=data, tolerance=1)
    assert json.loads((folder / "int8.json").read_text())["float_share"] == int8.FLOAT_SHARES[0]


@pytest.mark.parametrize("noise", [0, 0.2, 0.5])
def test_the_expected_loss_is_the_real_one_for_normal_scores(noise):
    rng = np.random.default_rng(0)
    truth = rng.random((20000, 20)) < 0.02
    exact = rng.normal(size=truth.shape) + 2**0.5 * truth
    both = [1 / (1 + np.exp(-x)) for x in (exact, exact + rng.normal(0, noise, truth.shape))]
    real = -pd.Series([kk.metrics.macro_auc(truth, each) for each in both]).diff()[1]
    assert int8.auc_loss(*both) == pytest.approx(real, abs=0.002)


@pytest.mark.parametrize("int8_count", [1, 2])
def test_int8_and_float_models_load_in_a_new_process(exported, data, tmp_path, int8_count):
    """Only there are OpenVINO's import and every conversion still to come."""
    run = shutil.copytree(exported, tmp_path / "run")
    for directory in sorted(run.glob("models/*/*/int8"))[int8_count:]:
        shutil.rmtree(directory)
    variables = {"KAGGLEKIT_CACHE": str(tmp_path / "empty"), "CUDA_VISIBLE_DEVICES": ""}
    predict = ["predict", run, "--data", data, "--out", tmp_path / "out.csv"]
    subprocess.run(
        [sys.executable, "-m", "kagglekit", *predict], env=os.environ | variables, check=True
    )
    actual = pd.read_csv(tmp_path / "out.csv", index_col=0)
    np.testing.assert_allclose(actual, probs(exported, data, backend="openvino"), atol=0.05)
