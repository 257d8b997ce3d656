"""Pack the kagglekit that is running into a wheel, with no build tool and no source tree."""

import base64
import hashlib
import zipfile
from collections.abc import Mapping
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement

from kagglekit import files
from kagglekit.kaggle import image

PACKAGE = Path(__file__).parents[1]
_WHEEL = "Wheel-Version: 1.0\nGenerator: kagglekit\nRoot-Is-Purelib: true\nTag: py3-none-any\n"


def data(name: str) -> Path:
    """datasets/ or notebooks/: inside the package once installed, beside it in a checkout."""
    return PACKAGE / name if (PACKAGE / name).is_dir() else PACKAGE.parent / name


def _installed() -> metadata.Distribution:
    # In a checkout's root the build's egg-info comes first, and that has no licence or METADATA.
    return next(d for d in metadata.distributions(name="kagglekit") if d.read_text("METADATA"))


def requirements(python: str) -> list[str]:
    """What kagglekit needs on the image, without its extras."""
    listed, target = map(Requirement, _installed().requires or []), image.markers(python)
    return [str(each) for each in listed if not each.marker or each.marker.evaluate(target)]


def write_wheel(folder: Path, name: str, version: str, contents: Mapping[str, bytes]) -> Path:
    """A pure wheel that is the same byte for byte whenever its `contents` are."""
    stem = f"{name.replace('-', '_')}-{version}"
    info = f"{stem}.dist-info"
    entries = {
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n".encode(),
        f"{info}/WHEEL": _WHEEL.encode(),
        **contents,
    }
    record = [f"{path},{_hash(content)},{len(content)}\n" for path, content in entries.items()]
    entries[f"{info}/RECORD"] = "".join([*sorted(record), f"{info}/RECORD,,\n"]).encode()
    path = folder / f"{stem}-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as archive:
        for entry in sorted(entries):
            header = zipfile.ZipInfo(entry)
            header.create_system, header.external_attr = 3, 0o100644 << 16
            archive.writestr(header, entries[entry])
    return path


def _hash(content: bytes) -> str:
    digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest())
    return f"sha256={digest.decode().rstrip('=')}"


def pack(folder: Path, notebooks: Mapping[str, str]) -> Path:
    """Write the wheel. `notebooks`, by file name, replace a checkout's, which users edit."""
    found = {
        f"kagglekit/{path.relative_to(PACKAGE).as_posix()}": path
        for path in PACKAGE.rglob("*")
        if path.suffix in (".py", ".pyi", ".toml", ".typed") and path.parent != data("notebooks")
    }
    for path in (*data("datasets").glob("*/dataset-metadata.json"), default_image()):
        found[f"kagglekit/datasets/{path.parent.name}/{path.name}"] = path
    texts = {name: files.read_text(path) for name, path in found.items() if "/." not in name}
    texts |= {f"kagglekit/notebooks/{name}": text for name, text in notebooks.items()}
    installed = _installed()
    for name in ("METADATA", "entry_points.txt", "licenses/LICENSE"):
        texts[f"kagglekit-{installed.version}.dist-info/{name}"] = installed.read_text(name) or ""
    contents = {name: text.encode() for name, text in texts.items()}
    return write_wheel(folder, "kagglekit", installed.version, contents)


def default_image() -> Path:
    return data("datasets") / "wheels/image.txt"
