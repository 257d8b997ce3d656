"""Check recordings before training, and read crops of them during it."""

import logging
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path

import numpy as np
from tqdm.auto import tqdm

from kagglekit import audio, decoded, files, threads
from kagglekit.decoded import Source
from kagglekit.errors import InputError, refuse_recordings
from kagglekit.recipes.birdclef.config import SAMPLE_RATE

log = logging.getLogger(__name__)
# A set of recordings up to this size is decoded to the cache whatever `cache` says.
_SMALL_BYTES = 2**29


@cache
def _check_once(path: Path, *_version: int) -> Source:
    seconds = audio.duration(path)
    # The end is what an interrupted download lacks.
    audio.load(path, None, offset=max(0.0, seconds - 1))
    return Source(path, files.digest_file(path), seconds)


def _check(path: Path) -> Source | InputError:
    if not path.is_file():
        return InputError(f"{path} does not exist. Restore it, or remove its line.")
    stat = path.stat()
    try:
        return _check_once(path.absolute(), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)
    except InputError as error:
        return error


def check(paths: Sequence[Path]) -> list[Source]:
    """Each file's digest and length, or one error that lists the files that cannot be used."""
    results = threads.map_ahead(_check, paths, workers=2 * threads.cores(), ahead=64)
    checked = list(tqdm(results, "checking audio", len(paths), unit="file", delay=5))
    sources = [each for each in checked if isinstance(each, Source)]
    if problems := [each for each in checked if isinstance(each, InputError)]:
        log.warning("%s Reading the other recordings, to list all that are bad.", problems[0])
        refuse_recordings(problems + damage(sources))
    return sources


def damage(sources: Sequence[Source]) -> list[InputError]:
    """The faults that only decoding the whole of each file shows."""
    paths = [source.path for source in sources]
    results = threads.map_ahead(audio.fault, paths, workers=threads.cores(), ahead=64)
    return list(filter(None, tqdm(results, "reading audio", len(paths), unit="file", delay=5)))


def cached(sources: Sequence[Source], *, cache: bool) -> list[Path] | None:
    """The decoded files of `sources`, or None if they are to be read by seeking."""
    if not cache and decoded.size(sources, SAMPLE_RATE) > _SMALL_BYTES:
        return None
    cure = "With --set cache=false, crops are decoded as they are needed, which is slower."
    return decoded.store(sources, SAMPLE_RATE, cure if cache else "")


class Recordings:
    """Random access to recordings, in float16.

    `kept` has, by number, the (start, end) stretches of those that are not whole. They are joined.
    """

    def __init__(
        self,
        paths: Sequence[Path],
        kept: Mapping[int, Sequence[tuple[float, float]]] | None = None,
        *,
        cache: bool = False,
    ) -> None:
        self.paths, sources = list(paths), check(paths)
        self._decoded = cached(sources, cache=cache)
        stretches = [(kept or {}).get(n, [(0.0, each.seconds)]) for n, each in enumerate(sources)]
        self._stretches = [np.round(np.array(each) * SAMPLE_RATE).astype(int) for each in stretches]
        self.lengths = [max(1, int(np.diff(each).sum())) for each in self._stretches]

    def __len__(self) -> int:
        return len(self.paths)

    def crop(self, index: int, start: int, samples: int) -> np.ndarray:
        """`samples` from `start`, moved to fit. A recording shorter than that repeats."""
        length = self.lengths[index]
        if length < samples:
            return np.resize(np.roll(self._joined(index, 0, length), -start), samples)
        wave = self._joined(index, min(max(start, 0), length - samples), samples)
        return wave if len(wave) == samples else np.resize(wave, samples)

    def random_crop(self, index: int, samples: int, rng: np.random.Generator) -> np.ndarray:
        length = self.lengths[index]
        places = length if length < samples else length - samples + 1
        return self.crop(index, int(rng.integers(places)), samples)

    def _joined(self, index: int, start: int, samples: int) -> np.ndarray:
        pieces = []
        for first, last in self._stretches[index]:
            if (count := min(samples, last - first - start)) > 0:
                pieces.append(self._read(index, first + start, count))
                samples -= count
            start = max(0, start - (last - first))
        if len(pieces) == 1:
            return pieces[0]
        return np.concatenate([np.empty(0, decoded.DTYPE), *pieces])

    def _read(self, index: int, start: int, samples: int) -> np.ndarray:
        if self._decoded:
            return decoded.read(self._decoded[index], start, samples)
        path, offset, duration = self.paths[index], start / SAMPLE_RATE, samples / SAMPLE_RATE
        return decoded.narrow(audio.load(path, SAMPLE_RATE, offset=offset, duration=duration), path)
