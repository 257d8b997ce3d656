"""Lay out /kaggle/input for a rehearsal: real folders, with a link for each of the user's files."""

import os
from collections import Counter
from collections.abc import Collection
from pathlib import Path

from kagglekit.errors import InputError
from kagglekit.kaggle import manifest, submission

_PLACEHOLDER_ROWS = 3
_FEW = 20


def _is_test(name: str) -> bool:
    return name.lower().startswith("test")


def mirror(source: Path, target: Path, *, skip: Collection[str] = ()) -> list[Path]:
    """Link the files of `source` as Kaggle would name them. Returns where the links lead."""
    source, outside = source.resolve(), []
    for parent, folders, names in os.walk(source, followlinks=True):
        place = Path(parent).relative_to(source)
        if not place.parts:
            folders[:] = [name for name in folders if name not in skip]
            names = [name for name in names if name not in skip]
        real, folder = Path(parent).resolve(), target / manifest.stored(str(place))
        folder.mkdir(parents=True, exist_ok=True)
        for name in names:
            path = real / name
            if not real.is_relative_to(source) or path.is_symlink():
                outside.append(path := path.resolve())
            try:
                (folder / manifest.stored(name)).symlink_to(path)
            except FileExistsError:
                raise InputError(f"Kaggle deletes + from names, and then two are {name}.") from None
    counts = Counter(path.parent for path in outside)
    return [source, *{p.parent if counts[p.parent] > _FEW else p for p in outside}]


def for_rerun(data: Path, stand_in: Path, target: Path) -> list[Path]:
    """`data`, with what a recipe wrote into `stand_in` in place of its test set."""
    replaced = [path.name for path in stand_in.iterdir()]
    return mirror(data, target, skip=replaced) + mirror(stand_in, target)


def for_commit(data: Path, stand_in: Path, target: Path) -> list[Path]:
    """`data` as a commit run sees it: no test files, and three placeholder rows."""
    tests = [path for path in data.iterdir() if _is_test(path.name)]
    folders = [path for path in tests if path.is_dir()]
    tables = [path for path in (*tests, data / submission.SAMPLE) if path.suffix == ".csv"]
    tables = [path for path in tables if path.is_file()]
    # Where test.csv names files, the placeholder rows' files are there, and so are the rest here.
    hidden = [] if any(_is_test(path.name) for path in tables) else folders
    visible = mirror(data, target, skip=[path.name for path in (*hidden, *tables)])
    for folder in hidden:
        (target / folder.name).mkdir()
    for path in tables:
        path = stand_in / path.name if (stand_in / path.name).exists() else path
        submission.read(path, rows=_PLACEHOLDER_ROWS).to_csv(target / path.name, index=False)
    return visible
