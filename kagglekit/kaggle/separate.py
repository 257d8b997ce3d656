"""An environment of its own, for a package that needs other versions than the image's."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from uv import find_uv_bin

from kagglekit import files
from kagglekit.errors import InputError, unknown
from kagglekit.kaggle import manifest, places


def variable(name: str) -> str:
    return f"KAGGLEKIT_{name.upper().replace('-', '_')}_PYTHON"


def exists(name: str) -> bool:
    """Whether `name` has an environment of its own, in the bundle or by its `variable`."""
    dataset = os.environ.get(places.WHEELS_VARIABLE)
    bundled = dataset and name in manifest.read(Path(dataset))["separate"]
    return bool(bundled or os.environ.get(variable(name)))


def python(name: str) -> Path:
    """The interpreter of the bundled environment `name`, installed offline on first use.

    Outside a bundle it is this interpreter. KAGGLEKIT_NAME_PYTHON names another, anywhere.
    """
    if given := os.environ.get(variable(name)):
        return Path(given).absolute()
    if not (dataset := os.environ.get(places.WHEELS_VARIABLE)):
        return Path(sys.executable)
    environments = manifest.read(Path(dataset))["separate"]
    if name not in environments:
        raise unknown("bundled environment", name, environments)
    lists = environments[name]
    wheels = lists.get("{}.{}".format(*sys.version_info), lists[max(lists)])
    # Not in /kaggle/working, which is small and is saved as the notebook's output.
    folder = Path(tempfile.gettempdir(), f"kagglekit-{name}-{files.digest(dataset, wheels)[:12]}")
    interpreter = folder / "bin/python"
    if not (folder / "ready").exists():
        # uv is several times as fast as pip, and needs no ensurepip, which the image lacks.
        _uv("venv", "--clear", "--python", sys.executable, folder)
        links = [folder / Path(wheel).name for wheel in wheels]
        for link, wheel in zip(links, wheels, strict=True):
            link.symlink_to(Path(dataset, manifest.stored(wheel)))
        _uv("pip", "install", "--no-index", "--no-deps", "--python", interpreter, *links)
        (folder / "ready").touch()
    return interpreter


def _uv(*arguments: str | Path) -> None:
    command = [find_uv_bin(), "--offline", "--no-config", "--no-cache", "--quiet", *arguments]
    if (done := subprocess.run(command, capture_output=True, text=True)).returncode:
        raise InputError(f"Cannot install the bundled environment: {done.stderr.strip()}")
