"""The tables and plots of a comparison, as one page."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from html import escape
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from kagglekit import files, plot, report, tensors

# (row, column) -> (a configuration's name, one of its scores)
Table = Mapping[tuple[str, str], tuple[str, str]]


@dataclass(frozen=True, repr=False)
class Study:
    """`means` and `spreads` (standard deviations over the seeds) hold a data frame for each title.

    `results` has every score of every training. It shows inline when it ends a notebook cell.
    """

    path: Path
    results: pd.DataFrame
    means: dict[str, pd.DataFrame]
    spreads: dict[str, pd.DataFrame]
    figures: dict[str, Figure]

    def table(self, title: str) -> pd.DataFrame:
        """Each cell as text: its mean and, with several seeds, its spread."""
        means = self.means[title].map(lambda mean: "" if np.isnan(mean) else f"{mean:.3f}")
        return means + self.spreads[title].map(lambda s: "" if np.isnan(s) else f" ± {s:.3f}")

    def __repr__(self) -> str:
        tables = [f"{title}\n{self.table(title).to_string()}" for title in self.means]
        return "\n\n".join([*tables, f"With plots: {self.path}"])

    def _repr_html_(self) -> str:
        seeds = self.results["seed"].nunique()
        html = [f"<p>Out of fold. The mean and the standard deviation over seeds: {seeds}.</p>"]
        for title, figure in self.figures.items():
            table = self.table(title).to_html(border=0) if title in self.means else ""
            html += [f"<h2>{escape(title)}</h2>", table, report.picture(title, figure)]
        return report.as_text(html)


def write(
    out: Path, recipe: str, results: pd.DataFrame, tables: Mapping[str, Table], shown: Sequence[str]
) -> Study:
    """Write study.html and results.csv. The configurations `shown` get pictures of their own."""
    means, spreads, figures = {}, {}, dict[str, Figure]()
    for title, cells in tables.items():
        rows, columns = (list(dict.fromkeys(side)) for side in zip(*cells, strict=True))
        means[title], spreads[title] = (pd.DataFrame(np.nan, rows, columns) for _ in range(2))
        for place, (name, score) in cells.items():
            values = results.loc[results["name"] == name, score].astype(float)
            means[title].loc[place], spreads[title].loc[place] = values.mean(), values.std()
        drawn = ["accuracy"] if "accuracy" in columns else columns
        figures[title] = plot.comparison(
            means[title][drawn], spreads[title][drawn], label="accuracy"
        )
    for name in shown:
        folders = [out / "results" / key for key in results.loc[results["name"] == name, "result"]]
        stored = [files.read_json(folder / "result.json") for folder in folders]
        classes, matrix = stored[0]["classes"], np.sum([each["confusion"] for each in stored], 0)
        figures[f"Confusion over all seeds: {name}"] = plot.confusion(matrix, classes)
        arrays = tensors.load(folders[0] / "embeddings.safetensors")
        labels = [classes[label] for label in arrays["embedded_labels"]]
        figures[f"Held-out clips: {name}"] = plot.embedding(arrays["embeddings"], labels)
    study = Study(out / "study.html", results, means, spreads, figures)
    files.write_text(out / "results.csv", results.to_csv(index=False, lineterminator="\n"))
    report.write_page(study.path, f"<h1>{recipe}: a study</h1>{study._repr_html_()}")
    return study
