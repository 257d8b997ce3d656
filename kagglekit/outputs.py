"""Where predictions may be written: never over the data or a run."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from kagglekit import files
from kagglekit.errors import InputError


def check(path: Path, inputs: Sequence[Path]) -> None:
    """Refuse `path` now, and not after an hour of predicting."""
    parent = next(folder for folder in path.absolute().parents if folder.exists())
    if path.is_dir():
        raise InputError(f"Cannot write {path}: that folder exists. Give --out a new name.")
    if not parent.is_dir() or not os.access(parent, os.W_OK):
        raise InputError(f"Cannot write {path}. Name a file in a folder that you may write to.")
    if (owner := _owner(path, inputs)) and not _receipt(path).exists():
        raise InputError(
            f"{path} is a file of {owner}, and is not known as an earlier prediction. Give --out "
            "another name, or delete the file."
        )


def remember(path: Path, inputs: Sequence[Path]) -> None:
    """Note predictions that lie among the inputs, so that the next ones may replace them."""
    # Without the note nothing is lost: the file is only refused.
    with suppress(OSError, InputError):
        if _owner(path, inputs):
            files.write_text(_receipt(path), "")


def _owner(path: Path, inputs: Sequence[Path]) -> Path | None:
    place = path.parent.resolve() / path.name
    holders = (each for each in inputs if place.is_relative_to(each.resolve()))
    return next(holders, None) if path.is_file() else None


def _receipt(path: Path) -> Path:
    return files.cache_folder() / "predictions" / files.digest(path.name, files.digest_file(path))
