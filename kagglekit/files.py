"""Files that appear whole or not at all, and digests that tell when one has changed."""

import errno
import hashlib
import json
import os
import platform
import re
import shutil
import tempfile
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import IO, Any

import platformdirs

from kagglekit.errors import InputError

PathLike = str | os.PathLike[str]
PARTIAL = ".partial-"
# How a full disk shows in an error. OpenVINO has by then deleted its files, so a probe finds room.
_FULL = {words: words for words in map(os.strerror, (errno.ENOSPC, errno.EDQUOT, errno.EFBIG))}
_FULL["iostream error"] = "the disk seems to be full"
_BLOCK = bytes(4096)


def as_path(value: Any, name: str) -> Path:
    """An argument that people mistake for a place to give a data frame."""
    if not isinstance(value, str | os.PathLike):
        raise InputError(f"{name} must be a path, not a {type(value).__name__}. Save it to a file.")
    return Path(value)


@contextmanager
def writing(path: Path | None = None) -> Iterator[None]:
    """Report a full disk as a mistake with a cure, in whichever way a library trips over it."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        # Native writers keep only the system's words, or not even those.
        said = f"{error} {_probe(path) if path else ''}"
        if not (reason := next((_FULL[words] for words in _FULL if words in said), None)):
            raise
        where = path or getattr(error, "filename", None) or "a file"
        cached = Path(str(where)).is_relative_to(cache_folder())
        raise InputError(
            f"Cannot write {where}: {reason}. Free space on that disk"
            f"{' or set KAGGLEKIT_CACHE to another' * cached}, and run the same command again. "
            "What was finished is kept."
        ) from None


def _probe(path: Path) -> OSError | None:
    """Why nothing more can be written beside `path`, if that is so."""
    folder = next((each for each in path.absolute().parents if each.is_dir()), None)
    try:
        with tempfile.TemporaryFile(dir=folder) as file:
            file.write(16 * _BLOCK)
    except OSError as error:
        return error
    return None


@cache
def _machine() -> str:
    """A name for the place where this process's number means this process."""
    return digest(platform.node(), Path("/proc/self/ns/pid").resolve().name)[:6]


def remove(path: Path) -> None:
    """Delete a file or a folder, if it is there."""
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        with suppress(FileNotFoundError, NotADirectoryError):
            path.unlink()


def sweep(partials: Iterable[Path], *, of_any_machine: bool = False) -> None:
    """Delete those of `partials` whose writers were killed."""
    for path in list(partials):
        import psutil

        writer = re.match(rf"{PARTIAL}{_machine()}-(\d+)-", path.name)
        if not psutil.pid_exists(int(writer[1])) if writer else of_any_machine:
            with suppress(PermissionError):
                remove(path)


@cache  # Once for each folder, since one may get thousands of files.
def _tidy(folder: Path) -> None:
    sweep(folder.glob(f"{PARTIAL}*"))


@contextmanager
def beside(path: Path) -> Iterator[Path]:
    """Yield a free, hidden name in `path`'s folder. Whatever has it afterwards is deleted."""
    # It ends as `path` does, since some writers insist on their suffix.
    writer = f"{_machine()}-{os.getpid()}-{uuid.uuid4().hex[:6]}"
    partial = path.with_name(f"{PARTIAL}{writer}-{path.name}")
    try:
        with writing(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            _tidy(path.parent.absolute())
            yield partial
    finally:
        remove(partial)


def settle(path: Path) -> None:
    """Make sure that a file just written is whole, and that a power cut will not lose it."""
    with path.open("rb+") as file:
        # libsndfile says nothing if the disk fills as it closes a file. Then no more fits.
        size = file.seek(0, os.SEEK_END)
        file.write(_BLOCK)
        file.truncate(size)
        os.fsync(file.fileno())


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path that becomes `path` once the block has succeeded."""
    with beside(path) as partial:
        yield partial
        settle(partial)
        partial.replace(path)


@contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """Yield an empty folder that becomes `path` once the block has succeeded.

    If another process has made `path` in the meantime, that one stays.
    """
    existed = path.exists()
    with beside(path) as partial:
        partial.mkdir()
        yield partial
        try:
            partial.rename(path)
        except OSError:
            if existed or not path.is_dir():
                raise


def discard(folder: Path) -> None:
    """Delete `folder`, if it is there, so that nobody ever finds half of it."""
    if folder.exists():
        with beside(folder) as partial:
            folder.rename(partial)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as partial:
        partial.write_text(text, encoding="utf-8", newline="")


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None


def write_json(path: Path, value: object) -> None:
    write_text(path, json.dumps(value, indent=2, allow_nan=False) + "\n")


def read_json(path: Path) -> Any:
    try:
        return json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise InputError(f"{path} is damaged ({error}). Copy it again.") from None


def digest_file(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None


def digest(*values: object) -> str:
    """The SHA-256 of values that JSON can hold."""
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()


def cache_folder() -> Path:
    """Where results that can be computed again are kept."""
    return Path(os.environ.get("KAGGLEKIT_CACHE") or platformdirs.user_cache_dir("kagglekit"))


@contextmanager
def scratch(what: str) -> Iterator[IO[bytes]]:
    """A file in the cache with no name, so that its space is freed however the process ends."""
    folder = cache_folder()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=folder) as file:
            yield file
    except OSError as error:
        raise InputError(
            f"Cannot keep {what} in {folder}: {error.strerror}. Free space there, or set "
            "KAGGLEKIT_CACHE to another folder."
        ) from None
