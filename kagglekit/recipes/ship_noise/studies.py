"""The paper's studies, on any data."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field

from kagglekit import settings as checked
from kagglekit.clips import studies
from kagglekit.clips.labels import Data
from kagglekit.files import PathLike
from kagglekit.recipes.ship_noise import layouts, recipe
from kagglekit.recipes.ship_noise.config import SIMCLR, Config, preset
from kagglekit.recipes.ship_noise.rivals import RIVALS
from kagglekit.settings import OneOrMore

_Topic = Literal["labels", "noise", "frozen", "distillation", "encoders"]
_METHODS: dict[str, dict[str, Any]] = {
    "supervised": {"stages": ["classifier"], "distillation": "none", "start_from": None},
    "pre-trained, fine-tuned": {"stages": [SIMCLR, "classifier"], "distillation": "none"},
    "both stages": {"stages": [SIMCLR, "classifier"], "distillation": "progressive"},
}
_SCORES = {"accuracy": "accuracy"} | {
    name: f"macro_{name.lower()}" for name in ("precision", "recall", "F1")
}
# (a method, changes to it) -> the name of that training.
_Named = Callable[..., str]


class _Plan(checked.Settings):
    studies: Annotated[tuple[_Topic, ...], OneOrMore, Field(min_length=1)] = (
        *("labels", "noise", "frozen", "distillation", "encoders"),
    )
    fractions: Annotated[tuple[float, ...], OneOrMore, Field(min_length=1)] = (
        *(1, 0.1, 0.05, 0.02, 0.01),
    )
    supervised: dict[str, Any] = Field(default_factory=dict)


def study(
    data: Data | PathLike, *, out: PathLike, seeds: int = 3, **settings: Any
) -> studies.Study:
    """Run the paper's studies with the preset `published`, on fold 0 unless `fold` says otherwise.

    Besides the preset's settings it takes `studies`, those to run; `fractions`, the shares of
    labels, of which the last serves the other studies; and `supervised`, settings for the baseline.
    """
    plan = checked.check(_Plan, {k: settings.pop(k) for k in _Plan.model_fields if k in settings})
    settings.setdefault("test_snr_db", (10, 5, 0, -5))
    if settings.get("fold") in (None, []):
        settings["fold"] = 0
    base = preset("published", **settings)
    configs: dict[str, Config] = {}

    def named(method: str, **changes: Any) -> str:
        own = _METHODS[method] | (plan.supervised if method == "supervised" else {})
        config = base.changed(**own | {"label_fraction": plan.fractions[-1]} | changes)
        if config not in configs.values():
            described = [method, *(f"{key}={value}" for key, value in changes.items())]
            configs[", ".join(described)] = config
        return next(name for name, each in configs.items() if each == config)

    shown = [named("supervised"), named("both stages")]
    tables = dict(_table(topic, named, plan.fractions, base.test_snr_db) for topic in plan.studies)
    data = data if isinstance(data, Data) else layouts.load(data)
    results = recipe.compare(data, configs, out=out, seeds=seeds)
    return studies.write(Path(out), "ship-noise", results, tables, shown=shown)


def _table(
    topic: str, named: _Named, fractions: Sequence[float], ratios: Sequence[float]
) -> tuple[str, studies.Table]:
    if topic == "labels":
        return "Accuracy by share of labels", {
            (method, f"{100 * share:g} %"): (named(method, label_fraction=share), "accuracy")
            for method in _METHODS
            for share in fractions
        }
    few = f"with {100 * fractions[-1]:g} % of labels"
    if topic == "noise":
        levels = {"clean": ""} | {f"{db:g} dB": f"in_noise.{db:g}." for db in ratios}
        return f"Accuracy in white noise, {few}", {
            (method, level): (named(method), f"{key}accuracy")
            for method in _METHODS
            for level, key in levels.items()
        }
    if topic == "frozen":
        title, rows = "Layers frozen", {str(n): {"frozen_layers": n} for n in range(5)}
        names = {row: named("both stages", **changes) for row, changes in rows.items()}
    elif topic == "distillation":
        title, names = "Distillation", {"none": named("pre-trained, fine-tuned")}
        names |= {kind: named("both stages", distillation=kind) for kind in ("same_class", "fixed")}
        for weight in (0.2, 0.4, 0.8, 1.6):
            names[f"progressive, {weight}"] = named("both stages", distillation_weight=weight)
    else:
        title = "Encoders"
        names = {name: named("supervised", backbone=name, head_width=0) for name in RIVALS}
        names |= {"own, supervised": named("supervised"), "own, both stages": named("both stages")}
    cells = {(row, s): (name, key) for row, name in names.items() for s, key in _SCORES.items()}
    return f"{title}, {few}", cells
