"""Write what `predict` found: one list, or a file for each recording."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from kagglekit import events, files
from kagglekit.errors import InputError
from kagglekit.recipes.sound_events.names import bare

# These programs open one recording's events at a time.
_ENDINGS = {"audacity": ".txt", "raven": ".selections.txt"}


def check(out: Path | None, format: str | None, names: Sequence[str]) -> None:
    if out and format in _ENDINGS and (out.exists() if not out.suffix else len(names) > 1):
        raise InputError(
            f"format={format} writes a file for each of the {len(names)} recordings. Give --out a "
            "new folder, whose name has no suffix."
        )


def write_predictions(predictions: pd.DataFrame, path: Path) -> None:
    """`predictions.attrs` may hold the `format`, and the `f_max` of Raven's boxes."""
    format, top = predictions.attrs.get("format"), predictions.attrs.get("f_max", 22050.0)
    if format not in _ENDINGS or path.suffix:
        events.write(predictions, path, format, f_max=top)
        return
    stems = Counter(map(bare, predictions["file"].cat.categories))
    with files.new_folder(path) as folder:
        for name, own in predictions.groupby("file", observed=False):
            stem = bare(name) if stems[bare(name)] == 1 else name
            events.write(own, folder / f"{stem}{_ENDINGS[format]}", format, f_max=top)
