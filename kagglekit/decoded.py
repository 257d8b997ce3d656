"""Recordings decoded once, to files in the cache from which any stretch is mapped into memory.

A file is named by the recording's contents, so a changed recording gets a new one and a moved
one does not. Samples are float16, whose rounding is 74 dB below the sound, however quiet that is.
"""

import random
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from tqdm.auto import tqdm

from kagglekit import audio, files, threads
from kagglekit.errors import InputError, refuse_recordings

DTYPE = np.dtype(np.float16)
# Checkpoints may need the same disk.
_HEADROOM = 1.05


class Source(NamedTuple):
    path: Path
    digest: str
    seconds: float


def size(sources: Sequence[Source], sample_rate: int) -> float:
    return sum(source.seconds for source in sources) * sample_rate * DTYPE.itemsize


def narrow(wave: np.ndarray, path: Path) -> np.ndarray:
    # torch converts several times as fast as NumPy.
    if len(wave) and max(wave.max(), -wave.min()) > np.finfo(DTYPE).max:
        raise InputError(f"{path} has samples far beyond full scale. Export it again.")
    return torch.from_numpy(wave).half().numpy()


def store(sources: Sequence[Source], sample_rate: int, cure: str = "") -> list[Path]:
    """Each source's file, decoded now if it is missing. Nothing is begun that would not fit."""
    folder = files.cache_folder() / "audio" / str(sample_rate)
    targets = [folder / f"{source.digest[:32]}.f16" for source in sources]
    missing = {t: source for t, source in zip(targets, sources, strict=True) if not t.exists()}
    if not missing:
        return targets
    advice = f"Free space there, or set KAGGLEKIT_CACHE to a folder on a larger local disk. {cure}"

    def decode(target: Path) -> InputError | None:
        path = missing[target].path
        try:
            if not target.exists():
                with files.replacing(target) as partial, partial.open("wb") as file:
                    for block in audio.stream(path, sample_rate=sample_rate):
                        file.write(narrow(block, path).data)
        except InputError as error:
            return error
        return None

    try:
        folder.mkdir(parents=True, exist_ok=True)
        need = _HEADROOM * size(list(missing.values()), sample_rate)
        if need > (free := shutil.disk_usage(folder).free):
            raise InputError(
                f"The decoded audio needs {need / 1e9:.1f} GB more in {folder.parent}, where "
                f"{free / 1e9:.1f} GB is free. {advice}"
            )
        # Each process has its own order, so that those which start together share the work.
        order = random.Random().sample(list(missing), len(missing))
        results = threads.map_ahead(decode, order, workers=threads.cores(), ahead=64)
        errors = list(filter(None, tqdm(results, "decoding", len(order), unit="file", delay=5)))
    except OSError as error:
        raise InputError(f"Cannot keep audio in {folder}: {error.strerror}. {advice}") from None
    refuse_recordings(sorted(errors, key=str))
    return targets


def read(path: Path, start: int, samples: int) -> np.ndarray:
    """A stretch of a stored file. It is unmapped when dropped, so memory does not grow."""
    try:
        return np.asarray(np.memmap(path, DTYPE, "r"))[start : start + samples]
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Run the command again.") from None
