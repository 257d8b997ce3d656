"""Bundling the library, and the first cell. The peers are told which wheels to take."""

import os
import shutil
import sys
from functools import partial
from pathlib import Path

import nbformat
from packaging.utils import parse_wheel_filename
from uv import find_uv_bin

import kagglekit as kk
from benchmarks.speed import timing
from benchmarks.speed.timing import ROOT, THIN, Job
from kagglekit.kaggle import environment, image, manifest


def bundling(work):
    """Both sides keep their downloads from turn to turn."""
    wheels = manifest.read(kk.bundle(owner="me", out=work / "bundle").path / "wheels")["install"]
    pins = {
        python: ["==".join(Path(name).name.split("-")[:2]) for name in names]
        for python, names in wheels.items()
    }
    download = ["-m", "pip", "download", "--no-deps", "-d", work / "by-hand"]
    download += ["--platform", "manylinux_2_28_x86_64", "--platform", "manylinux2014_x86_64"]
    others = shutil.ignore_patterns(".*", "runs", "tests", "kagglekit-demo")
    source = shutil.copytree(ROOT, work / "source", ignore=others, dirs_exist_ok=True)

    def script():
        timing.run(find_uv_bin(), "build", "--wheel", "-p", sys.executable, source)
        for python in image.PYTHONS:
            timing.python(*download, "--python-version", python, *pins[python])

    ours = partial(timing.kagglekit, "bundle", "--owner", "me", "--out", work / "bundle")
    return Job("bundle the library", ours, {"uv build, pip download": script})


def first_cell(work):
    version = f"{sys.version_info.major}.{sys.version_info.minor}"
    made = kk.bundle(owner="me", out=work / "library-only", python=[version])
    wheels = manifest.read(made.path / "wheels")["install"]
    bare = environment.prepare(None, made.record["image"], wheels, work / "image")
    (work / "input").mkdir()
    for role, (name, _) in made.datasets.items():
        (work / "input" / name.partition("/")[2]).symlink_to(made.path / role)
    cell = nbformat.read(made.notebook, 4).cells[0].source.replace("/kaggle/", f"{work}/")
    absent = [
        made.path / "wheels" / name
        for name in wheels[version]
        if parse_wheel_filename(Path(name).name)[0] not in bare.linked
    ]
    named = [*made.path.glob("library/*.whl"), *absent]

    def fresh():
        shutil.rmtree(work / "env", ignore_errors=True)
        bare.create(work / "env", work / "env")

    python = partial(timing.run, work / "env/bin/python", env={"PATH": os.defpath})
    peers = {
        "pip install": partial(python, "-m", "pip", "install", "--no-index", "--no-deps", *named)
    }
    return Job("the first cell", partial(python, "-c", cell), peers, floor=THIN, before=fresh)


def main(work):
    for job in (bundling, first_cell):
        timing.compare(job(work), through="command")
