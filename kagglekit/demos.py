"""Where a demo's generated data goes."""

from collections.abc import Callable
from pathlib import Path

from kagglekit import files
from kagglekit.errors import InputError
from kagglekit.files import PathLike

_MARK = "GENERATED.txt"


def data_folder(folder: PathLike, generate: Callable[[Path], object], note: str) -> Path:
    """`folder`/data, filled by `generate` and marked with `note`, unless an earlier demo has."""
    folder = Path(folder)
    data, held = folder / "data", folder.is_file() or any(folder.glob("[!.]*"))
    if not (data / _MARK).exists():
        if held:
            raise InputError(f"{folder} holds other files. Give the demo a new or empty folder.")
        with files.new_folder(data) as partial:
            generate(partial)
            (partial / _MARK).write_text(f"{note}\n")
    return data
