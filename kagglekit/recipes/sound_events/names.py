"""Find the recording that a list means, whatever suffix and leading folders it gives it."""

from collections.abc import Iterable
from pathlib import PurePosixPath

from kagglekit import audio

SUFFIXES = audio.FINDABLE | {".npy"}


def bare(name: str) -> str:
    """`name` without a recording's suffix: `a.wav` in a list may be `a.npy` on the disk."""
    suffix = PurePosixPath(name).suffix
    return name.removesuffix(suffix) if suffix.lower() in SUFFIXES else name


class Names:
    def __init__(self, names: Iterable[str]) -> None:
        self._by_stem: dict[str, list[tuple[list[str], str]]] = {}
        for name in names:
            *folders, stem = bare(name).split("/")
            self._by_stem.setdefault(stem, []).append((folders[::-1], name))

    def meant_by(self, wanted: str, *, loosely: bool = False) -> list[str]:
        """The names that agree best with `wanted`, read from the end. Several are a doubt.

        One path must end with the other, unless they are compared `loosely`.
        """
        *folders, stem = bare(wanted).split("/")
        ranks = {}
        for own, name in self._by_stem.get(stem, []):
            same = [a == b for a, b in zip(own, reversed(folders), strict=False)]
            if loosely or all(same):
                shared = [*same, False].index(False)
                ranks[name] = (shared, shared == len(own) == len(folders), name == wanted)
        return [name for name, rank in ranks.items() if rank == max(ranks.values())]
