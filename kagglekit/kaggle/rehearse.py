"""Run a bundle as Kaggle will, once as the commit run and once as the hidden rerun."""

import logging
import math
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

from kagglekit import threads
from kagglekit.errors import InputError, some, unknown
from kagglekit.files import PathLike
from kagglekit.kaggle import environment, inputs, manifest, places, submission
from kagglekit.kaggle.bundled import Bundle
from kagglekit.kaggle.sandbox import CORES, Outcome, Sandbox
from kagglekit.kaggle.verdict import Limits, Verdict

log = logging.getLogger(__name__)
# For the commit run and the rerun, whether inputs are in the nested layout.
_LAYOUTS = {"both": (False, True), "flat": (False, False), "nested": (True, True)}
_CURES = {
    "No module named": "If Kaggle's image has it, install it here. If not, bundle it with "
    "--require, or with --file if it is your own.",
    "Read-only file system": "Inputs are read-only. Write to the working folder.",
    "name resolution|Network is unreachable|Connect\\w*Error|LocalEntryNotFound|couldn't connect"
    "|client has been closed": "There is no network. Bundle the files with --file or --attach, "
    "and build models with pretrained=False.",
    "/kaggle/input": "Kaggle has two layouts of /kaggle/input, and each run gets one. Find inputs "
    "with kk.kaggle.input(SLUG), or rehearse with --layout flat or nested.",
    "No such file|does not exist": "Only the bundle is there. Ship the file with --file, and find "
    "it with kk.kaggle.file(PATH).",
}
_NO_JAIL = (
    "a machine that is cut off (it needs Linux's user namespaces): only Python code was kept off "
    "the network and out of the inputs, local files were in reach, and /kaggle was another folder"
)


def rehearse(
    bundle: Bundle,
    data: Path | None,
    *,
    hidden_test: Callable[[Path, Path], str | None] | None,
    attached: Mapping[str, Path],
    python: PathLike | None,
    layout: str,
    limits: Limits,
) -> Verdict:
    if os.name != "posix":
        raise InputError("A rehearsal needs Linux or macOS. On Windows, run it in WSL.")
    if layout not in _LAYOUTS:
        raise unknown("layout", layout, _LAYOUTS)
    sources, verdict = _sources(bundle, data, attached), Verdict()
    results = bundle.path / "rehearsal"
    shutil.rmtree(results, ignore_errors=True)
    results.mkdir()
    with tempfile.TemporaryDirectory(prefix="kagglekit-") as name:
        scratch, wheels = Path(name).resolve(), manifest.read(bundle.path / "wheels")["install"]
        image = environment.prepare(python, bundle.record["image"], wheels, scratch / "image")
        (stand_in := scratch / "test").mkdir()
        if data and hidden_test and (note := hidden_test(data, stand_in)):
            verdict.not_imitated.append(note)
        outcomes, rows = [], 0
        for rerun in (False, True) if bundle.record["submits"] else (False,):
            title, stem = ("hidden rerun", "rerun") if rerun else ("commit run", "commit")
            log.info("Rehearsing the %s", title)
            box = Sandbox(scratch / stem, image)
            fill = partial(inputs.for_rerun if rerun else inputs.for_commit, stand_in=stand_in)
            mounted = _mount(box, bundle, sources, fill, nested=_LAYOUTS[layout][rerun])
            outcome = box.run(
                bundle.notebook,
                rerun=rerun,
                jailed=(jailed := box.can_jail()),
                gpu=bundle.kernel.get("enable_gpu") in (True, "true"),
                seconds=60 * (limits.minutes or math.inf),
                memory=limits.memory * 1e9,
            )
            saved = shutil.copy(box.notebook, results / f"{stem}.ipynb")
            problems = _problems(outcome)
            if not problems and bundle.record["submits"]:
                copy = results / ("submission.csv" if rerun else "commit.csv")
                problems, rows = _check_submission(box.working, mounted, copy, rerun=rerun)
                verdict.submission = copy
            if problems:
                raise InputError(f"The {title} failed: {'; '.join(problems)}\nSee {saved}.")
            verdict.findings.append(f"The {title} took {outcome.seconds:.0f} s.")
            outcomes.append(outcome)
    verdict.judge_memory(outcomes[0], outcomes[-1], rows or 1, limits)
    if rows:
        verdict.findings.append(f"{verdict.submission} is valid, with {rows} rows.")
        own = bundle.record["own_notebook"]
        verdict.judge_time(outcomes[0], outcomes[1], rows, limits, own=own)
    if verdict.problems:
        raise InputError("\n".join([*verdict.problems, *verdict.findings]))
    machine = "two T4s" if bundle.kernel.get("enable_gpu") in (True, "true") else f"{CORES} cores"
    verdict.not_imitated += [
        f"Kaggle's speed: it has {machine}, and this ran on {min(CORES, threads.cores())} cores",
        *([] if jailed else [_NO_JAIL]),
        *image.notes,
        "Kaggle's own upload, mounting and scoring",
    ]
    return verdict


def _sources(bundle: Bundle, data: Path | None, given: Mapping[str, Path]) -> dict[str, Path]:
    """The local folder of everything that the notebook's metadata attaches, and of nothing else."""
    kinds = ("competition", "dataset", "model")
    attached = [name for kind in kinds for name in bundle.kernel.get(f"{kind}_sources", [])]
    known = {name: bundle.path / role for role, (name, _) in bundle.datasets.items()} | dict(given)
    if strange := given.keys() - attached:
        raise unknown("input", min(strange), attached)
    if name := bundle.record["data"]:
        known |= {name: data} if data else {}
    elif data and bundle.record["submits"]:
        raise InputError(f"{bundle.path} attaches no data. Bundle again with --competition SLUG.")
    for name in attached:
        if name not in known:
            option = "--data DIR" if name == bundle.record["data"] else f"--input {name}=DIR"
            raise InputError(f"The notebook attaches {name}. Give a local copy with {option}.")
        if not known[name].is_dir():
            raise InputError(f"{known[name]} is not a folder. Name a local copy of {name}.")
    return {name: known[name] for name in attached}


def _mount(
    box: Sandbox,
    bundle: Bundle,
    sources: Mapping[str, Path],
    fill: Callable[..., list[Path]],
    *,
    nested: bool,
) -> Path | None:
    """Lay out the inputs, the data through `fill`. Returns where the data is."""
    mounted = None
    for name, source in sources.items():
        target = box.inputs / places.mounts(name)[nested]
        if name == bundle.record["data"]:
            box.visible += fill(source, target=(mounted := target))
        else:
            box.visible += inputs.mirror(source, target, skip=[manifest.METADATA])
    return mounted


def _problems(outcome: Outcome) -> list[str]:
    if outcome.error:
        cures = [cure for sign, cure in _CURES.items() if re.search(sign, outcome.error)]
        return ["\n".join([outcome.error, *cures[:1]])]
    if replaced := sorted(outcome.installed & {"numpy", "torch"}):
        return [f"it installs its own {some(replaced)} over the image's. Use --isolate instead."]
    return []


def _check_submission(
    working: Path, data: Path | None, copy: Path, *, rerun: bool
) -> tuple[list[str], int]:
    """The problems, and the number of rows. A commit run may predict on whatever it likes."""
    if not (working / "submission.csv").is_file():
        return ["it wrote no submission.csv in its working folder."], 0
    sample = table = submission.read(shutil.copyfile(working / "submission.csv", copy))
    if data and (data / submission.SAMPLE).is_file():
        sample = submission.read_sample(data / submission.SAMPLE)
    if not rerun and table.empty and table.columns.equals(sample.columns):
        return [], 0
    problems = submission.problems(table, sample, rows=rerun)
    # Three placeholder rows may well get one answer.
    if rerun and not problems and len(table) > 3 and len(table.iloc[:, 1:].drop_duplicates()) == 1:
        problems = ["every row is the same, so no model answered. Does an `except` hide an error?"]
    return [f"in {copy}, {problem}" for problem in problems], len(table)
