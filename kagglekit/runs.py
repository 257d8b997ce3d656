"""The run folder: claim one for training, or open a finished one. docs/runs.md has the format."""

import os
import platform
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from importlib import metadata
from itertools import zip_longest
from pathlib import Path
from typing import Any, TypeVar

import filelock

from kagglekit import __version__, files, processes
from kagglekit.errors import InputError, some
from kagglekit.files import PathLike
from kagglekit.parts import RUN_RECORD
from kagglekit.settings import Fold, Member

FORMAT = 1
FIRST_RELEASE = "0.1.0.dev0"
_LOCK = ".lock"
_LIBRARIES = ("accelerate", "numpy", "soundfile", "soxr", "timm", "torch", "torchaudio")
_CURE = "Nothing was touched. Give another output folder, or delete this one to start again."


@dataclass(frozen=True)
class Run:
    """A run folder. `metrics.json` is written last, and marks it finished."""

    path: Path

    def __fspath__(self) -> str:
        return str(self.path)

    @cached_property
    def record(self) -> dict[str, Any]:
        record = files.read_json(self.path / RUN_RECORD)
        version = record.get("format") if isinstance(record, dict) else None
        if version != FORMAT:
            raise InputError(
                f"{self.path} has run format {version}, and kagglekit {__version__} reads format "
                f"{FORMAT}. Upgrade kagglekit."
            )
        return dict(record)

    @property
    def recipe(self) -> str:
        return str(self.record["recipe"])

    @property
    def settings(self) -> dict[str, Any]:
        return dict(self.record["settings"])

    @property
    def classes(self) -> list[str]:
        """The classes that are predicted, in the order of the models' outputs."""
        return list(self.record["classes"])

    @property
    def finished(self) -> bool:
        return (self.path / "metrics.json").is_file()

    @property
    def metrics(self) -> dict[str, Any]:
        return dict(files.read_json(self.path / "metrics.json"))

    def model_folder(self, member: str, fold: Fold) -> Path:
        return self.path / "models" / member / f"fold-{fold}"

    def stage_folder(self, stage: str) -> Path:
        return self.path / "stages" / stage

    @processes.once
    def pin(self, name: str, value: object) -> None:
        """Record an input that is known only after the start, or refuse one that has changed."""
        path = self.path / f"{name}.json"
        if not path.exists():
            if not self.finished:
                files.write_json(path, value)
        elif files.read_json(path) != value:
            raise InputError(f"{self.path} was trained with other {name}. {_CURE}")

    @processes.once
    def finish(self, metrics: Mapping[str, Any]) -> None:
        files.write_json(self.path / "metrics.json", metrics)


@dataclass(frozen=True)
class StoredModel:
    """One member on one fold. Its `model.json` is written last, and marks it finished."""

    run: Run
    member: Member
    fold: Fold

    @property
    def name(self) -> str:
        return f"{self.member.name}/fold-{self.fold}"

    @property
    def folder(self) -> Path:
        return self.run.model_folder(self.member.name, self.fold)

    @property
    def finished(self) -> bool:
        return (self.folder / "model.json").is_file()

    @cached_property
    def record(self) -> dict[str, Any]:
        return dict(files.read_json(self.folder / "model.json"))


ModelT = TypeVar("ModelT", bound=StoredModel)


def by_preference(each_run: Iterable[Iterable[ModelT]]) -> list[ModelT]:
    """Each member's first fold, then each one's second: a short list is then still a varied one."""
    members: dict[tuple[int, str], list[ModelT]] = {}
    for number, models in enumerate(each_run):
        for model in models:
            members.setdefault((number, model.member.name), []).append(model)
    return [model for turn in zip_longest(*members.values()) for model in turn if model]


def load(path: PathLike) -> Run:
    """Open a finished run."""
    run = Run(Path(path))
    if not (run.path / RUN_RECORD).is_file():
        raise InputError(f"{run.path} has no {RUN_RECORD}. Name a folder that training wrote.")
    if run.record and not run.finished:
        raise InputError(f"{run.path} is unfinished. Run its training command again to resume.")
    return run


def restore_folds(
    path: PathLike | None, digests: Iterable[str], folds: Any, file_name: str = "folds.csv"
) -> Any:
    """Return `folds`, or the stored ones if the first release started the run in `path`.

    That release assigned some folds differently, and its runs must still resume.

    Args:
        digests: one for each example. The stored table must have the same.
        file_name: of that table, in the run directory or in one of its stages.
    """
    from kagglekit import tables

    if path is None or not Path(path, RUN_RECORD).is_file():
        return folds
    run = Run(Path(path))
    if run.record["versions"]["kagglekit"] != FIRST_RELEASE:
        return folds
    for table_path in (*run.path.glob(file_name), *run.path.glob(f"stages/*/{file_name}")):
        table = tables.read(table_path, ["digest", "fold"])
        if list(table["digest"]) == list(digests):
            return table["fold"].to_numpy().astype(int)
    return folds


def load_all(paths: PathLike | Sequence[PathLike]) -> list[Run]:
    """Open one finished run, or several of one recipe."""
    opened = [load(path) for path in ([paths] if isinstance(paths, str | os.PathLike) else paths)]
    if len(names := {each.recipe for each in opened}) != 1:
        raise InputError(f"Name one or more runs of one recipe, not of {sorted(names)}.")
    return opened


@contextmanager
def claim(
    path: PathLike, identity: Mapping[str, Any], libraries: Sequence[str] = ()
) -> Iterator[Run]:
    """Hold a folder for training: a new one, or one that was started with the same `identity`.

    `identity` is all that decides the result: recipe, settings, and digests of data and code.
    The versions of those `libraries` that are installed are recorded beside the usual ones.
    """
    run = Run(Path(path))
    with _by_the_first(lambda: _holding(run, identity, libraries)):
        if processes.count() > 1:
            _require_shared(run)
            processes.each(lambda: _refuse_changes(run, identity))
        yield run


def reserve(folder: Path) -> AbstractContextManager[None]:
    """Keep other processes from training or reserving in `folder`."""
    return _by_the_first(lambda: _locked(folder))


@contextmanager
def _by_the_first(context: Callable[[], AbstractContextManager[None]]) -> Iterator[None]:
    with ExitStack() as held:
        processes.once(lambda: held.enter_context(context()))()
        yield


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    try:
        with files.writing(folder):
            folder.mkdir(parents=True, exist_ok=True)
            # One object a folder, so that a stage can claim what its caller already holds.
            lock = filelock.FileLock(folder.resolve() / _LOCK, timeout=0, is_singleton=True)
            lock.acquire()
    except filelock.Timeout:
        raise InputError(f"Another process is working in {folder}. Wait, or stop it.") from None
    except OSError as error:
        raise InputError(f"Cannot write to {folder}: {error.strerror}. Choose another.") from None
    try:
        yield
    finally:
        lock.release()


def _require_shared(run: Run) -> None:
    def listing() -> list[str]:
        return sorted(path.relative_to(run.path).as_posix() for path in run.path.rglob("*.json"))

    if len(set(map(tuple, processes.each(listing)))) > 1:
        raise InputError(f"The machines see different folders at {run.path}. Use a shared disk.")


@contextmanager
def _holding(run: Run, identity: Mapping[str, Any], libraries: Sequence[str]) -> Iterator[None]:
    if run.finished:
        _refuse_changes(run, identity)
        yield
        return
    # In this order, since another process may be starting here, and writes the record first.
    if run.path.exists() and _holds_files(run.path) and not (run.path / RUN_RECORD).exists():
        raise InputError(f"{run.path} exists and is not a run folder. Give a new or empty folder.")
    with _locked(run.path):
        if (run.path / RUN_RECORD).exists():
            _refuse_changes(run, identity)
        else:
            versions = {"kagglekit": __version__, "python": platform.python_version()}
            for name in (*_LIBRARIES, *libraries):
                with suppress(metadata.PackageNotFoundError):
                    versions[name] = metadata.version(name)
            record = {"format": FORMAT, **identity, "versions": versions}
            files.write_json(run.path / RUN_RECORD, record)
        files.sweep(run.path.rglob(f"{files.PARTIAL}*"), of_any_machine=True)
        yield


def _holds_files(path: Path) -> bool:
    return not path.is_dir() or any(not entry.name.startswith(".") for entry in path.iterdir())


def _refuse_changes(run: Run, identity: Mapping[str, Any]) -> None:
    changes = [text for key in identity for text in _diff(key, run.record.get(key), identity[key])]
    if changes:
        state = "holds a finished run" if run.finished else "was started"
        raise InputError(f"{run.path} {state} with other inputs: {some(changes)}. {_CURE}")


def _diff(name: str, old: Any, new: Any) -> Iterator[str]:
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            yield from _diff(f"{name}.{key}", old.get(key), new.get(key))
    elif name.endswith("members") and len(old or ()) == len(new):
        for index, pair in enumerate(zip(old, new, strict=True)):
            yield from _diff(f"{name}.{index}", *pair)
    elif old != new:
        brief = len(f"{old}{new}") < 100
        yield f"{name} was {old} and is now {new}" if brief else f"{name} changed"
