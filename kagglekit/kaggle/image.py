"""Kaggle's image: its Pythons, its platform, and the packages that it already has."""

import re
from pathlib import Path

from packaging import tags
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name, parse_wheel_filename
from packaging.version import Version

from kagglekit import files
from kagglekit.errors import InputError

PYTHONS = ("3.12", "3.13")
GLIBC = 35  # 2.35, of Ubuntu 22.04

# Too large or too tied to the machine to ship as spares, and no image will drop them.
CORE_PACKAGES = frozenset(
    {"ipykernel", "matplotlib", "numpy", "pandas", "pip", "scikit-learn", "scipy"}
    | {"torch", "torchaudio", "torchvision"}
)

# Versions by canonical name; None where unknown.
Packages = dict[str, str | None]


def markers(python: str) -> dict[str, str]:
    return {
        "python_version": python,
        "python_full_version": f"{python}.0",
        "sys_platform": "linux",
        "platform_system": "Linux",
        "platform_machine": "x86_64",
        "os_name": "posix",
    }


def wheel_tags(python: str) -> list[tags.Tag]:
    """The tags that the image accepts, best first."""
    version, abi = tuple(map(int, python.split("."))), f"cp{python.replace('.', '')}"
    kinds = [f"manylinux_2_{minor}" for minor in range(GLIBC, 4, -1)]
    kinds += ["manylinux2014", "manylinux2010", "manylinux1", "linux"]
    platforms = [f"{kind}_x86_64" for kind in kinds]
    return [
        *tags.cpython_tags(version, [abi], platforms),
        *tags.compatible_tags(version, abi, platforms),
    ]


def read(path: Path, python: str) -> Packages:
    """What `pip freeze`, saved in `path`, lists for `python`."""
    found: Packages = {"pip": None}  # pip freeze leaves itself out.
    for number, line in enumerate(files.read_text(path).splitlines(), 1):
        line = re.sub(r"(^|\s)#.*", "", line).strip()
        if not line or line.startswith("-"):
            continue
        try:
            requirement = Requirement(line)
            version = _version(requirement)
        except (InvalidRequirement, ValueError):
            raise InputError(
                f"{path}, line {number}: {line[:60]!r} is not like name==1.2.3. "
                "Save what `pip freeze` prints."
            ) from None
        if not requirement.marker or requirement.marker.evaluate(markers(python)):
            found[canonicalize_name(requirement.name)] = version
    if not found.keys() >= {"ipykernel", "numpy"}:
        raise InputError(
            f"{path} lacks numpy or ipykernel. Save `pip freeze` in a Kaggle notebook."
        )
    found.pop("kagglekit", None)
    return found


def _version(requirement: Requirement) -> str | None:
    if wheel := re.search(r"[^/]+\.whl", (requirement.url or "").replace("%2B", "+")):
        return parse_wheel_filename(wheel[0])[1].public
    pins = [each.version for each in requirement.specifier if each.operator in ("==", "===")]
    return Version(pins[0]).public if pins else None
