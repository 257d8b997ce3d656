"""A run's figures and numbers as one self-contained page, in a file or in a notebook."""

from __future__ import annotations

import base64
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kagglekit import files, recipes, runs
from kagglekit.files import PathLike

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_STYLE = (
    "body{font:15px/1.5 system-ui,sans-serif;max-width:1100px;margin:2em auto;padding:0 1em}"
    "th{text-align:left;padding-right:2em;font-weight:500;vertical-align:top}"
)


@dataclass(frozen=True)
class Report:
    """Shows inline when it ends a notebook cell, as does each of its `figures`."""

    run: runs.Run
    figures: dict[str, Figure]

    def _repr_html_(self) -> str:
        html = [f"<h1>{escape(self.run.recipe)}: {escape(self.run.path.resolve().name)}</h1>"]
        html += ["<h2>Out of fold</h2>", _table(self.run.metrics)]
        for title, figure in self.figures.items():
            html += [f"<h2>{escape(title)}</h2>", picture(title, figure)]
        for title in ("settings", "versions"):
            table = _table(self.run.record[title])
            html += [f"<details><summary>{title.title()}</summary>{table}</details>"]
        return as_text(html)


def as_text(html: Sequence[str]) -> str:
    """One block, in which a notebook does not read what is between dollar signs as mathematics."""
    return "\n".join(['<div class="tex2jax_ignore mathjax_ignore">', *html, "</div>"])


def picture(title: str, figure: Figure) -> str:
    from kagglekit.plot import png

    source = "data:image/png;base64," + base64.b64encode(png(figure)).decode()
    return f'<img style="max-width:100%" alt="{escape(title)}" src="{source}">'


def _cell(value: Any) -> str:
    if isinstance(value, dict):
        return _table(value)
    if isinstance(value, float):
        return f"{value:.4g}"
    if value is None:
        return "not measured"
    return escape(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))


def _table(values: Mapping[str, Any]) -> str:
    rows = (f"<tr><th>{escape(key)}</th><td>{_cell(values[key])}</td></tr>" for key in values)
    return f"<table>{''.join(rows)}</table>"


def show(run: PathLike) -> Report:
    """The report of a finished run. It needs the run folder alone, not the data."""
    opened = runs.load(run)
    return Report(opened, recipes.get(opened.recipe).figures(opened))


def write(run: PathLike) -> Path:
    """Write `report.html` into the run folder."""
    write_page(path := Path(run) / "report.html", show(run)._repr_html_())
    return path


def write_page(path: Path, body: str) -> None:
    head = (
        f'<meta charset="utf-8"><title>kagglekit {escape(path.stem)}</title><style>{_STYLE}</style>'
    )
    files.write_text(path, f'<!doctype html><html lang="en">{head}{body}</html>')
