"""A Python environment that has, of what is installed here, only what Kaggle's image has.

The packages are links, so it takes a second to make and nothing is downloaded.
"""

import csv
import json
import os
import shutil
import subprocess
import sys
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name, parse_wheel_filename
from uv import find_uv_bin

from kagglekit.errors import InputError, some
from kagglekit.files import PathLike

_DESCRIBE = """
import json, os, sys
from packaging import markers, tags
print(json.dumps({
    "path": sys.path[1:],
    "base": [sys.base_prefix, os.path.realpath(sys.base_prefix)],
    "executable": os.path.realpath(sys.executable),
    "tags": [str(tag) for tag in tags.sys_tags()],
    "markers": markers.default_environment(),
}))
"""
_SCRIPT = "#!{python}\nimport sys\nfrom {module} import {first}\nsys.exit({attribute}())\n"
_TOOLS = ("ipykernel", "nbclient", "pip")


@dataclass(frozen=True)
class Environment:
    """`packages` is the folder of links, and `visible` all that they and the interpreter need."""

    version: str
    executable: Path
    packages: Path
    visible: list[Path]
    linked: dict[str, metadata.Distribution]
    programs: list[Path]
    notes: list[str]

    def create(self, folder: Path, seen_as: Path, startup: str = "") -> None:
        """A virtual environment in `folder` that installs into itself, never through the links."""
        site = folder / f"lib/python{self.version}/site-packages"
        site.mkdir(parents=True)
        (folder / "bin").mkdir()
        (folder / "pyvenv.cfg").write_text(f"home = {self.executable.parent}\n")
        line = f"import site; site.addsitedir({str(self.packages)!r}); {startup}"
        (site / "image.pth").write_text(f"{line}\n")
        for name in ("python", "python3"):
            (folder / "bin" / name).symlink_to(self.executable)
        for program in self.programs:
            (folder / "bin" / program.name).symlink_to(program)
        python = seen_as / "bin/python"
        for distribution in self.linked.values():
            for entry in distribution.entry_points.select(group="console_scripts"):
                names = {"module": entry.module, "attribute": entry.attr}
                script = _SCRIPT.format(python=python, first=str(entry.attr).split(".")[0], **names)
                (folder / "bin" / entry.name).write_text(script)
                (folder / "bin" / entry.name).chmod(0o755)
        argv = [str(python), "-m", "ipykernel_launcher", "-f", "{connection_file}"]
        (kernel := folder / "share/jupyter/kernels/rehearsal").mkdir(parents=True)
        specification = {"argv": argv, "display_name": "rehearsal", "language": "python"}
        (kernel / "kernel.json").write_text(json.dumps(specification))

    def installed_in(self, folder: Path) -> set[str]:
        """What has been installed into an environment that `create` made."""
        found = folder.glob("lib/*/site-packages/*.dist-info")
        return {canonicalize_name(path.name.partition("-")[0]) for path in found}


def _describe(python: PathLike) -> dict[str, Any]:
    command = [shutil.which(python) or os.fspath(python), "-c", _DESCRIBE]
    try:
        done = subprocess.run(command, capture_output=True, text=True, check=True)
        return dict(json.loads(done.stdout))
    except (OSError, ValueError, subprocess.CalledProcessError):
        raise InputError(f"{python} is not a Python that has kagglekit's dependencies.") from None


def prepare(
    python: PathLike | None, image: Collection[str], wheels: dict[str, list[str]], packages: Path
) -> Environment:
    """Link what `python` has of `image` into `packages`. `wheels` are the bundle's, by Python."""
    host = _describe(python or sys.executable)
    version, local = host["markers"]["python_version"], dict[str, metadata.Distribution]()
    for found in metadata.distributions(path=host["path"]):
        if found.read_text("RECORD"):
            local.setdefault(canonicalize_name(found.name), found)
    notes = []
    if version not in wheels:
        notes.append(f"Kaggle's Python: this is {version}, not {' or '.join(wheels)}")
    shipped = [parse_wheel_filename(Path(w).name) for w in wheels.get(version, wheels[max(wheels)])]
    unfit = {name: v for name, v, _, tags in shipped if not set(map(str, tags)) & set(host["tags"])}
    if lacking := [name for name in (*_TOOLS, *unfit) if name not in local]:
        raise InputError(
            f"A rehearsal on Python {version} here needs {some(lacking)} installed. Install that, "
            "or name another interpreter with --python."
        )
    if unfit:
        swaps = (f"{name} {local[name].version} for {wanted}" for name, wanted in unfit.items())
        notes.append(f"wheels that do not fit this machine: its own stood in, {some(swaps)}")
    wanted = {name for name in (*image, *unfit, *_TOOLS) if name in local}
    barred = {"kagglekit", *(name for name, *_ in shipped)}
    extra = _dependencies(wanted, local, host["markers"]) - wanted - barred
    if extra:
        notes.append(f"the absence of {some(sorted(extra), 3)}, which the versions here need")
    linked = {name: local[name] for name in sorted(wanted | extra)}
    main = [f"{name} {linked[name].version}" for name in ("torch", "numpy") if name in linked]
    notes.append(f"the image's versions: those installed here stood in ({some(main)})")
    homes = {Path(str(each.locate_file(""))).absolute() for each in linked.values()}
    for distribution in linked.values():
        _link(distribution, packages)
    visible = [*map(Path, host["base"]), Path(host["executable"]), packages, *homes]
    # uv's package is only a way to find its program.
    programs = [Path(find_uv_bin()).resolve()] if "uv" in linked else []
    executable = Path(host["executable"])
    return Environment(version, executable, packages, visible + programs, linked, programs, notes)


def _dependencies(
    names: set[str], local: dict[str, metadata.Distribution], markers: dict[str, str]
) -> set[str]:
    seen: set[tuple[str, str]] = set()
    waiting = [(name, "") for name in names]
    while waiting:
        name, extra = item = waiting.pop()
        if item in seen or name not in local:
            continue
        seen.add(item)
        # Most lines are for extras, and parsing them all is what would take the time.
        lines = [line for line in local[name].requires or [] if extra or "extra ==" not in line]
        for needed in map(Requirement, lines):
            if not needed.marker or needed.marker.evaluate(markers | {"extra": extra}):
                waiting += [(canonicalize_name(needed.name), e) for e in ("", *needed.extras)]
    return {name for name, _ in seen}


def _entries(distribution: metadata.Distribution) -> Iterator[str]:
    """Its files and whole packages. Folders that others share, such as nvidia/, are not whole."""
    paths = [
        row[0] for row in csv.reader((distribution.read_text("RECORD") or "").splitlines()) if row
    ]
    whole = {p.rpartition("/")[0] for p in paths if p.endswith(("/__init__.py", "-info/RECORD"))}
    for path in paths:
        names = path.split("/")
        if names[0] not in ("..", "") and "__pycache__" not in names:
            stems = ("/".join(names[:depth]) for depth in range(1, len(names)))
            yield next((stem for stem in stems if stem in whole), path)


def _link(distribution: metadata.Distribution, packages: Path) -> None:
    for entry in dict.fromkeys(_entries(distribution)):
        link = packages / entry
        # Below another package's link is the user's own installation, which is never written to.
        if not any(each.is_symlink() for each in (link, *link.parents[: entry.count("/")])):
            link.parent.mkdir(parents=True, exist_ok=True)
            if not link.exists():
                link.symlink_to(Path(str(distribution.locate_file(entry))).absolute())
