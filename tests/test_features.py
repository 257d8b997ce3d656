import librosa
import numpy as np
import pytest
import scipy.signal
import torch
import torchaudio

import kagglekit as kk


def noise(*shape):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(0))


@pytest.mark.filterwarnings("ignore:n_fft=")
@pytest.mark.parametrize(
    ("shape", "n_fft", "hop", "mels", "f_min", "f_max"),
    [
        ((2, 320000), 1536, 535, 256, 90, 14000),
        ((2, 3, 9000), 1024, 535, 100, 50, 14000),
        ((40000,), 2048, 512, 128, 0, None),
        ((70, 4000), 401, 160, 20, 0, None),
        ((100,), 512, 128, 8, 0, None),
    ],
)
def test_mel_equals_librosa(shape, n_fft, hop, mels, f_min, f_max):
    wave, shared = noise(*shape), {"n_fft": n_fft, "hop_length": hop, "n_mels": mels}
    mel = kk.features.Mel(sample_rate=32000, f_min=f_min, f_max=f_max, **shared)
    expected = librosa.feature.melspectrogram(
        y=wave.numpy(), sr=32000, fmin=f_min, fmax=f_max, **shared
    )
    np.testing.assert_allclose(mel(wave), expected, rtol=1e-3, atol=1e-5 * expected.max())
    torch.testing.assert_close(mel(wave.numpy()), mel(wave))
    # The GPU's path, here on the CPU.
    torch.testing.assert_close(
        mel._at_once(wave.reshape(-1, shape[-1])).view_as(mel(wave)), mel(wave)
    )


def test_normalized_mel_equals_torchaudio():
    shared = {"sample_rate": 32000, "n_fft": 1024, "hop_length": 535, "n_mels": 64}
    ours = kk.features.Mel(normalized=True, pad_mode="reflect", **shared)
    theirs = torchaudio.transforms.MelSpectrogram(
        normalized=True, norm="slaney", mel_scale="slaney", **shared
    )
    wave = noise(2, 32000)
    torch.testing.assert_close(ours(wave), theirs(wave), rtol=1e-3, atol=1e-7)


@pytest.mark.parametrize("dtype", [torch.float16, torch.float64])
@pytest.mark.parametrize("name", ["Mel", "LogMel", "MFCC", "CQT", "Welch"])
def test_any_float_is_computed_in_float32(name, dtype):
    feature, wave = getattr(kk.features, name)(), noise(2, 32000).to(dtype)
    torch.testing.assert_close(feature(wave), feature(wave.float()), rtol=0, atol=0)


def test_a_wave_too_short_to_reflect_is_refused():
    mel = kk.features.Mel(n_fft=256, n_mels=16, pad_mode="reflect")
    assert mel(noise(1, 129)).shape == (1, 16, 1)
    with pytest.raises(kk.InputError, match="over 128 samples"):
        mel(noise(1, 128))


def test_mel_has_gradients_and_ignores_autocast():
    mel, wave = kk.features.Mel(n_fft=256, n_mels=16), noise(2, 4000).requires_grad_()
    (expected,) = torch.autograd.grad(mel._at_once(wave).sum(), wave)
    with torch.autocast("cpu"):
        result = mel(wave)
    assert result.dtype == torch.float32
    torch.testing.assert_close(torch.autograd.grad(result.sum(), wave)[0], expected)


def test_log_mel_limits_each_clip_by_its_own_peak():
    wave = noise(2, 16000) * torch.tensor([[1.0], [1e-2]]) * torch.logspace(0, -4, 16000)
    for clip, ours in zip(wave.numpy(), kk.features.LogMel(top_db=40)(wave), strict=True):
        power = librosa.feature.melspectrogram(y=clip, sr=32000)
        np.testing.assert_allclose(ours, librosa.power_to_db(power, top_db=40), atol=1e-2)


def test_a_loud_moment_raises_the_floor_only_within_reach():
    power = torch.full((1, 2, 20), 1e-9)
    power[0, 0, 0] = 1.0
    db = kk.features.power_to_db(power, top_db=30, reach=4)
    torch.testing.assert_close(db[0, 1], torch.tensor([-30.0] * 5 + [-90.0] * 15))


@pytest.mark.parametrize("width", [3, 5, 9])
def test_deltas_equal_torchaudio(width):
    values = noise(2, 12, 30)
    expected = torchaudio.functional.compute_deltas(values.mT, width).mT
    torch.testing.assert_close(kk.features.deltas(values, dim=-2, width=width), expected)


def test_bad_parameters():
    with pytest.raises(kk.InputError, match="half the sample rate"):
        kk.features.Mel(sample_rate=16000, f_max=14000)
    with pytest.raises(kk.InputError, match="floats"):
        kk.features.Mel()(np.zeros(4000, np.int16))


def distance(ours, theirs):
    return (
        np.linalg.norm(ours - theirs, axis=(-2, -1)) / np.linalg.norm(theirs, axis=(-2, -1))
    ).max()


def both_cqts(wave, sample_rate, hop_length, f_min, n_bins, bins_per_octave=12):
    shared = {"hop_length": hop_length, "n_bins": n_bins, "bins_per_octave": bins_per_octave}
    ours = kk.features.CQT(sample_rate=sample_rate, f_min=f_min, **shared)(wave)
    return ours.numpy(), np.abs(librosa.cqt(wave, sr=sample_rate, fmin=f_min, **shared))


@pytest.mark.filterwarnings("ignore:n_fft")
@pytest.mark.parametrize(
    ("shape", "settings"),
    [
        ((2, 3, 32000), (32000, 256, 18, 95)),
        ((16001,), (16000, 512, 32.7, 93)),
        ((2, 9000), (8000, 75, 100, 96, 24)),
        ((2, 1_300_000), (8000, 128, 50, 72)),
        ((700,), (8000, 64, 200, 36)),
    ],
)
def test_cqt_is_within_three_percent_of_librosa(shape, settings):
    wave = np.random.default_rng(0).normal(size=shape).astype(np.float32)
    ours, theirs = both_cqts(wave, *settings)
    assert ours.shape == theirs.shape and distance(ours, theirs) < 0.03


@pytest.mark.filterwarnings("ignore:n_fft")
@pytest.mark.parametrize(("name", "every"), [("deepship", 1), ("esc10", 16)])
def test_cqt_of_each_real_clip_is_within_three_percent(real_data, name, every):
    paths = kk.audio.find(real_data / name)[::every]
    waves = np.stack([kk.audio.load(path, duration=1) for path in paths])
    assert distance(*both_cqts(waves[waves.any(1)], 32000, 256, 18, 95)) < 0.03


@pytest.mark.parametrize("samples", [4000, 400_000])
@pytest.mark.parametrize("name", ["CQT", "Welch"])
def test_a_feature_has_a_gradient_after_inference_and_ignores_autocast(name, samples):
    feature, wave = getattr(kk.features, name)(sample_rate=16000), torch.randn(samples)
    before = wave.clone()
    with torch.inference_mode(), torch.autocast("cpu"):
        plain = feature(wave)
    assert torch.equal(wave, before)
    (result := feature(wave.requires_grad_())).sum().backward()
    torch.testing.assert_close(result.detach(), plain.clone())
    assert wave.grad.isfinite().all() and wave.grad.any()


def test_cqt_says_how_many_bins_fit():
    with pytest.raises(kk.InputError, match="Only 95 bins"):
        kk.features.CQT(sample_rate=16000, n_bins=96)


@pytest.mark.parametrize(
    ("shape", "n_fft"), [((2, 3, 3200), 512), ((700_000,), 255), ((300, 2000), 64)]
)
def test_welch_equals_scipy(shape, n_fft):
    wave = 3 + np.random.default_rng(0).normal(size=shape)
    welch = kk.features.Welch(sample_rate=40, n_fft=n_fft)
    expected = scipy.signal.welch(wave, 40, nperseg=n_fft)[1]
    np.testing.assert_allclose(welch(wave), expected, rtol=1e-3)
    np.testing.assert_allclose(welch.spectrogram(wave).mean(-1), expected, rtol=1e-3)
    with pytest.raises(kk.InputError, match="shorter than n_fft"):
        welch(wave[..., :10])
