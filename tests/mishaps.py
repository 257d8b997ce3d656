"""A quick training of each recipe, and real processes that can be stopped at a chosen moment."""

import itertools
import json
import multiprocessing
import os
import resource
import signal
import sys
import threading
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import pytest
from support import CRNN, EVENTS, SHIPS, TINY, contents

import kagglekit as kk
from kagglekit import cli

# SFTTrainer has a loop and checkpoints of its own.
JOBS = [*kk.recipes.REGISTRY, "map-llm published"]
QUICK = {
    "birdclef": TINY | {"cache": False},
    "map-llm": {"epochs": 4, "max_rows": 16, "batch_size": 8, "lora_dropout": 0.1},
    "map-llm published": {"preset": "published", "epochs": 3, "max_rows": 8, "batch_size": 2},
    "ship-noise": SHIPS | {"preset": "published", "simclr_epoch_steps": 2},
    "infrasound": EVENTS | {"epoch_steps": [2, 2]},
    "sound-events": CRNN | {"least_steps": 4, "batch_size": 16, "by_scene": False},
}
_DATA = {"birdclef": "data", "map-llm": "questions", "ship-noise": "ships"}
_DATA |= {"infrasound": "events", "sound-events": "sounds"}
# Forked once the imports are done, so that a moment falls within the work.
FORKS = multiprocessing.get_context("forkserver")
FORKS.set_forkserver_preload(
    [
        *("pytest", "kagglekit.cli", "torch._dynamo", "sklearn.manifold", "sklearn.mixture"),
        *("kagglekit.recipes.birdclef.train", "kagglekit.recipes.ship_noise.recipe"),
        *("kagglekit.recipes.sound_events.train", "kagglekit.recipes.map_llm.fit_llm"),
        "transformers.models.qwen2.modeling_qwen2",
    ]
)


def options(settings):
    """`kk.train`'s settings, as the command takes them."""
    return [
        f"--{key}={value}" if key in ("preset", "fold") else f"--set={key}={_toml(value)}"
        for key, value in settings.items()
    ]


def _toml(value):
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}={_toml(each)}" for key, each in value.items()) + "}"
    return f"[{','.join(map(_toml, value))}]" if isinstance(value, list) else json.dumps(value)


class Job(NamedTuple):
    recipe: str
    data: Path
    settings: dict

    @classmethod
    def named(cls, name, request):
        recipe, settings = name.split()[0], QUICK[name] | {"fold": 0}
        if recipe == "map-llm":
            settings |= request.getfixturevalue("tiny") | {"quantize": "none"}
        if name == "map-llm":
            members = [{"backbone": "tfidf"}, {"backbone": settings["backbone"]}]
            settings["members"] = members
        return cls(recipe, request.getfixturevalue(_DATA[recipe]), settings)

    def line(self, out):
        return ["train", self.recipe, "--data", self.data, "--out", out, *options(self.settings)]


def watch_steps(patch, call):
    """Have `call(loss)` made before every backward pass, of any trainer."""
    from accelerate import Accelerator

    backward = Accelerator.backward

    def watched(self, loss, **keywords):
        changed = call(loss)
        backward(self, loss if changed is None else changed, **keywords)

    patch.setattr(Accelerator, "backward", watched)


def save_every(patch, *, step):
    """A checkpoint after each epoch however short, or even after each `step`."""
    patch.setattr("kagglekit.clips.train.CHECKPOINT_SPACING", 0)
    patch.setattr("kagglekit.recipes.sound_events.train.CHECKPOINT_SPACING", 0)
    if step:
        patch.setattr("kagglekit.training.loop.CHECKPOINT_SECONDS", 0)


@contextmanager
def room_for(size):
    """The system refuses to let any file grow beyond `size`, in native code too."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def result(folder):
    """A run's files, with any that it should not have. An ogg has a random serial number."""
    found = contents(folder)
    return {name: name.endswith(".ogg") or data for name, data in found.items()}


def finished(folder):
    """The files of every finished model, and when they were written."""
    paths = [path for mark in folder.rglob("model.json") for path in mark.parent.glob("[!.]*")]
    kept = [path for path in paths if not path.name.startswith(("checkpoint", "soft"))]
    return {path: path.stat().st_mtime_ns for path in kept}


class Command:
    """`kagglekit` in a process of its own.

    A moment is a training step, or any use of a file in `within`. At the moment number `at`, the
    process is killed, after `delay` seconds; with no delay, it waits there until `finish`.
    """

    def __init__(self, log, line, *, within=None, at=None, delay=None, together=None):
        self.log, self.reached, self._go = Path(log), FORKS.Event(), FORKS.Event()
        how = str(within), at, delay, together, self.reached, self._go
        here = Path.cwd(), os.environ["KAGGLEKIT_CACHE"]
        self._process = FORKS.Process(target=_run, args=(log, line, *here, *how), daemon=True)
        self._process.start()

    def finish(self):
        """Its exit status, and all that it printed."""
        self._go.set()
        self._process.join()
        return self._process.exitcode, self.log.read_text(errors="replace")

    @property
    def moments(self):
        """A letter for each: s for a step, f for a file."""
        return self.log.with_suffix(".moments").read_text()


def _run(log, line, folder, cache, within, at, delay, together, reached, go):
    os.chdir(folder)
    os.environ["KAGGLEKIT_CACHE"] = cache
    for stream in (1, 2):
        os.dup2(os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND), stream)
    moments, count = log.with_suffix(".moments").open("wb", 0), itertools.count()
    killer = threading.Timer(delay or 0, os.kill, (os.getpid(), signal.SIGKILL))

    def moment(letter):
        moments.write(letter)
        if next(count) == at and delay is not None:
            killer.start()
        elif moments.tell() - 1 == at:
            reached.set()
            go.wait()

    def audit(event, arguments):
        if event.startswith(("open", "os.")) and arguments and str(arguments[0]).startswith(within):
            moment(b"f")

    patch = pytest.MonkeyPatch()
    save_every(patch, step=True)
    watch_steps(patch, lambda loss: moment(b"s"))
    sys.addaudithook(audit)
    sys.argv = ["kagglekit", *map(str, line)]
    if together:
        together.wait()
    try:
        cli.main()
    finally:
        reached.set()
        if killer.is_alive():
            killer.join()
