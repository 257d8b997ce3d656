"""Decoding, spectra and augmentation."""

from functools import partial

import librosa
import numpy as np
import soundfile
import soxr
import torch
import torchaudio
from nnAudio.features import CQT1992v2, CQT2010v2
from scipy.signal import welch

import kagglekit as kk
from benchmarks.speed.timing import THIN, Job, compare, sizes

rng = np.random.default_rng(0)
SLANEY = {"norm": "slaney", "mel_scale": "slaney", "pad_mode": "constant"}


def mel(clips, seconds, n_fft, hop_length, n_mels, device="cpu"):
    shared = {"n_fft": n_fft, "hop_length": hop_length, "n_mels": n_mels}
    band = {"sample_rate": 32000, "f_min": 50, "f_max": 14000}
    waves = torch.randn(clips, 32000 * seconds, device=device)
    ours = kk.features.Mel(**shared, **band).to(device)
    theirs = torchaudio.transforms.MelSpectrogram(**shared, **band, **SLANEY).to(device)
    torch.testing.assert_close(ours(waves[:4]), theirs(waves[:4]), rtol=1e-3, atol=1e-3)
    peers = {
        "torchaudio": lambda: theirs(waves),
        "torchaudio by clip": lambda: [theirs(wave) for wave in waves],
    }
    if waves.is_cpu:
        peers["librosa"] = lambda: librosa.feature.melspectrogram(
            y=waves.numpy(), sr=32000, fmin=50, fmax=14000, **shared
        )
    name = f"mel, {clips} x {seconds} s, {n_fft}/{hop_length}/{n_mels}"
    return Job(name, lambda: ours(waves), peers)


def cqt(clips, seconds, sample_rate=32000, hop_length=256, f_min=18, n_bins=95, device="cpu"):
    waves = torch.randn(clips, sample_rate * seconds, device=device)
    shared = {"hop_length": hop_length}
    ours = kk.features.CQT(sample_rate=sample_rate, f_min=f_min, n_bins=n_bins, **shared)
    shared |= {"sr": sample_rate, "fmin": f_min, "n_bins": n_bins}
    by_octave, direct = (k(**shared, verbose=False).to(device) for k in (CQT2010v2, CQT1992v2))
    # nnAudio unfolds gigabytes from one long wave, so it gets pieces, and ignores their joins.
    pieces = waves.view(-1, sample_rate * min(seconds, 10))
    peers = {"nnAudio CQT2010v2": lambda: by_octave(pieces)}
    if waves.is_cpu:
        peers["librosa"] = lambda: np.abs(librosa.cqt(waves.numpy(), **shared))
    if clips * seconds <= 5 or waves.is_cuda:  # Beyond that it is far the slowest on a CPU.
        peers["nnAudio CQT1992v2"] = lambda: direct(pieces)
    name = f"CQT, {clips} x {seconds} s, {sample_rate}/{hop_length}/{n_bins}"
    return Job(name, lambda: ours(waves), peers)


def mfcc(clips, seconds):
    """The settings of the DCASE 2016 detector."""
    shared = {"n_fft": 2048, "win_length": 1764, "hop_length": 882, "n_mels": 40}
    waves = torch.randn(clips, 44100 * seconds)
    ours = kk.features.MFCC(sample_rate=44100, deltas=2, **shared)
    theirs = torchaudio.transforms.MFCC(44100, 20, melkwargs=shared | SLANEY)

    def with_librosa(wave):
        plain = librosa.feature.mfcc(y=wave.numpy(), sr=44100, **shared)
        return np.concatenate([plain, *(librosa.feature.delta(plain, order=n) for n in (1, 2))], -2)

    def with_torchaudio(wave):
        first = torchaudio.functional.compute_deltas(plain := theirs(wave), 9)
        return torch.cat([plain, first, torchaudio.functional.compute_deltas(first, 9)], -2)

    np.testing.assert_allclose(ours(waves[:1]), with_librosa(waves[:1]), atol=5e-3)
    peers = {}
    for name, peer in (("librosa", with_librosa), ("torchaudio", with_torchaudio)):
        peers[name] = partial(peer, waves)
        if clips > 1:
            peers[f"{name} by clip"] = lambda peer=peer: [peer(wave) for wave in waves]
    return Job(f"MFCC and deltas, {clips} x {seconds} s", lambda: ours(waves), peers)


def spectrum(traces, samples=3200):
    waves, ours = torch.randn(traces, samples), kk.features.Welch(sample_rate=40)
    peers = {"SciPy": lambda: welch(waves.numpy(), 40, nperseg=512)}
    return Job(f"Welch, {traces} x {samples}", lambda: ours(waves), peers)


def augmentation(clips):
    waves, noise = torch.randn(2, clips, 320000)
    images, snr = torch.randn(clips, 1, 256, 599), torch.full((clips,), 10.0)
    stripe = torchaudio.functional.mask_along_axis_iid
    yield Job(
        f"add noise, {clips} x 10 s",
        lambda: kk.augment.add_noise(waves, noise, p=1),
        {"torchaudio": lambda: torchaudio.functional.add_noise(waves, noise, snr)},
    )
    yield Job(
        f"mask, {clips} x 256 x 599",
        lambda: kk.augment.mask(images, bins=30, frames=60),
        {"torchaudio": lambda: stripe(stripe(images, 30, mean := images.mean(), 2), 60, mean, 3)},
    )


def decoding(work, seconds):
    for suffix, rate, channels in (("ogg", 32000, 1), ("wav", 44100, 2)):
        with soundfile.SoundFile(path := work / f"{seconds}.{suffix}", "w", rate, channels) as file:
            for _ in range(seconds):
                file.write(rng.normal(0, 0.1, (rate, channels)))

        def by_hand(path=path):
            wave, rate = soundfile.read(path, dtype="float32")
            return (
                wave if wave.ndim == 1 else soxr.resample(wave @ np.full(2, 0.5, "f"), rate, 32e3)
            )

        name = f"load {'an ogg' if channels == 1 else 'and resample a stereo WAV'}, {seconds} s"
        peers = {"soundfile": by_hand, "librosa": partial(librosa.load, path, sr=32000)}
        yield Job(name, partial(kk.audio.load, path), peers, floor=THIN)


def main(work):
    sizes(partial(decoding, work), 5, 60)
    compare(mel(1, 5, 2048, 512, 128))
    compare(mel(128, 1, 1024, 320, 64))
    compare(mel(1, 60, 1536, 535, 256))
    compare(mel(32, 10, 1536, 535, 256), mel(320, 10, 1536, 535, 256))
    compare(mfcc(1, 5))
    compare(mfcc(32, 10))
    compare(mfcc(1, 300), mfcc(1, 3000))
    compare(cqt(1, 1))
    compare(cqt(16, 5, 22050, 512, 32.7, 84))
    compare(cqt(128, 1), cqt(1280, 1))
    compare(cqt(1, 600))
    sizes(lambda traces: [spectrum(traces)], 1, 5000)
    sizes(augmentation, 4, 64)
