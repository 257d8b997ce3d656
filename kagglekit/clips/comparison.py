"""Train several configurations with several draws each, and keep only what they score."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from kagglekit import files, metrics, processes, runs, tensors
from kagglekit.clips import out_of_fold, saved, train
from kagglekit.clips.config import Config
from kagglekit.clips.examples import Examples, prepare
from kagglekit.clips.kind import Kind
from kagglekit.clips.labels import Data
from kagglekit.errors import InputError
from kagglekit.files import PathLike
from kagglekit.settings import ALL

log = logging.getLogger(__name__)


def compare(
    kind: Kind, data: Data, configs: Mapping[str, Config], *, out: PathLike, seeds: int = 3
) -> pd.DataFrame:
    """A row of out-of-fold scores for each of `configs` and each of `seeds` values of `draw`.

    Folds stay the same, and configurations that pre-train alike share one encoder. Finished
    trainings are remembered in `out`, so the same call resumes, and a wider one reuses them.
    """
    if seeds < 1 or not configs:
        raise InputError("Give at least one seed, and one configuration.")
    if any(fold == ALL or not c.epochs for c in configs.values() for _, fold in c.plan):
        raise InputError("A comparison needs held-out scores: no fold `all`, and no epochs=0.")
    prepared = {name: prepare(kind, data, config) for name, config in configs.items()}
    for examples in prepared.values():
        train.check_stages(examples, Path(out) / "runs")
    rows = []
    with runs.reserve(Path(out)):
        for seed in range(seeds):
            for name, examples in prepared.items():
                log.info("Seed %d of %d: %s", seed + 1, seeds, name)
                folder = _result(_changed(examples, draw=examples.config.draw + seed), Path(out))
                scores = files.read_json(folder / "result.json")["metrics"]
                rows.append({"name": name, "seed": seed, "result": folder.name} | scores)
    return pd.json_normalize(rows)


def _changed(examples: Examples, **changes: Any) -> Examples:
    """For settings that decide neither clips nor folds."""
    return replace(examples, config=examples.config.changed(**changes))


def _key(examples: Examples) -> str:
    """A name for all that decides a training."""
    start = examples.config.start_from
    models = saved.models(examples.kind, runs.load(start)) if start else []
    return files.digest(examples.identity, [model.record["sha256"] for model in models])[:16]


def _result(examples: Examples, out: Path) -> Path:
    key, config = _key(examples), examples.config
    folder, scratch = out / "results" / key, out / "runs" / key
    if not (folder / "result.json").exists():
        if pretraining := config.pretraining:
            unlabelled = replace(examples, config=pretraining)
            encoder = train.fit_encoder(unlabelled, out / "encoders" / _key(unlabelled))
            examples = _changed(examples, stages=config.stages[1:], start_from=encoder.path)
        _keep(examples.kind, train.fit_checked(examples, scratch), folder)
    # The weights of a whole study would fill a disk.
    processes.once(files.remove)(scratch)
    return folder


@processes.once
def _keep(kind: Kind, run: runs.Run, folder: Path) -> None:
    first, (probs, truth) = saved.models(kind, run)[0], out_of_fold.read(run)
    arrays = tensors.load(first.folder / out_of_fold.ARRAYS)
    shown = {name: arrays[name] for name in ("embeddings", "embedded_labels")}
    tensors.save(folder / "embeddings.safetensors", shown)
    result: dict[str, Any] = {
        "settings": run.settings,
        "classes": run.classes,
        "metrics": run.metrics | {"parameters": first.record["parameters"]},
        "confusion": metrics.confusion(truth, probs.idxmax(axis=1), run.classes).tolist(),
    }
    files.write_json(folder / "result.json", result)
