import json
import shutil
from contextlib import nullcontext

import numpy as np
import pandas as pd
import pytest
import soundfile
import timm
import torch
from support import UNTRAINED, write_noise
from torch import nn

import kagglekit as kk
from kagglekit import telemetry
from kagglekit.inference import backends, one_pass
from kagglekit.inference.budget import Schedule
from kagglekit.recipes import birdclef
from kagglekit.recipes.birdclef import saved, spans
from kagglekit.recipes.birdclef.front_end import FrontEnd
from kagglekit.recipes.birdclef.predictor import Predictor, Recording

RAW = {"smoothing": [1], "mean_weight": 0}


def values(submission):
    return submission.set_index("row_id").to_numpy()


def count_calls(monkeypatch, owner, name):
    calls, original = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *a, **k: calls.append(a) or original(*a, **k))
    return calls


@pytest.mark.parametrize("inference", ["auto", "windows"])
def test_back_ends_agree(run, tmp_path, inference):
    for seconds in (4, 20, 60):
        write_noise(tmp_path / f"{seconds}.wav", seconds)
    fast, plain = (
        kk.predict(run, tmp_path, backend=name, inference=inference)
        for name in ("openvino", "torch")
    )
    pd.testing.assert_frame_equal(fast, plain, atol=5e-3 if torch.cuda.is_available() else 1e-4)


def test_windows_are_the_published_method(run, data):
    wave = np.pad(kk.audio.load(data / "test_soundscapes/soundscape_0.ogg"), 80000)
    expected = np.zeros((4, 6))
    for model in saved.models(run):
        network, front_end = model.network(), FrontEnd(model.member.features)
        for row in range(4):
            window = torch.from_numpy(wave[None, row * 160000 : row * 160000 + 320000])
            cells = network(front_end(window))[0].sigmoid().detach().numpy()
            assert cells.shape == (6, 7)  # Cells of 10 / 7 s, centred at 0.7, 2.1, ... 9.3 s.
            for weight, part in ((0.5, slice(2, 5)), (0.25, slice(1, 5)), (0.25, slice(2, 6))):
                expected[row] += weight * cells[:, part].max(1) / 2
    options = {"smoothing": (0.1, 0.2, 0.4, 0.2, 0.1), "mean_weight": 0.2, "shift_seconds": 1}
    got = kk.predict(run, data, inference="windows", **options)
    np.testing.assert_allclose(values(got)[:4], kk.postprocess.smooth(expected), atol=1e-4)


@pytest.mark.parametrize("inference", ["auto", "windows", "averaged"])
def test_a_call_lands_in_its_own_row_of_a_long_file(tmp_path, inference):
    """At hop 535 a row is no whole number of frames, and must not drift."""
    config = birdclef.preset("published", inference=inference, shift_seconds=0)
    view = spans.View(config.members[0].features, 32 if inference == "auto" else None)
    wave, rows = np.zeros(32000 * 200), [0, 11, 12, 23, 36, 39]
    for row, second in zip(rows, (0.6, 4.4, 0.6, 4.4, 0.6, 4.4), strict=True):
        wave[int((5 * row + second) * 32000)] = 0.9
    soundfile.write(tmp_path / "a.wav", wave, 32000)
    found = []
    for piece in spans.pieces(tmp_path / "a.wav", view.margin):
        waves = torch.from_numpy(view.waves(piece))[:, None]
        cells = nn.functional.max_pool1d(waves, 32 * 535, ceil_mode=True)
        found.append(view.rows(100 * cells.numpy() - 50, piece, config))
    assert list(np.flatnonzero(np.concatenate(found) > 0.3)) == rows


@pytest.mark.parametrize("channels", ["deltas", "contrast"])
def test_a_long_image_is_its_clips_images_at_their_centres(channels):
    features = birdclef.preset(channels=channels, hop_length=1000, n_mels=32).members[0].features
    wave = torch.randn(1, 960000) * torch.logspace(0, -3, 960000)
    front_end = FrontEnd(features)
    long = front_end(wave)
    for frame in (80, 500, 880):
        clip = front_end(wave[:, (frame - 80) * 1000 : (frame + 80) * 1000])
        torch.testing.assert_close(long[..., frame], clip[..., 80], atol=0.02, rtol=0)


def test_contrast_ignores_gain_and_padding():
    front_end, wave = FrontEnd(birdclef.preset().members[0].features), torch.randn(1, 64000)
    torch.testing.assert_close(front_end(wave / 10), front_end(wave), atol=1e-3, rtol=0)
    padded = front_end(nn.functional.pad(wave, (0, 96000)))
    assert (padded[..., :60] - front_end(wave)[..., :60]).abs().mean() < 0.1


def test_any_folder_of_any_lengths(run, tmp_path):
    lengths = {"a.wav": 0.01, "b,c.FLAC": 5.05, "x/d.wav": 7, "y/d.wav": 60, "e_1.wav": 123}
    for name, seconds in lengths.items():
        write_noise(tmp_path / "in" / name, seconds, 22050, 2)
    (tmp_path / "in/._a.wav").write_text("resource fork")
    kk.predict(run, tmp_path / "in", out=tmp_path / "out.csv")
    table = pd.read_csv(tmp_path / "out.csv")
    rows = {"a": 1, "b,c": 1, "e_1": 25, "x/d.wav": 2, "y/d.wav": 12}
    assert list(table["row_id"]) == [f"{k}_{5 * (i + 1)}" for k in rows for i in range(rows[k])]
    assert ((values(table) > 0) & (values(table) < 1)).all()
    alone = kk.predict(run, tmp_path / "in/e_1.wav")
    np.testing.assert_allclose(values(alone), values(table)[2:27], atol=1e-6)


def test_rows_and_columns_follow_the_sample_submission(run, data, own_data):
    sample = pd.read_csv(data / "sample_submission.csv", index_col=0).iloc[::-1, ::-1]
    sample.to_csv(own_data / "sample_submission.csv")
    expected = kk.predict(run, data).set_index("row_id").iloc[::-1, ::-1].reset_index()
    pd.testing.assert_frame_equal(kk.predict(run, own_data), expected)
    write_noise(own_data / "test_soundscapes/soundscape_0.ogg", 3)
    assert list(kk.predict(run, own_data)["row_id"]) == list(sample.index)
    sample.assign(stranger=0).to_csv(own_data / "sample_submission.csv")
    with pytest.raises(kk.InputError, match="stranger"):
        kk.predict(run, own_data)


def test_nothing_is_computed_twice(run, data, monkeypatch):
    kk.predict(run, data, backend="openvino")
    decoded = count_calls(monkeypatch, kk.audio, "stream")
    transformed = count_calls(monkeypatch, FrontEnd, "forward")
    converted = count_calls(monkeypatch, torch.export, "export")
    kk.predict(run, data, backend="openvino")
    # Each of two models proves itself on the example; then they share each file's 20 s.
    assert [20 <= waves.numel() / 32000 < 24 for _, waves in transformed[2:]] == [True, True]
    assert (len(decoded), len(converted)) == (2, 0)


def test_decoding_runs_only_a_little_ahead(run, data, monkeypatch):
    predictor = Predictor(saved.models(run), saved.run_config(run))
    decoded = count_calls(monkeypatch, kk.audio, "stream")
    monkeypatch.setattr(Schedule, "record", lambda *a, **k: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        predictor.score([Recording(data / "test_soundscapes/soundscape_0.ogg")] * 1000)
    assert 1 < len(decoded) < 10


def test_an_exported_run_needs_no_conversion(own_run, data, tmp_path, monkeypatch):
    assert all(list(folder.glob("*.xml")) for folder in kk.export(own_run, "openvino"))
    monkeypatch.setenv("KAGGLEKIT_CACHE", str(tmp_path / "empty"))
    converted = count_calls(monkeypatch, torch.export, "export")
    moved = shutil.move(own_run, tmp_path / "moved")
    assert len(kk.predict(moved, data, backend="openvino")) == 8 and not converted


@pytest.mark.parametrize("keep", [0, 0.5])
def test_a_damaged_conversion_is_named(own_run, data, keep):
    (path,) = kk.export(own_run, "openvino")[0].glob("*.bin")
    content = path.read_bytes()
    path.write_bytes(content[: int(keep * len(content))])
    with pytest.raises(kk.InputError, match="Delete"):
        kk.predict(own_run, data, backend="openvino")


def test_a_back_end_that_is_slightly_off_is_refused(run, data, monkeypatch):
    engine = backends.openvino_engine
    monkeypatch.setattr(backends, "openvino_engine", lambda *a: lambda x: engine(*a)(x) + 0.01)
    with pytest.raises(kk.InputError, match="stored example"):
        kk.predict(run, data, backend="openvino")


def test_openvino_is_held_to_f32_and_bf16_would_be_refused(run, data, monkeypatch):
    core, hints = telemetry.import_openvino().Core, []
    compile_model = core.compile_model

    def in_bf16(self, model, device, settings):
        hints.append(settings["INFERENCE_PRECISION_HINT"])
        return compile_model(self, model, device, settings | {"INFERENCE_PRECISION_HINT": "bf16"})

    monkeypatch.setattr(core, "compile_model", in_bf16)
    has_bf16 = "BF16" in core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")
    with pytest.raises(kk.InputError, match="stored example") if has_bf16 else nullcontext():
        kk.predict(run, data, backend="openvino")
    assert set(hints) == {"f32"}


def test_damaged_weights_and_later_formats_are_refused(own_run, data):
    (own_run / "models/model/fold-1/weights.safetensors").write_bytes(b"x")
    with pytest.raises(kk.InputError, match="not the file that training wrote"):
        kk.predict(own_run, data)
    (own_run / "run.json").write_text(json.dumps({"format": 2}))
    with pytest.raises(kk.InputError, match="Upgrade"):
        kk.predict(own_run, data)


def test_an_unreadable_recording_is_an_error_and_keeps_the_old_file(run, own_data, tmp_path):
    (own_data / "test_soundscapes/soundscape_1.ogg").write_text("broken")
    (out := tmp_path / "submission.csv").write_text("earlier")
    with pytest.raises(kk.InputError, match=r"soundscape_1\.ogg"):
        kk.predict(run, own_data, out=out)
    assert out.read_text() == "earlier"


@pytest.mark.parametrize(
    ("backbone", "stride"),
    [
        ("test_resnet", 32),
        ("test_nfnet", 32),
        ("test_efficientnet_gn", None),
        ("convnextv2_atto", None),
        ("test_vit", None),
    ],
)
def test_a_backbone_gets_one_pass_only_if_it_is_faithful(data, tmp_path, backbone, stride):
    run = kk.train("birdclef", data, out=tmp_path, **UNTRAINED | {"backbone": backbone})
    assert saved.models(run)[0].view().stride == stride
    assert values(kk.predict(run, data, **RAW)).std(0).min() > 0


@pytest.mark.parametrize(
    "gate",
    [
        timm.models._efficientnet_blocks.SqueezeExcite(16),
        timm.layers.SEModule(16),
        timm.layers.EffectiveSEModule(16),
        timm.layers.EcaModule(16),
    ],
)
def test_a_local_gate_is_the_original_on_the_clip_around_each_cell(gate):
    x = torch.randn(2, 16, 3, 38) + torch.linspace(-3, 3, 38)
    local = one_pass.LocalGate(gate, columns=2, reach=3)(x)
    for cell in range(19):
        start = max(0, 2 * (cell - 3))
        expected = gate(x[..., start : 2 * (cell + 4)])[..., 2 * cell - start]
        torch.testing.assert_close(local[..., 2 * cell], expected)


def test_position_matters_to_a_backbone_that_is_told_it():
    class Told(nn.Module):
        def forward(self, x):
            return x[..., ::16] + torch.arange(x.shape[-1] // 16)

    assert one_pass.faithful_stride(Told(), channels=1, bins=4) is None
    assert one_pass.faithful_stride(nn.AvgPool2d((1, 16)), channels=1, bins=4) == 16
