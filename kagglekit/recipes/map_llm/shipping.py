"""What `bundle` and `rehearse` need to know of this recipe."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from kagglekit.kaggle.contest import Contest, Shipment
from kagglekit.kaggle.submission import SAMPLE
from kagglekit.recipes.map_llm import data, out_of_fold, predict, saved, sources, submission, tfidf
from kagglekit.recipes.map_llm.config import CATEGORY, MISCONCEPTION, Serving
from kagglekit.runs import RUN_RECORD, Run

_MAP = Contest("map-charting-student-math-misunderstandings", minutes=540, rows=16_000)
_STAND_IN_ROWS = 300
# Beyond this many weights, two T4s hold a float base only in 4 bits.
_NEEDS_NF4 = 9e9


def contest(slug: str | None, runs: Sequence[Run]) -> Contest | None:
    if not runs:
        return _MAP._replace(gpu=True) if slug == _MAP.slug else None
    gpu = any(model.member.is_llm for run in runs for model in saved.models(run))
    is_map = slug == _MAP.slug or (slug is None and saved.config_of(runs[0]).is_map)
    return (_MAP if is_map else Contest(slug))._replace(gpu=gpu)


def shipments(runs: Sequence[Run], *, backend: str = "auto", **changes: Any) -> list[Shipment]:
    """Each run's small files, and each base once. Quantised weights go with vLLM."""
    models, options = out_of_fold.ensemble(runs), predict.options_of(runs[0], changes)
    sources.backend(backend)
    llms = [model for model in models if model.member.is_llm]
    if backend == "auto":
        quantised = any(_is_quantised(model, models, options) for model in llms)
        backend = "vllm" if quantised else "transformers"
    return [_shipment(run, models, options, backend) for run in runs]


def _attached(model: saved.Model, models: list[saved.Model], options: Serving) -> str | None:
    given = sources.given_bases(models, options).get(model.member.name, "")
    return given.removeprefix(sources.ON_KAGGLE) if given.startswith(sources.ON_KAGGLE) else None


def _is_quantised(model: saved.Model, models: list[saved.Model], options: Serving) -> bool:
    from kagglekit.recipes.map_llm import bases

    if _attached(model, models, options):  # It cannot be looked at, but a large one must be.
        return bool(model.record["size"] > _NEEDS_NF4)
    return bases.is_quantised(sources.find(model, models, options, "vllm"))


def _shipment(run: Run, models: list[saved.Model], options: Serving, backend: str) -> Shipment:
    own = [run.path / name for name in (RUN_RECORD, "metrics.json", saved.FOLDS)]
    shared, attach, requirements = dict[str, Path](), set[str](), set[str]()
    for model in saved.models(run):
        names = [saved.RECORD, *[saved.OUT_OF_FOLD] * model.record["validated"]]
        if not model.member.is_llm:
            own += [model.folder / name for name in (*names, tfidf.WEIGHTS)]
            continue
        from kagglekit.recipes.map_llm import adapter, bases, rescale

        adapted = [adapter.WEIGHTS, adapter.SETTINGS, adapter.HEAD]
        adapted += [rescale.SIZES] * bool(model.record["example"])
        requirements.add("transformers>=5.0")
        if handle := _attached(model, models, options):
            attach.add(handle)
        elif (folder := sources.find(model, models, options, backend)).parent == model.folder:
            own, adapted = [*own, *bases.contents(folder)], []
        else:
            place = sources.place(
                model, sources.given_bases(models, options).get(model.member.name)
            )
            place += "-awq" * (folder == sources.exported(model, models, "awq"))
            shared |= {f"{place}/{path.name}": path for path in bases.contents(folder)}
        if backend == "transformers" and (model.on_nf4 or model.record["size"] > _NEEDS_NF4):
            requirements.add("bitsandbytes")
        if backend == "transformers" and options.weights == "awq":
            requirements.add("compressed-tensors")
        own += [model.folder / name for name in (*names, *adapted)]
    return Shipment(
        run.path.resolve().name,
        {path.relative_to(run.path).as_posix(): path for path in own},
        requirements=sorted(requirements),
        isolated=["vllm>=0.32"] if requirements and backend == "vllm" else [],
        shared=shared,
        attach=sorted(attach),
    )


def hidden_test(source: Path, folder: Path) -> str | None:
    """Write into `folder` what the rerun has and `source` lacks, and say what stands in."""
    test, note = submission.read_any(data.find(source, predict.TEST)), None
    if len(test) <= 3:
        train = submission.read_any(data.find(source, "train.csv"))
        test = train.sample(min(len(train), _STAND_IN_ROWS), random_state=0).sort_index()
        test = test.drop(columns=[CATEGORY, MISCONCEPTION], errors="ignore")
        note = f"the hidden test set: {len(test)} training rows stood in for it"
    submission.write_predictions(test, folder / predict.TEST)
    if (source / SAMPLE).is_file():
        sample = submission.read_any(source / SAMPLE)
        key = sample.columns[0]
        ids = test[key].to_numpy() if key in test else range(len(test))
        if sorted(sample[key]) != sorted(map(str, ids)):
            rows = pd.DataFrame({**sample.iloc[0].to_dict(), key: ids})
            submission.write_predictions(rows, folder / SAMPLE)
    return note
