"""Run a notebook once, cut off as it would be on Kaggle, and measure it."""

import json
import os
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

import nbformat
import psutil

from kagglekit.inference.budget import PACE_VARIABLE
from kagglekit.kaggle.environment import Environment
from kagglekit.kaggle.places import ROOT_VARIABLE

_INSIDE = Path(__file__).with_name("inside")
CORES = 4
_SAMPLE_SECONDS = 0.25


@dataclass(frozen=True)
class Outcome:
    """`error` is None if the notebook ran to its end. `paces` are kagglekit's own measurements."""

    error: str | None
    seconds: float
    install_seconds: float
    peak_bytes: int
    paces: list[dict[str, Any]]
    installed: set[str]


class Sandbox:
    """A folder that stands in for Kaggle's machine. Fill `inputs`, then `run` once."""

    def __init__(self, root: Path, environment: Environment) -> None:
        self.root, self._environment = root, environment
        self.inputs, self.working = root / "kaggle/input", root / "kaggle/working"
        self.notebook = root / "rehearsal/notebook.ipynb"
        self.visible = list(environment.visible)
        for name in ("kaggle/input", "kaggle/working", "rehearsal/home", "tmp"):
            (root / name).mkdir(parents=True)

    def _jail(self, *command: str | Path) -> list[str]:
        libraries = filter(os.path.isabs, os.environ.get("LD_LIBRARY_PATH", "").split(":"))
        listing = self.root / "rehearsal/visible.json"
        listing.write_text(json.dumps([*map(str, self.visible), *libraries]))
        jail = [sys.executable, "-I", "-S", _INSIDE / "jail.py", self.root, listing]
        return [str(word) for word in (*jail, *command)]

    def can_jail(self) -> bool:
        probe = self._jail(self._environment.executable, "-I", "-S", "-c", "import ssl")
        return subprocess.run(probe, capture_output=True).returncode == 0

    def run(
        self, notebook: Path, *, rerun: bool, jailed: bool, gpu: bool, seconds: float, memory: float
    ) -> Outcome:
        """Stop it after `seconds`, or once all its processes together hold `memory` bytes."""
        seen = Path("/") if jailed else self.root
        tools, cells = seen / "rehearsal", nbformat.read(notebook, as_version=4)
        shutil.copy(_INSIDE / "execute.py", self.root / "rehearsal")
        guard = f"exec(open({str(_INSIDE / 'guard.py')!r}).read(), {{}})"
        self._environment.create(
            self.root / "rehearsal/env", tools / "env", "" if jailed else guard
        )
        for cell in [] if jailed else cells.cells:
            cell.source = re.sub(r"(?<![\w./])/kaggle\b", lambda m: f"{seen}{m[0]}", cell.source)
        nbformat.write(cells, self.notebook)
        kept = ("LD_LIBRARY_PATH", "CUDA_VISIBLE_DEVICES")
        variables = {name: os.environ[name] for name in kept if name in os.environ} | {
            "HOME": str(tools / "home"),
            "TMPDIR": str(seen / "tmp"),
            "PATH": f"{tools}/env/bin:/usr/local/bin:/usr/bin:/bin",
            "LANG": "C.UTF-8",
            "KAGGLE_KERNEL_RUN_TYPE": "Batch",
            PACE_VARIABLE: str(tools / "pace.jsonl"),
            ROOT_VARIABLE: str(seen),
            **({"KAGGLE_IS_COMPETITION_RERUN": "1"} if rerun else {}),
            **({} if gpu else {"CUDA_VISIBLE_DEVICES": ""}),
        }
        command = [f"{tools}/env/bin/python", f"{tools}/execute.py", f"{tools}/notebook.ipynb"]
        start, log = time.monotonic(), self.root / "rehearsal/log.txt"
        with log.open("wb") as output:
            process = psutil.Popen(
                self._jail(*command) if jailed else command,
                cwd=self.working,
                env=variables,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
            stopped, peak = _watch(process, seconds, memory)
        elapsed, cells = time.monotonic() - start, nbformat.read(self.notebook, as_version=4).cells
        error = stopped or _cell_error(cells)
        if not error and process.returncode:
            error = "the kernel died: " + log.read_text(errors="replace").strip().split("\n")[-1]
        pace = self.root / "rehearsal/pace.jsonl"
        paces = (
            [json.loads(line) for line in pace.read_text().splitlines()] if pace.exists() else []
        )
        installed = self._environment.installed_in(self.root / "rehearsal/env")
        return Outcome(error, elapsed, _seconds(cells[0]), peak, paces, installed)


def _watch(process: psutil.Popen, seconds: float, memory: float) -> tuple[str | None, int]:
    """Why the process was stopped, if it was, and the most that it and its children held."""
    start, peak, family = time.monotonic(), 0, {process}
    with suppress(AttributeError, psutil.Error):  # macOS has no affinity.
        process.cpu_affinity(process.cpu_affinity()[:CORES])
    try:
        while process.poll() is None:
            with suppress(psutil.Error):
                family = {p for p in family if p.is_running()} | set(process.children(True))
            peak = max(peak, _held(list(family)))
            if peak > memory:
                return f"it was stopped on passing {memory / 1e9:g} GB of memory", peak
            if time.monotonic() - start > seconds:
                return f"it was stopped at the limit of {seconds / 60:g} minutes", peak
            time.sleep(_SAMPLE_SECONDS)
        return None, peak
    finally:
        for member in family:
            with suppress(psutil.Error):
                member.kill()
        process.wait()


def _held(processes: Sequence[psutil.Process]) -> int:
    total = 0
    for process in processes:
        with suppress(psutil.Error):
            # Pages that forked workers share count once, until a worker writes to them.
            total += process.memory_full_info().pss if psutil.LINUX else process.memory_info().rss
    return total


def _cell_error(cells: Sequence[Any]) -> str | None:
    for number, cell in enumerate(cells, 1):
        for output in cell.get("outputs", []):
            if output.output_type == "error":
                return f"cell {number} raised {output.ename}: {output.evalue.strip()[:400]}"
    return None


def _seconds(cell: Any) -> float:
    times = cell.metadata.get("execution", {})
    if not {"iopub.status.busy", "iopub.status.idle"} <= times.keys():
        return 0.0
    busy, idle = (datetime.fromisoformat(times[f"iopub.status.{k}"]) for k in ("busy", "idle"))
    return (idle - busy).total_seconds()
