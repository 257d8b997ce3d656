"""The front door to Kaggle: bundle, rehearse, push. It joins the recipes to kagglekit.kaggle."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kagglekit import recipes, runs
from kagglekit.files import PathLike
from kagglekit.kaggle import bundled
from kagglekit.kaggle.contest import Contest

if TYPE_CHECKING:
    from kagglekit.kaggle.verdict import Verdict

Several = PathLike | Sequence[PathLike]


def _several(given: Several) -> list[str]:
    return [
        os.fspath(each) for each in ([given] if isinstance(given, str | os.PathLike) else given)
    ]


def _contest(slug: str | None, opened: list[runs.Run]) -> tuple[str | None, Contest]:
    """The recipe and its competition. A user's own notebook gets those of the slug, if any."""
    for name in [opened[0].recipe] if opened else recipes.REGISTRY if slug else []:
        if contest := recipes.get(name).contest(slug, opened):
            return name, contest
    return opened[0].recipe if opened else None, Contest(slug)


def bundle(
    run: Several = (),
    *,
    owner: str,
    out: PathLike,
    competition: str | None = None,
    name: str | None = None,
    notebook: PathLike | None = None,
    require: Several = (),
    isolate: Several = (),
    files: Several = (),
    attach: Several = (),
    gpu: bool = False,
    image: PathLike | None = None,
    python: Several = (),
    budget: float | None = None,
    **settings: Any,
) -> bundled.Bundle:
    """Write Kaggle datasets and a notebook for the runs in `run`, or for the library alone.

    `notebook` replaces the recipe's. `require` and `files` ship with it, each of `isolate` in an
    environment of its own, and `attach` names datasets and models that are already on Kaggle.
    `image` is a `pip freeze` of Kaggle's image, and `python` its version. `budget` and `settings`
    are for prediction. docs/kaggle.md has the details.
    """
    from kagglekit.kaggle.bundle import Order, write
    from kagglekit.kaggle.image import PYTHONS

    opened = runs.load_all(run) if _several(run) else []
    recipe, contest = _contest(competition, opened)
    order = Order(
        owner=owner,
        name=name,
        recipe=recipe,
        contest=contest._replace(gpu=gpu or contest.gpu),
        shipments=recipes.get(opened[0].recipe).shipments(opened, **settings) if opened else [],
        notebook=Path(notebook) if notebook else None,
        require=_several(require),
        isolate=_several(isolate),
        files=[Path(each) for each in _several(files)],
        attach=_several(attach),
        image=Path(image) if image else None,
        pythons=_several(python) or PYTHONS,
        budget=budget,
        settings=settings,
    )
    return write(order, Path(out))


def rehearse(
    folder: PathLike,
    data: PathLike | None = None,
    *,
    inputs: Mapping[str, PathLike] | None = None,
    python: PathLike | None = None,
    layout: str = "both",
    minutes: float | None = None,
    rows: int | None = None,
    memory: float = 30,
) -> Verdict:
    """Run a bundle's notebook on `data` as Kaggle would, twice, and fail if it would be lost.

    `inputs` gives a local folder for each attached dataset or model. `python` is the interpreter
    whose packages stand in for the image's. `minutes`, `rows` and `memory` (GB) are the
    competition's time limit, the size of its hidden test set, and its machine's memory.
    """
    from kagglekit.kaggle.rehearse import rehearse
    from kagglekit.kaggle.verdict import Limits

    opened = bundled.load(folder)
    record = opened.record
    return rehearse(
        opened,
        None if data is None else Path(data),
        hidden_test=recipes.get(record["recipe"]).hidden_test if record["recipe"] else None,
        attached={name: Path(path) for name, path in (inputs or {}).items()},
        python=python,
        layout=layout,
        limits=Limits(
            record["minutes"] if minutes is None else minutes,
            record["rows"] if rows is None else rows,
            memory,
        ),
    )


def push(folder: PathLike, *, dry_run: bool = False, force: bool = False) -> list[str]:
    """Upload a bundle's changed datasets, or all with `force`, and then its notebook.

    Returns a line for each step. With `dry_run`, nothing is changed.
    """
    from kagglekit.kaggle.push import push

    return push(bundled.load(folder), dry_run=dry_run, force=force)
