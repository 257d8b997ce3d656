"""Score a list of detected events against the reference."""

from pathlib import Path

import pandas as pd

from kagglekit import events, metrics, spelling
from kagglekit.errors import InputError, some
from kagglekit.recipes.sound_events import data
from kagglekit.recipes.sound_events.names import Names

KEYS = ("error_rate", "f1", "precision", "recall")


def _reference(path: Path) -> pd.DataFrame:
    if not path.is_dir():
        return events.read(path)
    found = data.load(path)
    return found.events.astype({"file": pd.CategoricalDtype(found.recordings["file"])})


def score(predictions: Path, solution: Path) -> dict[str, float]:
    """Error rate and F1 on segments of 1 s, pooled over the files of `solution`."""
    reference, detected = _reference(solution), events.read(predictions)
    if reference.empty:
        raise InputError(f"{solution} has no events, so there is no error rate.")
    spelling.check_alike(predictions, detected["label"], solution, reference["label"])
    if "file" in reference and "file" in detected:
        names = Names(reference["file"].cat.categories)
        meant = {name: names.meant_by(name) for name in detected["file"].cat.categories}
        if odd := [name for name, found in meant.items() if len(found) != 1]:
            raise InputError(
                f"{predictions} has {some(odd)}, which {solution} does not list, or lists in "
                "several folders. A line with only its name marks a recording as silent."
            )
        if len({found[0] for found in meant.values()}) < len(meant):
            raise InputError(f"{predictions} names one recording in two ways. Keep one.")
        detected = detected.assign(file=[meant[name][0] for name in detected["file"]])
    elif len(detected):
        pairs = ((solution, reference), (predictions, detected))
        if many := [p for p, each in pairs if "file" in each and len(each.file.cat.categories) > 1]:
            raise InputError(f"{many[0]} lists several recordings, and the other file names none.")
        reference, detected = (each.assign(file="") for _, each in pairs)
    scores = metrics.segment_based(reference, detected)
    return {key: scores[key] for key in KEYS[:2]}
