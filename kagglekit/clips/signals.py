"""Decode every recording once, into a file on the local disk that clips are read from."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from tqdm.auto import tqdm

from kagglekit import files, threads
from kagglekit.clips import cutting
from kagglekit.clips.config import Config
from kagglekit.clips.kind import Kind, Piece
from kagglekit.errors import InputError, refuse_recordings

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Signals:
    """`pieces` has each one's file, trace, time and its samples' range, `first` to `last`."""

    samples: np.ndarray
    pieces: pd.DataFrame
    digests: list[str]

    def clips(self, length: int) -> pd.DataFrame:
        """The clips that are not silent: their pieces' columns, and the `place` of each."""
        rows = [
            (piece, first + start, cutting.level(clip))
            for piece, (first, last) in enumerate(
                self.pieces[["first", "last"]].to_numpy().tolist()
            )
            for start, clip in cutting.cut([self.samples[first:last]], length)
        ]
        piece, place, level = map(np.array, zip(*rows, strict=True))
        clips = self.pieces.iloc[piece].assign(place=place)
        heard = cutting.audible(level, clips["trace"].to_numpy(), clips["file"].to_numpy())
        if not heard.all():
            log.info("%d of %d clips are silent, and are left out.", (~heard).sum(), len(heard))
        return clips[heard].reset_index(drop=True)


def _read(kind: Kind, config: Config, path: Path) -> tuple[str, list[Piece]] | InputError:
    try:
        pieces = [each._replace(blocks=list(each.blocks)) for each in kind.read(path, config)]
        return files.digest_file(path), pieces
    except InputError as error:
        return error


def decode(kind: Kind, paths: Sequence[Path], config: Config) -> Signals:
    """The signals of `paths`, or one error that lists the files that cannot be used."""
    read, cores = partial(_read, kind, config), threads.cores()
    results = threads.map_ahead(read, paths, workers=cores, ahead=2 * cores)
    rows, digests, problems, end = [], [], [], 0
    traces: dict[tuple[int, str], int] = {}
    with files.scratch("the decoded recordings (4 bytes a sample)") as store:
        for file, result in enumerate(tqdm(results, "decoding", len(paths), delay=5)):
            if isinstance(result, InputError):
                problems.append(result)
                continue
            digests.append(result[0])
            for piece in result[1]:
                first = end
                end += sum(store.write(block.tobytes()) for block in piece.blocks) // 4
                trace = traces.setdefault((file, piece.trace), len(traces))
                rows.append((file, trace, piece.time, first, end))
        refuse_recordings(problems)
        store.flush()
        samples = np.asarray(np.memmap(store, np.float32, "r"))
    pieces = pd.DataFrame(rows, columns=["file", "trace", "time", "first", "last"])
    return Signals(samples, pieces.astype({"time": float}), digests)
