"""The paper's comparison of depths, with a linear baseline and the compact network."""

from pathlib import Path
from typing import Any

from kagglekit.clips import studies
from kagglekit.clips.labels import Data
from kagglekit.files import PathLike
from kagglekit.recipes.infrasound import config, recipe

# Logistic regression has one layer to move, and nothing to drop out.
_LINEAR = {"backbone": "linear", "dropout": 0.0, "learning_rate": 3e-3, "l2": 1.0}
_SCORES = ("accuracy", "fpr", "fnr", "f1")


def study(
    data: Data | PathLike, *, out: PathLike, seeds: int = 3, **settings: Any
) -> studies.Study:
    """Compare the networks per trace and per event. `settings` change every network's preset."""
    data = data if isinstance(data, Data) else recipe.load(data)
    configs = {"linear": config.preset("published", **settings).changed(**_LINEAR)}
    for depth in (5, 6, 7):
        configs[f"CNN-{depth}"] = config.preset("published", **settings).changed(
            backbone=f"cnn{depth}"
        )
    configs["compact"] = config.preset("best", **settings)
    results = recipe.compare(data, configs, out=out, seeds=seeds)
    # With one trace in each file, the two are the same.
    trace = "per_trace." if "per_trace.accuracy" in results else ""
    tables = {
        title: {(name, score): (name, level + score) for name in configs for score in _SCORES}
        for title, level in (("Per trace", trace), ("Per event", "per_event."))
    }
    return studies.write(Path(out), "infrasound", results, tables, shown=["CNN-5", "compact"])
