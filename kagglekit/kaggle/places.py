"""Where a notebook is running, and where its inputs and outputs are there."""

import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Literal

from kagglekit import files
from kagglekit.errors import InputError, some
from kagglekit.files import PathLike
from kagglekit.inference.budget import Budget
from kagglekit.kaggle import manifest, staging

# A rehearsal that cannot mount /kaggle sets this to the folder that stands in for /.
ROOT_VARIABLE = "KAGGLEKIT_ROOT"
# A bundle's first cell sets each of these to a dataset's folder, once it has checked it.
MODELS_VARIABLE, WHEELS_VARIABLE = "KAGGLEKIT_MODELS", "KAGGLEKIT_WHEELS"


def _root() -> Path:
    return Path(os.environ.get(ROOT_VARIABLE, "/"))


def where() -> Literal["kaggle", "colab", "local"]:
    # Kaggle's image is built on Colab's, and can set Colab's variables too.
    if os.environ.get("KAGGLE_KERNEL_RUN_TYPE"):
        return "kaggle"
    return "colab" if os.environ.get("COLAB_RELEASE_TAG") else "local"


def _unattended() -> bool:
    return where() == "kaggle" and os.environ["KAGGLE_KERNEL_RUN_TYPE"].lower() != "interactive"


def is_rerun(test_files: bool = False) -> bool:
    """Whether this is the hidden rerun.

    Kaggle does not document its variable, so say whether there are `test_files` that a commit
    run would lack.
    """
    flag = os.environ.get("KAGGLE_IS_COMPETITION_RERUN", "").lower()
    return flag not in ("", "0", "false") or (test_files and _unattended())


def budget(minutes: float | None) -> Budget:
    """A budget that counts, as Kaggle's limit does, from the start of an unattended notebook.

    In any other notebook it counts from now.
    """
    import psutil

    return Budget(minutes, time.time() - psutil.Process().create_time() if _unattended() else 0)


def mounts(name: str) -> tuple[str, str]:
    """The flat and the nested place, below /kaggle/input, of a competition, dataset or model."""
    owner, _, rest = name.partition("/")
    kind = "competitions" if not rest else "models" if "/" in rest else "datasets"
    return rest or owner, f"{kind}/{name}"


def input(name: PathLike) -> Path:
    """The folder of an input: a competition's slug, `OWNER/DATASET`, a model's handle, or a path.

    On Kaggle it is found under either mount layout. On Colab it is brought to the local disk,
    from Drive's kagglekit folder or else from Kaggle. Anywhere else it is a folder of that name.
    """
    path = Path(name).expanduser()
    if where() == "colab":
        return _on_local_disk(path)
    places, cure = [path, Path(path.name)], "Give the path of its folder."
    if where() == "kaggle" and not path.is_absolute():
        root = _root() / "kaggle/input"
        # Inputs can hold millions of files, so nothing is searched below an owner.
        places = [*(root / place for place in mounts(path.as_posix())), path]
        if len(owned := sorted(root.glob(f"datasets/*/{path}"))) > 1:
            raise InputError(f"{some(owned)} are all attached. Name one as OWNER/{path}.")
        places, cure = [*reversed(places[:2]), *owned, path], "Attach it with Add Input."
    elif path.is_absolute():
        places = [path]
    if found := next((place for place in places if place.is_dir()), None):
        return found
    if path.is_file():
        raise InputError(f"{name} is a file. Give the path of its folder.")
    tried = "" if set(places) == {path} else f" at {some(dict.fromkeys(places))}"
    raise InputError(f"Cannot find {name}{tried}. {cure}")


def _drive() -> Path:
    mount = _root() / "content/drive"
    if not (mount / "MyDrive").is_dir():
        from google.colab import drive

        drive.mount(str(mount))
    return mount / "MyDrive/kagglekit"


def _on_local_disk(path: Path) -> Path:
    """Drive is far too slow to train from."""
    if path.is_dir() and not path.resolve().is_relative_to(_root() / "content/drive"):
        return path
    stored = _drive() / path
    source = next((each for each in (Path(f"{stored}.zip"), stored) if each.exists()), None)
    if source is None:
        if path.is_absolute() or len(path.parts) > 2:
            raise InputError(f"Cannot find {stored}. Check the path.")
        import kagglehub

        fetch = kagglehub.dataset_download if path.parent.name else kagglehub.competition_download
        return Path(fetch(path.as_posix()))
    local = _root() / "content/kagglekit-input" / f"{source.stem}-{files.digest(str(source))[:8]}"
    staging.synchronize(source, local)
    inside = [entry for entry in local.iterdir() if entry.name != "__MACOSX"]
    return inside[0] if source.is_file() and len(inside) == 1 and inside[0].is_dir() else local


def output(name: PathLike) -> Path:
    """A place for `name` that outlives the notebook: /kaggle/working, Drive, or as given."""
    path = Path(name).expanduser()
    if where() == "colab":
        return _drive() / path
    return _root() / "kaggle/working" / path if where() == "kaggle" else path


def runs() -> list[Path]:
    """The runs that were bundled with this notebook, in order. Outside a bundle there are none."""
    if not (folder := os.environ.get(MODELS_VARIABLE)):
        return []
    return [Path(folder, name) for name in manifest.read(Path(folder))["runs"]]


def file(path: PathLike) -> Path:
    """The shipped copy of what `bundle --file` was given as `path`; outside a bundle, `path`."""
    if not (folder := os.environ.get(MODELS_VARIABLE)):
        return Path(path)
    # A file may have been shipped by itself, or inside any of its folders.
    parts = Path(manifest.stored(os.fspath(path))).parts
    for start in range(Path(path).is_absolute(), len(parts)):
        if (shipped := Path(folder, "files", *parts[start:])).exists():
            return shipped
    raise InputError(f"{path} is not in this bundle. Bundle it again with --file {path}.")


def recordings(
    folder: Path, within: str, find: Callable[[Path], list[Path]]
) -> tuple[list[Path], list[str]]:
    """What to predict on, and its names: one file, or all that `find` has in `folder`/`within`."""
    if folder.is_file():
        return [folder], [folder.name]
    if Path(within).is_absolute():
        raise InputError(f"within={within} must be a folder below {folder}, such as test.")
    paths = find(place) if (place := folder / within).is_dir() else []
    # A commit run's test folder is empty.
    if not paths and not (place.is_dir() and where() == "kaggle" and not is_rerun()):
        raise InputError(f"{place} holds no recordings. Name a folder of them, or one file.")
    return paths, [path.relative_to(folder).as_posix() for path in paths]
