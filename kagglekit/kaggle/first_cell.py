# Written by `kagglekit bundle`: checks the attached datasets and installs from them, offline.
import hashlib
import importlib.metadata
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

DATASETS: dict[str, tuple[str, str]] = {}

inputs, links = Path("/kaggle/input"), Path(tempfile.mkdtemp())
for role, (dataset, expected) in DATASETS.items():
    places = [inputs / "datasets" / dataset, inputs / dataset.partition("/")[2]]
    if not (folder := next((p for p in places if (p / "manifest.json").is_file()), None)):
        raise RuntimeError(f"The dataset {dataset} is not attached. Attach it with Add Input.")
    if hashlib.sha256(text := (folder / "manifest.json").read_bytes()).hexdigest() != expected:
        raise RuntimeError(f"The dataset {dataset} is stale. Push again, or update the input.")
    manifest = json.loads(text)
    for name, digest in manifest["files"].items():
        file = (folder / name).is_file() and (folder / name).open("rb")
        if not file or hashlib.file_digest(file, "sha256").hexdigest() != digest:
            raise RuntimeError(f"The dataset {dataset} is damaged at {name}. Push with --force.")
    lists = manifest.get("install", {"": []})
    for wheel in map(Path, lists.get("{}.{}".format(*sys.version_info), lists[max(lists)])):
        # Nothing that the image has is replaced. The link restores a "+", which Kaggle deletes.
        present = any(importlib.metadata.distributions(name=wheel.name.partition("-")[0]))
        if role == "library" or not present:
            (links / wheel.name).symlink_to(folder / str(wheel).replace("+", ""))
    os.environ[f"KAGGLEKIT_{role.upper()}"] = str(folder)
    if (folder / "files").is_dir():
        sys.path.insert(0, str(folder / "files"))
        os.environ["PYTHONPATH"] = f"{sys.path[0]}:{os.environ.get('PYTHONPATH', '')}"
pip = [sys.executable, "-m", "pip", "install", "--no-index", "--no-deps", "--force-reinstall"]
done = subprocess.run([*pip, "--no-compile", *links.iterdir()], capture_output=True, text=True)
if done.returncode:
    raise RuntimeError(f"Cannot install the bundle's wheels: {done.stderr}")
importlib.invalidate_caches()
