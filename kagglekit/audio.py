"""Read recordings as mono float32, whole or in blocks."""

import os
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import soundfile
import soxr

from kagglekit import files, limits
from kagglekit.arrays import numbers
from kagglekit.errors import InputError, refuse_recordings, unknown
from kagglekit.files import PathLike

SUFFIXES = frozenset(
    {".aif", ".aifc", ".aiff", ".au", ".bwf", ".caf", ".flac", ".mp3", ".oga", ".ogg", ".opus"}
    | {".rf64", ".w64", ".wav", ".wave"}
)
# libsndfile cannot decode these. They are found all the same, to be refused by name.
FINDABLE = SUFFIXES | {".aac", ".amr", ".ape", ".m4a", ".w4v", ".wma", ".wv"}
_SYSTEM_FOLDERS = {"__MACOSX", "$RECYCLE.BIN", "System Volume Information", "@eaDir", "lost+found"}
_WRITTEN = (".aiff", ".flac", ".mp3", ".ogg", ".wav")
_BLOCK = 2**18
_UNKNOWN_LENGTH = 2**62
# libsndfile reads what is left of a file that was cut short, and says so only in its log.
_SHORT = re.compile(
    r"^ *(?:data|SSND|Data Size|riff|Riff size) *: (\d+) \(should be (\d+)\)", re.MULTILINE
)
_CUT_PAGE = re.compile(r"lacks an end-of-stream bit.\nOgg ?: Junk after the last page")
# Recorders miscount by less than these, and a program that writes to a pipe claims 2 or 4 GiB.
_SLACK_BYTES, _SLACK_SECONDS = 512, 0.1
_PIPED, _PIPE_SLACK = (2**31, 2**32), 2**25
_MEND = "Copy it again, or convert it to 16-bit WAV or FLAC."


class _Decoder(soundfile.SoundFile):
    def seekable(self) -> bool:
        # soundfile seeks after each read of a seekable file. That fails on a FLAC of unknown
        # length and restarts the MP3 decoder. An explicit seek() still works.
        return False


@contextmanager
def _open(path: PathLike) -> Iterator[_Decoder]:
    if not Path(path).is_file():
        raise InputError(f"{path} does not exist or is not a file. Check the path.")
    if not Path(path).stat().st_size:
        raise InputError(f"{path} is empty. Copy it again, or remove it.")
    if Path(path).suffix.lower() == ".raw":
        raise InputError(f"{path} has no header to give its rate. Convert it to WAV or FLAC.")
    try:
        with _Decoder(path) as file:
            _check_header(file)
            yield file
    except soundfile.LibsndfileError as error:
        raise InputError(f"Cannot decode {path}: {error.error_string} {_MEND}") from None


def _check_header(file: _Decoder) -> None:
    limits.check(file.name, file.samplerate, "samples a second", limits.SAMPLE_RATE, _MEND)
    if file.frames < _UNKNOWN_LENGTH:
        limits.check(file.name, file.frames / file.samplerate, "seconds", limits.SECONDS, _MEND)
    log = file.extra_info
    sizes = [(int(claimed), int(there)) for claimed, there in _SHORT.findall(log)]
    if _CUT_PAGE.search(log) or any(
        claimed - there > _SLACK_BYTES and all(abs(claimed - n) > _PIPE_SLACK for n in _PIPED)
        for claimed, there in sizes
    ):
        raise InputError(f"{file.name} is cut short. {_MEND}")


def _states_length(file: _Decoder) -> bool:
    """An MP3's length is a guess, unless its first frame is one of these two."""
    if file.format == "MP3":
        return re.search(rb"\0{9}(Xing|Info)\0", Path(file.name).read_bytes()) is not None
    return bool(file.frames < _UNKNOWN_LENGTH)


def _blocks(
    file: _Decoder, start: int = 0, frames: float = np.inf, *, size: int = _BLOCK
) -> Iterator[np.ndarray]:
    """(frames,) for a mono file, and otherwise (frames, channels)."""
    if start >= file.frames:
        return
    if start:
        file.seek(start)
    done = 0
    while done < frames and len(block := file.read(int(min(size, frames - done)), "float32")):
        done += len(block)
        if file.subtype in ("FLOAT", "DOUBLE") and not np.isfinite(block).all():
            raise InputError(f"{file.name} holds NaN or infinite samples. Export it again.")
        yield block
    # A decoder steps over damage. After a seek, the count is not exact enough to tell.
    lost = (file.frames - done) / file.samplerate
    if not start and done < frames and lost > _SLACK_SECONDS and _states_length(file):
        raise InputError(f"{file.name} is cut short or damaged: {lost:.1f} s are lost. {_MEND}")


def _check_length(file: _Decoder, frames: float, per_frame: float, most: int) -> None:
    if frames < _UNKNOWN_LENGTH / 2:
        cure = "Cut it into shorter files, or convert it again if its header is wrong."
        limits.check(file.name, frames * per_frame, "samples to read", most, cure)


def _mono(
    path: PathLike, sample_rate: int | None, offset: float, duration: float | None, *, held: bool
) -> Iterator[np.ndarray]:
    if not (
        0 <= offset <= limits.SECONDS
        and (duration is None or duration > 0)
        and (sample_rate is None or 1 <= sample_rate <= limits.SAMPLE_RATE)
    ):
        raise InputError(
            f"duration must be positive, sample_rate from 1 to {limits.SAMPLE_RATE:,}, and offset "
            f"from 0 to {limits.SECONDS:,}."
        )
    with _open(path) as file:
        rate, start = file.samplerate, round(offset * file.samplerate)
        frames = np.inf if duration is None else max(1, np.round(duration * rate))
        expected, ratio = min(frames, file.frames - start), (sample_rate or rate) / rate
        _check_length(file, expected, ratio, limits.HELD_SAMPLES if held else limits.SAMPLES)
        resampler = None if ratio == 1 else soxr.ResampleStream(rate, sample_rate, 1)
        size = max(1, _BLOCK // max(1, int(ratio / 8), file.channels // 8))
        if held and not resampler and file.channels == 1 and expected <= limits.HELD_SAMPLES:
            size = int(expected)  # One block needs no joining.
        block, count = None, 0
        for block in _blocks(file, start, frames, size=size):
            if block.ndim == 2:
                block = block @ np.full(file.channels, 1 / file.channels, np.float32)
            count += len(result := resampler.resample_chunk(block) if resampler else block)
            yield result
        if block is None:
            where = f" after {offset:g} s" if offset else ""
            raise InputError(f"{path} holds no audio{where}. Replace or remove it.")
        if resampler:
            rest = resampler.resample_chunk(np.empty(0, np.float32), last=True)
            # What is shorter than one sample at the new rate must not vanish.
            yield rest if count or len(rest) else block.mean(keepdims=True)


def stream(
    path: PathLike,
    *,
    sample_rate: int | None = 32000,
    offset: float = 0.0,
    duration: float | None = None,
) -> Iterator[np.ndarray]:
    """Yield what `load` returns in consecutive blocks, for recordings too long to hold."""
    return _mono(path, sample_rate, offset, duration, held=False)


def load(
    path: PathLike,
    sample_rate: int | None = 32000,
    *,
    offset: float = 0.0,
    duration: float | None = None,
) -> np.ndarray:
    """Decode a recording to float32 of shape (samples,), averaging its channels.

    `sample_rate=None` keeps the file's rate. `offset` and `duration` are in seconds; in Vorbis
    and MP3 an offset is repeatable but not exact to the sample.
    """
    blocks = list(_mono(path, sample_rate, offset, duration, held=True))
    return blocks[0] if len(blocks) == 1 else np.concatenate(blocks)


def channels(path: PathLike) -> tuple[np.ndarray, int]:
    """A recording as it is stored: float32 of shape (channels, samples), and its sample rate."""
    with _open(path) as file:
        _check_length(file, file.frames, file.channels, limits.HELD_SAMPLES)
        blocks = [block.reshape(-1, file.channels) for block in _blocks(file)]
        return np.concatenate(
            [np.empty((0, file.channels), np.float32), *blocks]
        ).T, file.samplerate


def duration(path: PathLike) -> float:
    """The recording's length in seconds: from its header where that can be trusted."""
    with _open(path) as file:
        trusted = file.frames < _UNKNOWN_LENGTH and file.format != "MP3"
        frames = file.frames if trusted else sum(map(len, _blocks(file)))
        return float(frames / file.samplerate)


def fault(path: PathLike, *, duration: float | None = None) -> InputError | None:
    """Why a recording cannot be used, as far as its first `duration` seconds show."""
    try:
        for _ in _mono(path, None, 0.0, duration, held=False):
            pass
    except InputError as error:
        return error
    return None


def write(path: PathLike, wave: np.ndarray, sample_rate: int) -> None:
    """Write a mono `wave` in the format that `path` ends in."""
    path, wave, rate = Path(path), numbers(wave, "wave", ndim=(1,)), int(sample_rate)
    if (suffix := path.suffix.lower()) not in _WRITTEN:
        raise unknown("suffix", suffix, _WRITTEN)
    if rate != sample_rate or rate < 1:
        raise InputError(f"sample_rate must be a positive whole number, not {sample_rate}.")
    if suffix != ".ogg" and (peak := np.abs(wave).max(initial=0)) > 1:
        raise InputError(f"The wave reaches {peak:.3g}, and {suffix} ends at 1. Divide by that.")
    with files.replacing(path) as partial, soundfile.SoundFile(partial, "w", rate, 1) as file:
        # libsndfile crashes when a long ogg is written in one call.
        for start in range(0, len(wave), rate):
            file.write(wave[start : start + rate])


def find(folder: PathLike, suffixes: Collection[str] = FINDABLE) -> list[Path]:
    """Every recording in and below `folder`, sorted, without hidden files such as `._*`."""
    if not Path(folder).is_dir():
        raise InputError(f"{folder} is not a folder. Check the path.")
    paths = sorted(path for path in _walk(Path(folder), ()) if path.suffix.lower() in suffixes)
    # Python reads such bytes as surrogates, which no table of results could hold.
    odd = [path for path in paths if re.search("[\udc80-\udcff]", str(path.relative_to(folder)))]
    refuse_recordings([f"The name {str(path)!r} is not UTF-8. Rename it." for path in odd])
    return paths


def _walk(folder: Path, above: tuple[Path, ...]) -> Iterator[Path]:
    """Links are followed, except those that lead back to or past a folder on the way here."""
    real = folder.resolve()
    if any(each.is_relative_to(real) for each in above):
        return
    try:
        entries = list(os.scandir(folder))
    except OSError as error:
        raise InputError(f"Cannot list {folder}: {error.strerror}. Allow it, or move it.") from None
    for entry in entries:
        if entry.name.startswith(".") or entry.name in _SYSTEM_FOLDERS:
            continue
        path = folder / entry.name
        if path.is_dir() if entry.is_symlink() else entry.is_dir():
            yield from _walk(path, (*above, real))
        else:
            yield path
