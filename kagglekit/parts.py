"""A user's own backbone, loss or augmentation, named as `module:attribute`."""

import importlib
import importlib.util
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import reduce
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator

from kagglekit import files
from kagglekit.errors import InputError

RUN_RECORD = "run.json"


def _as_path(part: Any) -> Any:
    return f"{part.__module__}:{part.__qualname__}" if hasattr(part, "__qualname__") else part


# A setting that takes a built-in name, an import path, or the class or function itself.
Part = Annotated[str, BeforeValidator(_as_path)]


def is_path(name: str) -> bool:
    return re.fullmatch(r"\w+(\.\w+)*:[\w.<>]+", name) is not None


@contextmanager
def _working_folder_importable() -> Iterator[None]:
    # A console script, unlike a notebook, does not look in the working folder.
    sys.path.append(here := str(Path.cwd()))
    importlib.invalidate_caches()
    try:
        yield
    finally:
        sys.path.remove(here)


def source(path: str) -> Path:
    """The file that defines `path`. Nothing is imported from inside a run folder to find it."""
    module = path.partition(":")[0]
    if module == "__main__" or "<" in path:
        raise InputError(
            f"{path} could not be imported again to resume or predict. Put it at the top level of "
            "a file (in a notebook: %%writefile my_parts.py) and name it as my_parts:Name."
        )
    names = module.split(".")
    with _working_folder_importable():
        # Finding a submodule imports its parents, so each is checked before the next.
        for depth in range(1, len(names) + 1):
            try:
                spec = importlib.util.find_spec(".".join(names[:depth]))
            except ModuleNotFoundError:
                spec = None
            if spec is None or (depth == len(names) and not spec.has_location):
                raise InputError(
                    f"Cannot find the module of {path}. Put {names[0]}.py in the working folder "
                    "or on PYTHONPATH."
                )
            found = Path(spec.origin or "/").resolve()
            if any(_is_run(folder) for folder in found.parents):
                raise InputError(
                    f"{found} lies inside a run folder, and code there is never executed. "
                    "If you trust it, copy it out."
                )
    return found


def _is_run(folder: Path) -> bool:
    return (folder / RUN_RECORD).is_file() and (folder / "folds.csv").is_file()


def source_digest(path: str) -> str:
    """A digest of the file that defines `path`, whichever line endings it was saved with."""
    return files.digest(source(path).read_bytes().replace(b"\r\n", b"\n").hex())


def load(path: str) -> Any:
    """Import the object that `path` names."""
    file, (module, _, attribute) = source(path), path.partition(":")
    with _working_folder_importable():
        imported = importlib.import_module(module)
    try:
        return reduce(getattr, attribute.split("."), imported)
    except AttributeError:
        raise InputError(f"{file} defines no {attribute}. Check the name in {path}.") from None


def build(path: str) -> Any:
    """The function that `path` names, or an instance of the class that it names."""
    part = load(path)
    return part() if isinstance(part, type) else part
