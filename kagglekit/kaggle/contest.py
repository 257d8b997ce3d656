"""What a recipe tells `bundle` and `rehearse`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import NamedTuple


class Contest(NamedTuple):
    """A competition, its time limit, and the rows of its hidden test set, where they are known."""

    slug: str | None = None
    minutes: float | None = None
    rows: int | None = None
    gpu: bool = False


class Shipment(NamedTuple):
    """All that one run needs to predict.

    `files` are by their place in the run folder. `parts` are import paths of the user's own code.
    `requirements` go on top of the image, and each of `isolated` in an environment of its own.
    `shared` files, by their path for `kk.kaggle.file`, ship once however many runs name them.
    `attach` names what is already on Kaggle.
    """

    name: str
    files: Mapping[str, Path]
    parts: Sequence[str] = ()
    requirements: Sequence[str] = ()
    isolated: Sequence[str] = ()
    shared: Mapping[str, Path] = MappingProxyType({})
    attach: Sequence[str] = ()


def open_contest(slug: str | None, runs: Sequence[object]) -> Contest | None:
    """For a recipe that has no competition of its own, so that no limit is known."""
    return Contest(slug) if runs else None
