"""The registry of recipes, and what the commands need of each."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from importlib import import_module
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, cast

from kagglekit.errors import unknown

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

    from kagglekit.inference.budget import Budget
    from kagglekit.kaggle.contest import Contest, Shipment
    from kagglekit.runs import Run

REGISTRY = {
    "birdclef": "kagglekit.recipes.birdclef",
    "map-llm": "kagglekit.recipes.map_llm",
    "ship-noise": "kagglekit.recipes.ship_noise",
    "infrasound": "kagglekit.recipes.infrasound",
    "sound-events": "kagglekit.recipes.sound_events",
}


class Demo(NamedTuple):
    """Generated data, its test labels, the changes to `small` that suit it, and predict's."""

    data: Path
    solution: Path
    settings: dict[str, Any]
    prediction: Mapping[str, Any] = MappingProxyType({})


class Recipe(Protocol):
    """A recipe is a package with these functions. It may have `distill` and `study` too."""

    def preset(self, name: str, **settings: Any) -> Any: ...
    def load(self, folder: Path) -> Any: ...
    def fit_stages(self, data: Any, config: Any, *, out: Path) -> Run: ...
    def predict_folder(
        self,
        runs: Sequence[Run],
        folder: Path,
        *,
        out: Path | None,
        backend: str,
        budget: Budget,
        **settings: Any,
    ) -> pd.DataFrame: ...
    def write_predictions(self, predictions: pd.DataFrame, path: Path) -> None: ...
    def export(self, run: Run, to: str) -> list[Path]: ...
    def score(self, predictions: Path, solution: Path) -> dict[str, float]: ...
    def make_demo(self, folder: Path) -> Demo: ...
    def figures(self, run: Run) -> dict[str, Figure]: ...
    def contest(self, slug: str | None, runs: Sequence[Run]) -> Contest | None: ...
    def shipments(self, runs: Sequence[Run], **settings: Any) -> list[Shipment]: ...
    def hidden_test(self, data: Path, folder: Path) -> str | None: ...


def get(name: str) -> Recipe:
    if name not in REGISTRY:
        raise unknown("recipe", name, REGISTRY)
    return cast(Recipe, import_module(REGISTRY[name]))
