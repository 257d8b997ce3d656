"""Figures that recipes share. Each shows inline when it ends a notebook cell."""

import io
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import matplotlib.figure
import numpy as np

from kagglekit.arrays import numbers
from kagglekit.events.frames import as_frame

_MOST_BARS, _MOST_NAMES = 700, 100


class Figure(matplotlib.figure.Figure):
    """A figure that needs neither pyplot nor a notebook back end, and so disturbs neither."""

    def __init__(self, width: float, height: float) -> None:
        super().__init__(figsize=(width, height), layout="constrained")

    def _repr_png_(self) -> bytes:
        return png(self)


def png(figure: matplotlib.figure.Figure) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=100, metadata={"Software": None})
    return buffer.getvalue()


def _literal(text: object, most: int = 100) -> str:
    """Matplotlib reads what stands between dollar signs as mathematics. Long text would leave
    no room for the picture."""
    lines = (x if len(x) <= most else x[: most - 1] + "\u2026" for x in str(text).splitlines()[:3])
    return "\n".join(lines).replace("\t", " ").replace("$", r"\$")


def _legend(owner: Any, marks: Sequence[Any], names: Iterable[object], **style: Any) -> None:
    # Matplotlib leaves out a name that starts with an underscore, unless it is set afterwards.
    legend = owner.legend(marks, [" "] * len(marks), **style)
    for text, name in zip(legend.get_texts(), names, strict=False):
        text.set_text(_literal(name, 60))


def curves(histories: Mapping[str, Sequence[Mapping[str, float]]]) -> Figure:
    """One panel for each quantity that training recorded, one line for each model."""
    keys = dict.fromkeys(key for rows in histories.values() for row in rows for key in row)
    quantities = [key for key in keys if key != "epoch"]
    figure = Figure(11, 3.6)
    panels = figure.subplots(1, len(quantities), squeeze=False)[0]
    for axes, key in zip(panels, quantities, strict=True):
        for rows in histories.values():
            points = np.array([(row["epoch"], row[key]) for row in rows if key in row])
            axes.plot(*points.reshape(-1, 2).T, marker=".")
        axes.set(xlabel="epoch", ylabel=_literal(key.replace("_", " ")))
        axes.xaxis.get_major_locator().set_params(integer=True)
        axes.grid(alpha=0.3)
    _legend(panels[0], panels[0].lines, histories, fontsize="small")
    return figure


def class_scores(names: Sequence[str], scores: Any, *, label: str, per_row: int = 70) -> Figure:
    """A bar for each class that has a score from 0 to 1, worst first, and 700 at most."""
    scores = np.asarray(scores)
    order = np.argsort(scores, kind="stable")[: min(np.isfinite(scores).sum(), _MOST_BARS)]
    rows = [order[start : start + per_row] for start in range(0, len(order) or 1, per_row)]
    figure = Figure(11, 3.2 * len(rows))
    for axes, row in zip(figure.subplots(len(rows), squeeze=False)[:, 0], rows, strict=True):
        axes.bar(range(len(row)), scores[row])
        axes.set_xticks(range(len(row)), [_literal(names[i], 50) for i in row], rotation=90, size=8)
        axes.set(xlim=(-0.6, len(rows[0]) - 0.4), ylim=(0, 1), ylabel=_literal(label))
    return figure


def counts(rows: Mapping[str, int]) -> Figure:
    """A bar for each name's number of rows, from the top down."""
    rows = dict(rows)
    figure = Figure(11, 1 + 0.25 * len(rows))
    axes = figure.subplots()
    axes.barh(range(len(rows)), list(rows.values()))
    axes.set_yticks(range(len(rows)), [_literal(name) for name in rows], size=8)
    axes.set(xlabel="rows", ylim=(len(rows) - 0.4, -0.6))
    return figure


def _spectrogram(axes: Any, image: np.ndarray, seconds: float, start: float = 0) -> None:
    extent = (start, start + seconds, 0, 1)
    axes.imshow(image, origin="lower", aspect="auto", cmap="magma", extent=extent)
    axes.set(yticks=[], ylabel="frequency")


def spectrograms(
    images: Sequence[Any], titles: Sequence[str], *, seconds: Sequence[float]
) -> Figure:
    """A grid of (bins, frames) images in decibels, lasting `seconds` each."""
    rows = -(-len(images) // 3)
    figure = Figure(11, 2.6 * rows)
    for place, (image, title, length) in enumerate(zip(images, titles, seconds, strict=True)):
        axes = figure.add_subplot(rows, 3, place + 1, xlabel="seconds")
        _spectrogram(axes, image, length)
        axes.set_title(_literal(title), size=9)
    return figure


def detections(
    image: Any, probs: Any, names: Sequence[str], *, seconds: float, title: str = "", top: int = 10
) -> Figure:
    """A recording's spectrogram above (rows, classes) `probs` for its `top` likeliest classes."""
    probs = numbers(probs, "probs", ndim=(2,))
    shown = np.argsort(-probs.max(0), kind="stable")[:top]
    figure = Figure(11, 5.5)
    above, below = figure.subplots(2, sharex=True)
    _spectrogram(above, image, seconds)
    above.set_title(_literal(title), size=10)
    extent = (0, seconds, len(shown) - 0.5, -0.5)
    drawn = below.imshow(probs[:, shown].T, aspect="auto", vmin=0, vmax=1, extent=extent)
    below.set_yticks(range(len(shown)), [_literal(names[i], 40) for i in shown])
    below.set_xlabel("seconds")
    figure.colorbar(drawn, ax=below, label="probability")
    return figure


def events(
    image: Any, reference: Any, detected: Any, *, seconds: float, start: float = 0, title: str = ""
) -> Figure:
    """A spectrogram of `seconds` from `start`, above each class's reference and detected events."""
    lists = {"reference": as_frame(reference), "detected": as_frame(detected)}
    lists = {
        k: x[(x["offset"] >= start) & (x["onset"] <= start + seconds)] for k, x in lists.items()
    }
    names = sorted({name for table in lists.values() for name in table["label"]})
    heights = [2.4, 0.9 + 0.35 * len(names)]
    figure = Figure(11, sum(heights))
    above, below = figure.subplots(2, sharex=True, height_ratios=heights)
    _spectrogram(above, image, seconds, start)
    above.set_title(_literal(title), size=10)
    for side, (kind, table) in enumerate(lists.items()):
        rows = np.array([names.index(name) for name in table["label"]]) + 0.36 * side - 0.18
        style = {"color": f"C{side}", "edgecolor": f"C{side}", "linewidth": 0.5, "label": kind}
        below.barh(rows, table["offset"] - table["onset"], 0.3, table["onset"], **style)
        if table.empty:
            below.containers.pop()  # Its entry in the legend would have the wrong colour.
    below.set_yticks(range(len(names)), [_literal(name, 40) for name in names])
    below.set(xlabel="seconds", xlim=(start, start + seconds), ylim=(len(names) - 0.4, -0.6))
    if names:
        below.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=2, frameon=False)
    return figure


def spectra(values: Sequence[Any], titles: Sequence[str], *, f_max: Sequence[float]) -> Figure:
    """A grid of spectra on a logarithmic scale, each from 0 to its `f_max` in Hz."""
    rows = -(-len(values) // 3)
    figure = Figure(11, 2.6 * rows)
    for place, (spectrum, title, top) in enumerate(zip(values, titles, f_max, strict=True)):
        axes = figure.add_subplot(rows, 3, place + 1, xlabel="Hz", ylabel="log power", yticks=[])
        axes.plot(np.linspace(0, top, len(spectrum)), spectrum, linewidth=1)
        axes.set_title(_literal(title), size=9)
    return figure


def confusion(matrix: Any, names: Sequence[str]) -> Figure:
    """(true class, predicted class) counts, each shaded by its share of its row."""
    matrix, side = np.asarray(matrix), min(11, 3.5 + 0.4 * len(names))
    shares = matrix / matrix.sum(1, keepdims=True).clip(min=1)
    figure = Figure(side, side)
    axes = figure.subplots()
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    ticks = range(0, len(names), -(-len(names) // _MOST_NAMES))
    labels = [_literal(names[place], 40) for place in ticks]
    axes.set_xticks(ticks, labels, rotation=90, size=8)
    axes.set_yticks(ticks, labels, size=8)
    axes.set(xlabel="predicted", ylabel="true")
    for row, column in np.argwhere(matrix) if len(names) <= 30 else ():
        colour = "white" if shares[row, column] > 0.5 else "black"
        axes.text(column, row, matrix[row, column], ha="center", va="center", c=colour, size=8)
    return figure


def embedding(vectors: Any, names: Sequence[str]) -> Figure:
    """(rows, width) `vectors` laid out in two dimensions by t-SNE, and marked by their `names`."""
    from sklearn.manifold import TSNE

    vectors = np.asarray(vectors)
    points = vectors[:, [0, -1]]
    # t-SNE needs neighbours, and two principal axes to start from.
    if min(vectors.shape) > 3 and np.ptp(vectors, axis=0).any():
        layout = TSNE(perplexity=min(30, (len(vectors) - 1) / 3), max_iter=500, random_state=0)
        points = layout.fit_transform(vectors)
    figure = Figure(8, 5.5)
    axes, kinds = figure.subplots(), sorted(set(names))
    marks = []
    for number, name in enumerate(kinds):
        x, y = points[np.array(names) == name].T
        marks.append(axes.scatter(x, y, s=14, marker="o^sx"[number // 10 % 4]))
    _legend(figure, marks[:40], kinds, loc="outside right upper")
    axes.set(xticks=[], yticks=[])
    return figure


def comparison(means: Any, spreads: Any, *, label: str) -> Figure:
    """Two data frames of one shape, as a point and an error bar for each of their cells.

    Each row is a line across the columns. With one column, the rows go across.
    """
    if single := means.shape[1] == 1:
        means, spreads = means.T, spreads.T
    figure = Figure(8, 3.8)
    axes, places = figure.subplots(), np.arange(means.shape[1])
    marks = []
    for number, name in enumerate(means.index):
        moved, errors = places + 0.03 * number, spreads.loc[name].fillna(0)
        style = "o" if single else "o-"
        marks.append(axes.errorbar(moved, means.loc[name], errors, fmt=style, capsize=3))
    axes.set_xticks(places, map(_literal, means.columns))
    axes.set(ylabel=_literal(label))
    axes.grid(alpha=0.3)
    if not single:
        _legend(axes, marks, means.index, fontsize="small")
    return figure
