import librosa
import numpy as np
import pytest

import kagglekit as kk

PAPER = {"n_fft": 2048, "win_length": 1764, "hop_length": 882, "n_mels": 40}


@pytest.mark.parametrize("settings", [{}, PAPER, PAPER | {"center": False, "win_length": 1001}])
def test_mfccs_and_their_deltas_equal_librosas(settings):
    time = np.arange(60000) / 44100
    noise = np.random.default_rng(0).normal(0, 0.01, (2, len(time)))
    waves = (np.sin(4000 * time**2) * (time > 0.3) + noise).astype(np.float32)
    ours = kk.features.MFCC(sample_rate=44100, deltas=2, **settings)(waves)
    for wave, got in zip(waves, ours, strict=True):
        plain = librosa.feature.mfcc(y=wave, sr=44100, **settings)
        deltas = [librosa.feature.delta(plain, order=order) for order in (1, 2)]
        np.testing.assert_allclose(got, np.concatenate([plain, *deltas]), atol=5e-3)


def test_bad_settings_and_short_waves_are_refused():
    for settings in ({"n_mfcc": 200}, {"deltas": 3}, {"width": 4}, {"win_length": 4096}):
        with pytest.raises(kk.InputError):
            kk.features.MFCC(**settings)
    with pytest.raises(kk.InputError, match="as many frames"):
        kk.features.MFCC(deltas=1)(np.zeros(1000))
    with pytest.raises(kk.InputError, match="at least 2048"):
        kk.features.MFCC(center=False)(np.zeros(1000))
