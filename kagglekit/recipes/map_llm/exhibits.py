"""The report's figures. They show labels and groups, and none of the texts."""

from collections import Counter

import numpy as np
import pandas as pd

from kagglekit import plot, runs
from kagglekit.recipes.map_llm import blend, out_of_fold, saved

_MOST_BARS, _MOST_CONFUSIONS = 140, 15


def figures(run: runs.Run) -> dict[str, plot.Figure]:
    models, drawn = saved.models(run), {}
    if histories := {m.name: m.record["history"] for m in models if m.record["history"]}:
        drawn["Training"] = plot.curves(histories)
    held = out_of_fold.gather(models)
    rows = held.by_any & (held.targets >= 0)
    if not rows.any():
        return drawn
    weights, targets = held.plan(models[0].config).weights, held.targets[rows]
    full = blend.blend(held.at(rows), weights)
    points = pd.Series(blend.points(full, targets))
    for column in ("label", "group"):
        means = points.groupby(held.table[column].to_numpy()[rows]).mean().nsmallest(_MOST_BARS)
        if len(means) > 1:
            drawn[f"MAP@3 by {column}"] = plot.class_scores(list(means.index), means, label="MAP@3")
    pairs = zip(targets, full.argmax(1), strict=True)
    confused = Counter(f"{run.classes[a]}  as  {run.classes[b]}" for a, b in pairs if a != b)
    if confused:
        drawn["Commonest mistakes"] = plot.counts(dict(confused.most_common(_MOST_CONFUSIONS)))
    if len(weights) > 1 and (common := held.by_all).any():
        drawn["Cascade"] = _cascade(held.at(common), held.targets[common], weights)
    return drawn


def _cascade(members: list[np.ndarray], targets: np.ndarray, weights: list[float]) -> plot.Figure:
    first, full = blend.blend(members[:1], weights), blend.blend(members, weights)
    order = np.argsort(-blend.doubt(first), kind="stable")
    alone = blend.points(first, targets)
    gains = np.cumsum([0, *(blend.points(full, targets) - alone)[order]]) / len(order)
    figure = plot.Figure(11, 3.6)
    axes = figure.subplots()
    axes.plot(np.linspace(0, 1, len(gains)), alone.mean() + gains)
    axes.set(xlabel="share of rows passed on by the first model, most doubtful first")
    axes.set(ylabel="MAP@3", xlim=(0, 1))
    axes.grid(alpha=0.3)
    return figure
