"""Read miniSEED, SAC, WAV and NumPy files as unbroken stretches of signal."""

import threading
import warnings
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from kagglekit import audio, limits
from kagglekit.errors import InputError
from kagglekit.files import PathLike

_MINISEED = (".mseed", ".miniseed", ".ms", ".msd")
# An array with this few columns, and more rows, has a channel in each column.
_MOST_CHANNELS = 64
# libmseed's records are multiples of this many bytes. It skips bad ones, with these words at most.
_RECORD, _DAMAGE = 128, ".*(end of file|last record|not a SEED record|integrity check)"
# libmseed reports through process-wide callbacks, and so do Python's warnings.
_OBSPY = threading.Lock()


class Trace(NamedTuple):
    """`samples` at `sample_rate`, from `start` seconds after its file's Unix `time`, if it has one.

    A channel with gaps is several traces of one `name`.
    """

    name: str
    samples: np.ndarray
    sample_rate: float
    start: float = 0.0
    time: float | None = None


def find(folder: Path) -> list[Path]:
    return audio.find(folder, {*_MINISEED, ".sac", ".npy", *audio.FINDABLE})


def _needs_obspy(name: PathLike) -> bool:
    return Path(name).suffix.lower() not in {".npy", *audio.FINDABLE}


def requirements(names: Sequence[str]) -> list[str]:
    return ["obspy>=1.4"] * any(map(_needs_obspy, names))


def read_traces(path: PathLike, *, array_rate: float = 0.0) -> list[Trace]:
    """Every trace of a file, at its own rate and in its own units. Gaps are never filled.

    A NumPy file holds no rate, so it needs `array_rate`; NaN marks its gaps. A file whose suffix
    is not .npy, .sac or that of a sound file is read as miniSEED.
    """
    if not (path := Path(path)).is_file():
        raise InputError(f"{path} does not exist or is not a file. Check the path.")
    if _needs_obspy(path):
        traces = _seismic(path)
    else:
        is_array = path.suffix.lower() == ".npy"
        rows, rate = (_array(path, array_rate), array_rate) if is_array else audio.channels(path)
        traces = [Trace(str(number), row, rate) for number, row in enumerate(rows)]
    for trace in traces:
        if not 0 < trace.sample_rate <= limits.SAMPLE_RATE:
            raise InputError(f"{path} claims a rate of {trace.sample_rate:g} Hz. Mend its header.")
    return [piece for trace in traces for piece in _between_gaps(trace)]


def _between_gaps(trace: Trace) -> list[Trace]:
    spans = np.ma.clump_unmasked(np.ma.masked_invalid(trace.samples)) if len(trace.samples) else []
    return [
        trace._replace(samples=trace.samples[s], start=trace.start + s.start / trace.sample_rate)
        for s in spans
    ]


def _array(path: Path, rate: float) -> np.ndarray:
    if not rate:
        raise InputError(f"{path} holds no sample rate. Give it in Hz, with --set array_rate=HZ.")
    try:
        # Mapped first, so that no memory is taken on the header's word.
        values: np.ndarray = np.lib.format.open_memmap(path, "r")
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read {path}: {error}. Save numbers with numpy.save.") from None
    if values.ndim not in (1, 2) or values.dtype.kind not in "iuf":
        raise InputError(
            f"{path} holds {values.dtype} of shape {values.shape}. Save real numbers, as "
            "(samples,) or (traces, samples)."
        )
    limits.check(path, values.size, "samples", limits.HELD_SAMPLES, "Cut it into shorter files.")
    values = np.array(values, ndmin=2)
    return values.T if values.shape[1] <= _MOST_CHANNELS < len(values) else values


def _seismic(path: Path) -> list[Trace]:
    try:
        import obspy
        from obspy.io.mseed import InternalMSEEDWarning
    except ImportError:
        raise InputError(
            f"Reading {path} needs ObsPy: pip install 'kagglekit[seismic]', or bundle with "
            "--require obspy."
        ) from None
    # Left to guess, ObsPy would also unpickle. Given a name, it would also fetch and glob.
    form = "SAC" if path.suffix.lower() == ".sac" else "MSEED"
    try:
        if form == "MSEED" and path.stat().st_size % _RECORD:
            raise ValueError("it does not end with a whole record")
        with _OBSPY, warnings.catch_warnings(), path.open("rb") as file:
            warnings.simplefilter("ignore")
            warnings.filterwarnings("error", _DAMAGE, InternalMSEEDWarning)
            stream = obspy.read(file, format=form, check_compression=False)
    except Exception as error:  # ObsPy raises bare Exceptions, among many others.
        reason = str(error).strip().partition("\n")[0][:150]
        raise InputError(
            f"Cannot read {path} as {form} ({reason}). Copy it again, or correct its suffix."
        ) from None
    channels: dict[tuple[str, float], Any] = defaultdict(obspy.Stream)
    for trace in stream:
        # Log channels hold text, and have no rate.
        if trace.stats.sampling_rate and trace.data.dtype.kind in "iuf":
            trace.data = trace.data.astype(np.float64)
            channels[trace.id, trace.stats.sampling_rate].append(trace)
    # This joins records that touch or repeat each other, and leaves every gap.
    joined = [
        t for _, same in sorted(channels.items()) for t in (same.merge(-1) if same[1:] else same)
    ]
    first = min((trace.stats.starttime for trace in joined), default=None)
    # A file that was written without a time says 1970.
    time = first.timestamp or None if first is not None else None
    return [
        Trace(t.id, t.data, t.stats.sampling_rate, t.stats.starttime - first, time) for t in joined
    ]
