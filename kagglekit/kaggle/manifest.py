"""Each dataset of a bundle lists its files and their hashes. The notebook pins that list."""

from pathlib import Path
from typing import Any

from kagglekit import files
from kagglekit.errors import InputError, some

NAME = "manifest.json"
METADATA = "dataset-metadata.json"


def stored(name: str) -> str:
    """The name that Kaggle leaves a file with. Bundles use it from the start."""
    return name.replace("+", "")


def _names(folder: Path) -> list[str]:
    found = (path for path in folder.rglob("*") if path.is_file() and path.name != ".DS_Store")
    return sorted({path.relative_to(folder).as_posix() for path in found} - {NAME, METADATA})


def write(folder: Path, **notes: Any) -> str:
    """List what `folder` holds. Returns the manifest's own hash."""
    hashes = {name: files.digest_file(folder / name) for name in _names(folder)}
    files.write_json(folder / NAME, {"kagglekit": 1, **notes, "files": hashes})
    return files.digest_file(folder / NAME)


def read(folder: Path) -> dict[str, Any]:
    return dict(files.read_json(folder / NAME))


def unlisted(folder: Path) -> list[Path]:
    listed = read(folder)["files"]
    return [folder / name for name in _names(folder) if name not in listed]


def verify(folder: Path, digest: str) -> None:
    """Fail unless `folder` holds exactly what the manifest with `digest` lists."""
    if files.digest_file(folder / NAME) != digest:
        raise InputError(f"{folder} is not the one that this notebook expects. Bundle again.")
    for name, expected in read(folder)["files"].items():
        if not (folder / name).is_file() or files.digest_file(folder / name) != expected:
            raise InputError(f"{folder / name} is missing or has changed. Bundle again.")
    if extra := unlisted(folder):
        raise InputError(
            f"{some(extra)} would be uploaded but was not bundled. "
            "Remove it, or bundle it with --file."
        )
