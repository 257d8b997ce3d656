"""Resolve requirements for Kaggle's image, not for this machine, and fetch them as wheels."""

import logging
import os
import re
import shutil
import subprocess
import sys
import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit
from urllib.request import url2pathname

import pooch
from packaging.utils import canonicalize_name, parse_wheel_filename
from uv import find_uv_bin

from kagglekit import files
from kagglekit.errors import InputError
from kagglekit.kaggle import image, library, manifest

log = logging.getLogger(__name__)
_ARCHIVES = (".whl", ".tar.gz", ".zip")


def line(requirement: str) -> str:
    """A requirement, a path to a package, or a requirements.txt, as a line of such a file."""
    requirement = requirement.strip()
    if not requirement or requirement.startswith("-") or len(requirement.splitlines()) > 1:
        raise InputError(f"{requirement!r} is not a requirement. Write it like einops>=0.8.")
    is_path = requirement.endswith((".txt", *_ARCHIVES)) or re.match(r"\.|.*[/\\]", requirement)
    if not is_path or "://" in requirement or "@" in requirement:
        return requirement
    if not (path := Path(requirement).expanduser().resolve()).exists():
        raise InputError(f"{requirement} does not exist. Check the path.")
    return f"-r {path.as_uri()}" if path.suffix == ".txt" else path.as_uri()


def collect(lines: Sequence[str], python: str, present: image.Packages, work: Path) -> list[Path]:
    """Wheels for all that `lines` need on `python` and that is not `present`. `work` is scratch."""
    wheels, local = [], _installed()
    for package in _resolve(lines, python, present, local, work):
        if (name := package["name"]) not in present:
            wheels.append(_fetch(package, python, work))
            if (
                present
                and name in local
                and (got := package.get("version")) not in (None, local[name])
            ):
                log.warning(
                    "Python %s gets %s %s, and you have %s.", python, name, got, local[name]
                )
        elif not package.keys() & {"wheels", "sdist"}:
            raise InputError(
                f"Kaggle's image has {name}, and nothing that it has is replaced. "
                "Leave it out, or give it an environment of its own with --isolate."
            )
    return wheels


def collect_spares(
    lines: Sequence[str], python: str, present: image.Packages, work: Path
) -> list[Path]:
    """Return wheels for the small packages that `lines` need and that the image has today.

    Images drop packages without notice. A notebook installs a spare only if it is absent, so each
    has the image's version where that is possible.
    """
    core = {name: version for name, version in present.items() if name in image.CORE_PACKAGES}
    preferred = _installed() | {name: version for name, version in present.items() if version}
    packages = _resolve(lines, python, core, preferred, work)
    spare_names = present.keys() - core.keys()
    spares = [package for package in packages if package["name"] in spare_names]
    return [_fetch(package, python, work) for package in spares]


def _resolve(
    lines: Sequence[str], python: str, present: image.Packages, local: dict[str, str], work: Path
) -> list[dict[str, Any]]:
    # The image is the first index, and uv looks no further for a package that is in it. Its
    # wheels are empty and require nothing: a real image has conflicts, and works in spite of them.
    (index := work / "image").mkdir(parents=True)
    pins = {name: version for name, version in present.items() if version}
    stubs = {name: library.write_wheel(index, name, version, {}) for name, version in pins.items()}
    inputs = {
        "uv.toml": ["[[index]]", 'url = "./image"', 'format = "flat"'],
        "wanted.txt": lines,
        "pins.txt": [f"{name}=={version}" for name, version in pins.items()],
        "unversioned.txt": [name for name in present if name not in pins],
    }
    for name, content in inputs.items():
        (work / name).write_text("\n".join(content), encoding="utf-8")
    command = ["pip", "compile", "wanted.txt", "-c", "pins.txt", "--excludes", "unversioned.txt"]
    command += ["-o", "pylock.toml", "--python", sys.executable, "--python-version", python]
    command += ["--python-platform", f"x86_64-manylinux_2_{image.GLIBC}", "--no-python-downloads"]
    while True:
        (work / "pylock.toml").write_text(_preferences(local), encoding="utf-8")
        done = _run([find_uv_bin(), *command, "--color", "never"], work)
        if done.returncode:
            reason = " ".join(done.stderr.partition("error:")[2].split())
            raise InputError(
                f"Cannot find wheels for Kaggle's Python {python}. {reason[:900]}\n"
                "Packages on the image keep their versions: loosen the requirement, use --isolate "
                "for it, or describe a newer image with --image and --python."
            )
        # An extra of one of the image's packages can need more, which only its real wheel knows.
        extended = set(re.findall(r"`([\w.-]+)==\S+` does not have an extra", done.stderr))
        if not extended & stubs.keys():
            return list(tomllib.loads(files.read_text(work / "pylock.toml")).get("packages", []))
        for name in extended & stubs.keys():
            stubs.pop(name).unlink()


def _installed() -> dict[str, str]:
    # Reading the folders' names is far quicker than parsing each package's metadata.
    records = [path for folder in reversed(sys.path) for path in Path(folder).glob("*.dist-info")]
    found = (re.fullmatch(r"([\w.]+)-(\d+(\.\d+)*(\.post\d+)?)", path.stem) for path in records)
    return {canonicalize_name(each[1]): each[2] for each in found if each}


def _preferences(versions: dict[str, str]) -> str:
    """A lock that makes uv prefer the versions installed here: those that the user has tried."""
    packages = (f'[[packages]]\nname = "{n}"\nversion = "{v}"\n' for n, v in versions.items())
    return 'lock-version = "1.0"\ncreated-by = "kagglekit"\n' + "".join(packages)


def _run(command: Sequence[str | Path], folder: Path) -> subprocess.CompletedProcess[str]:
    # With a fixed date, a wheel that is built twice is the same, and is not uploaded twice.
    env = os.environ | {"SOURCE_DATE_EPOCH": "315532800"}
    return subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)


def _name(source: dict[str, Any]) -> str:
    return unquote(Path(source.get("path") or urlsplit(source["url"]).path).name)


def _fetch(package: dict[str, Any], python: str, work: Path) -> Path:
    """The package's best wheel for the image; or one built here, since Kaggle cannot build it."""
    sources = [*package.get("wheels", []), *filter(None, map(package.get, ("archive", "sdist")))]
    wheels = [source for source in sources if _name(source).endswith(".whl")]
    offered = {tag: each for each in wheels for tag in parse_wheel_filename(_name(each))[3]}
    if fitting := [offered[tag] for tag in image.wheel_tags(python) if tag in offered]:
        return _download(fitting[0], work)
    if others := [source for source in sources if source not in wheels]:
        target = _download(others[0], work).as_uri()
    elif "vcs" in package:
        target = "{type}+{url}@{commit-id}".format_map(package["vcs"])
    elif "directory" in package:
        target = (work / package["directory"]["path"]).resolve().as_uri()
    else:
        raise InputError(f"{_name(wheels[0])} does not fit Kaggle's Python {python} on Linux.")
    place = package.get("vcs") or package.get("archive") or {}
    target += f"#subdirectory={place['subdirectory']}" if "subdirectory" in place else ""
    return _build(package["name"], target, python, work.parent / "built" / files.digest(target))


def _download(source: dict[str, Any], work: Path) -> Path:
    if "path" in source:
        return Path(work / source["path"]).resolve()
    if (address := urlsplit(source["url"])).scheme == "file":
        return Path(url2pathname(address.path))
    digest = source.get("hashes", {}).get("sha256")
    folder = files.cache_folder() / "wheels" / digest[:16] if digest else work
    if not (folder / _name(source)).exists():
        log.info("Downloading %s", _name(source))
    pooch.get_logger().setLevel(logging.WARNING)
    try:
        return Path(pooch.retrieve(source["url"], digest, _name(source), folder))
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot download {_name(source)}: {error}. Try again.") from None


def _build(name: str, target: str, python: str, folder: Path) -> Path:
    if not folder.exists():
        log.info("Building a wheel of %s", name)
        folder.mkdir(parents=True)
        done = _run([sys.executable, "-m", "pip", "wheel", "--no-deps", "--quiet", target], folder)
        if done.returncode:
            raise InputError(f"Cannot build a wheel of {name}:\n{done.stderr.strip()[-900:]}")
    (wheel,) = folder.glob("*.whl")
    # Compiled here, it would depend on this machine's libraries even if its tags were right.
    if not wheel.name.endswith("-none-any.whl"):
        raise InputError(
            f"{name} has compiled code and no wheel for Kaggle's Python {python}. Require a "
            "version that has one; or build it in a Kaggle notebook, and require that file."
        )
    return wheel


def store(wheels: Sequence[Path], folder: Path, prefix: str) -> list[str]:
    """Copy `wheels` under the names that Kaggle would leave them. Returns their true names."""
    names = [prefix + wheel.name for wheel in wheels]
    for wheel, name in zip(wheels, names, strict=True):
        if not (target := folder / manifest.stored(name)).exists():
            target.parent.mkdir(exist_ok=True)
            shutil.copyfile(wheel, target)
    return names
