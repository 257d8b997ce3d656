"""Keep a local copy of a directory or zip archive on Drive up to date."""

import logging
import os
import shutil
import zipfile
from collections.abc import Callable
from pathlib import Path

from kagglekit import files
from kagglekit.errors import InputError

log = logging.getLogger(__name__)
# By relative path: a file's size, and its modification time or CRC.
Listing = dict[str, list[int]]


def synchronize(source: Path, target: Path) -> None:
    """Make the directory `target` match `source`, copying only the files that have changed.

    Files that the user added to `target` stay.

    Raises:
        InputError: if `source` is a corrupt archive.
    """
    if source.is_dir():
        _update(source, target, _list_directory(source), lambda name: _copy(source, target, name))
        return
    try:
        with zipfile.ZipFile(source) as archive:
            entries = [entry for entry in archive.infolist() if not entry.is_dir()]
            listing = {entry.filename: [entry.file_size, entry.CRC] for entry in entries}
            _update(source, target, listing, lambda name: archive.extract(name, target))
    except zipfile.BadZipFile as error:
        raise InputError(f"Cannot unpack {source}: {error}. Upload it again.") from None


def _list_directory(directory: Path) -> Listing:
    listing = {}
    for parent, _, names in os.walk(directory, followlinks=True):
        for path in (Path(parent, name) for name in names):
            stat = path.stat()
            listing[path.relative_to(directory).as_posix()] = [stat.st_size, stat.st_mtime_ns]
    return listing


def _copy(source: Path, target: Path, name: str) -> None:
    (target / name).parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(source / name, target / name)


def _update(source: Path, target: Path, listing: Listing, copy: Callable[[str], object]) -> None:
    record = target.with_name(f"{target.name}.json")
    previous: Listing = files.read_json(record) if record.exists() else {}
    current = {
        name: signature
        for name, signature in listing.items()
        if previous.get(name) == signature and (target / name).is_file()
    }
    outdated = [name for name in listing if name not in current]
    if outdated:
        log.warning("Copying %d files of %s to the local disk.", len(outdated), source)
    with files.writing(target):
        target.mkdir(parents=True, exist_ok=True)
        for name in previous.keys() - listing.keys():
            _remove_file(target, name)
        # Until it is complete, a file has no signature, so an interrupted copy is repeated.
        files.write_json(record, current | {name: [] for name in outdated})
        for name in outdated:
            copy(name)
        files.write_json(record, listing)


def _remove_file(target: Path, name: str) -> None:
    """Remove `target`/`name`, and the directories that this leaves empty."""
    path = (target / name).resolve()
    if not path.is_relative_to(target.resolve()):  # An archive's names may contain "..".
        return
    path.unlink(missing_ok=True)
    for parent in path.parents:
        if parent == target.resolve() or not parent.is_dir() or any(parent.iterdir()):
            break
        parent.rmdir()
