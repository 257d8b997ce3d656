"""Bring a file's traces to one sample rate."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path

import numpy as np
import soxr

from kagglekit.clips.kind import Piece
from kagglekit.errors import InputError, some
from kagglekit.recipes.infrasound.config import Config
from kagglekit.recipes.infrasound.traces import Trace, read_traces

log = logging.getLogger(__name__)
# In Hz. Infrasound ends at 20 Hz, and channels slower than the first are a station's housekeeping.
_SLOWEST, _FASTEST = 10, 100
# A digitiser's true rate differs a little from its nominal one.
_DRIFT = 1e-3
# Larger values stand for missing ones, and their squares overflow float32.
_LOUDEST = 1e18


def _chosen(path: Path, config: Config) -> list[Trace]:
    traces = read_traces(path, array_rate=config.array_rate)
    chosen = [t for t in traces if any(fnmatchcase(t.name, each) for each in config.channels)]
    if not traces:
        raise InputError(f"{path} has no trace with any samples. Replace or remove it.")
    if not chosen:
        names = some(dict.fromkeys(t.name for t in traces))
        raise InputError(f"{path} has no trace that matches {some(config.channels)}, only {names}.")
    return chosen


def lowest_rate(paths: Sequence[Path], config: Config) -> float:
    """The rate whose band every trace has. Above it, a spectrum would tell the sensor."""
    rates = [float(_FASTEST)]
    for path in paths:
        with suppress(InputError):  # Decoding lists these, all together.
            rates += [trace.sample_rate for trace in _chosen(path, config)]
    return float(f"{max(_SLOWEST, min(rates)):.3g}")


def read(path: Path, config: Config) -> list[Piece]:
    pieces, short, rate = [], [], config.sample_rate
    for trace in _chosen(path, config):
        if trace.sample_rate < rate * (1 - 5 * _DRIFT):
            raise InputError(
                f"{path}: trace {trace.name} is sampled at {trace.sample_rate:g} Hz, and lacks "
                f"part of the spectrum at {rate:g} Hz. Leave it out with --set channels=PATTERN, "
                "or train with a lower sample_rate."
            )
        # In float64: counts can ride on an offset that float32 would round them away in.
        samples = trace.samples - trace.samples.mean(dtype=np.float64)
        if abs(samples).max() > _LOUDEST:
            raise InputError(f"{path} has samples beyond {_LOUDEST:g}. Mark gaps with NaN.")
        if abs(trace.sample_rate / rate - 1) > _DRIFT:
            # soxr is slow to find that nothing is left.
            is_left = len(samples) * rate >= trace.sample_rate
            samples = soxr.resample(samples, trace.sample_rate, rate) if is_left else samples[:0]
        if len(samples) < config.fewest_samples:
            short.append(trace.name)
            continue
        time = None if trace.time is None else trace.time + trace.start
        pieces.append(Piece(trace.name, [samples.astype(np.float32)], trace.start, time))
    needed = f"one FFT ({config.fewest_samples / rate:g} s)"
    if not pieces:
        raise InputError(
            f"{path} has no unbroken stretch as long as {needed}. Cut it longer, or train with a "
            "lower n_fft."
        )
    if short:
        log.warning(
            "%s: stretches of %s are shorter than %s, and unused.", path, some(short), needed
        )
    return pieces
