"""A bundle on disk: open one and verify it, or find out whether a folder may be replaced by one."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kagglekit import files
from kagglekit.errors import InputError, some
from kagglekit.files import PathLike
from kagglekit.kaggle import manifest

RECORD = "bundle.json"
KERNEL_METADATA = "kernel-metadata.json"
# All that `bundle` and `rehearse` write.
FOLDERS = ("library", "wheels", "models", "notebook", "rehearsal")


@dataclass(frozen=True)
class Bundle:
    path: Path
    record: dict[str, Any]

    def __fspath__(self) -> str:
        return str(self.path)

    def __str__(self) -> str:
        lines = []
        for role, (name, _) in self.datasets.items():
            size = sum(p.stat().st_size for p in (self.path / role).rglob("*") if p.is_file())
            lines.append(f"{self.path / role}: the dataset {name}, {size / 1e6:.1f} MB")
        inputs = f", on {self.record['data']}" if self.record["data"] else ""
        return "\n".join([*lines, f"{self.notebook}: the notebook {self.kernel['id']}{inputs}"])

    __repr__ = __str__

    @property
    def datasets(self) -> dict[str, tuple[str, str]]:
        """By role, which is also its folder: the dataset's id, and its manifest's hash."""
        return {role: (name, digest) for role, (name, digest) in self.record["datasets"].items()}

    @property
    def kernel(self) -> dict[str, Any]:
        return dict(files.read_json(self.path / "notebook" / KERNEL_METADATA))

    @property
    def notebook(self) -> Path:
        return self.path / "notebook" / str(self.kernel["code_file"])


def _record(folder: Path) -> dict[str, Any] | None:
    record = files.read_json(folder / RECORD) if (folder / RECORD).is_file() else None
    return record if isinstance(record, dict) and "kagglekit" in record else None


def load(path: PathLike) -> Bundle:
    """Open a bundle, once every dataset in it has been checked against its manifest."""
    folder = Path(path)
    if not (record := _record(folder)):
        raise InputError(f"{folder} has no {RECORD}. Name a folder that `kagglekit bundle` wrote.")
    bundle = Bundle(folder, record)
    for role, (name, digest) in bundle.datasets.items():
        manifest.verify(folder / role, digest)
        if files.read_json(folder / role / manifest.METADATA).get("id") != name:
            raise InputError(f"The notebook expects {folder / role} to be {name}. Bundle again.")
    # Left out, it means true, and the notebook cannot be submitted.
    if bundle.kernel.get("enable_internet") not in (False, "false"):
        raise InputError(
            f"Set enable_internet to false in {folder / 'notebook' / KERNEL_METADATA}."
        )
    return bundle


def refuse_to_lose(folder: Path) -> None:
    """Fail unless `folder` is new, empty, or a bundle that nobody has added to or edited."""
    if not (record := _record(folder)):
        if folder.is_file() or any(not path.name.startswith(".") for path in folder.glob("*")):
            raise InputError(f"{folder} exists and is not a bundle. Give a new or empty folder.")
        return
    roles = [role for role in record["datasets"] if (folder / role / manifest.NAME).is_file()]
    theirs = [path for role in roles for path in manifest.unlisted(folder / role)]
    theirs += [
        path
        for path in (folder / "notebook").glob("[!.]*")
        if not path.is_file() or files.digest_file(path) != record["notebook"].get(path.name)
    ]
    if theirs:
        raise InputError(
            f"{some(theirs)} was added or edited by hand, and would be lost. Move it out of "
            f"{folder}, and name it with --notebook or --file."
        )
