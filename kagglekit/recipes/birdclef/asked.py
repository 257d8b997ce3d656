"""Which recordings a folder asks to have scored, and which rows and columns it expects back."""

import logging
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from kagglekit import audio, limits
from kagglekit.errors import InputError, refuse_recordings, some
from kagglekit.kaggle import places
from kagglekit.recipes.birdclef import submission
from kagglekit.recipes.birdclef.config import ROW_SECONDS, SAMPLE_RATE
from kagglekit.recipes.birdclef.data import training_soundscapes

log = logging.getLogger(__name__)
TEST_FOLDER = "test_soundscapes"
PRACTICE_FILES = 3


@dataclass(frozen=True)
class Asked:
    """`recordings` by name. `rows` are the sample submission's, if it lists them; so is `counts`,
    the number of rows for each name. `hidden` marks Kaggle's hidden rerun."""

    recordings: dict[str, Path]
    classes: list[str] | None
    rows: list[str]
    counts: dict[str, int]
    hidden: bool


def read(folder: Path, *, practice: bool) -> Asked:
    """With `practice`, a few training soundscapes stand in for a test folder that is empty."""
    asked = _read(folder, practice)
    if not asked.hidden:  # There, a bad recording costs only its own rows.
        faults = (audio.fault(path, duration=1e-3) for path in asked.recordings.values())
        refuse_recordings(list(filter(None, faults)))
    return asked


def _read(folder: Path, practice: bool) -> Asked:
    if folder.is_file():
        return Asked({folder.stem: folder}, None, [], {}, hidden=False)
    if not folder.is_dir():
        raise InputError(f"{folder} does not exist. Name a folder of recordings.")
    sample = submission.read_sample(folder)
    # Git and Kaggle both drop an empty folder, and the training clips are not the test.
    contest = (folder / TEST_FOLDER).is_dir() or bool(sample and (folder / "train_audio").is_dir())
    source = folder / TEST_FOLDER if contest else folder
    paths = audio.find(source) if source.is_dir() else []
    hidden = places.is_rerun(test_files=contest and bool(paths))
    if not paths and practice and not hidden:
        paths, source = training_soundscapes(folder)[:PRACTICE_FILES], folder
        if not paths:
            raise InputError(
                f"There are no recordings in {folder.name}, for test or to practise on. A commit "
                "run needs a few in train_soundscapes."
            )
        log.warning("There are no test recordings, so %d training ones are scored.", len(paths))
    if not paths:
        raise InputError(f"There are no recordings in {source}. Name a folder that has some.")
    recordings = dict(zip(submission.recording_names(paths, source), paths, strict=True))
    if sample is None:
        return Asked(recordings, None, [], {}, hidden)
    counts = _row_counts(sample.rows)
    # A placeholder lists three rows of one file, which says nothing about the rest.
    listed = {name: path for name, path in recordings.items() if name in counts}
    if len(listed) < (min(2, len(recordings)) if hidden else len(recordings)):
        return Asked(recordings, sample.classes, [], {}, hidden)
    if absent := sorted(counts.keys() - listed.keys()):
        problem = f"sample_submission.csv lists recordings not in {folder}: {some(absent)}."
        if not hidden:
            raise InputError(problem)
        log.warning(problem)
    where, cure = folder / "sample_submission.csv", "A row_id ends in its row's last second."
    limits.check(where, sum(counts.values()), "steps of 5 s", limits.ROWS, cure)
    known = set(submission.all_row_ids(counts))
    if odd := [row for row in sample.rows if row not in known]:
        raise InputError(f"sample_submission.csv has rows that end no 5 s step: {some(odd)}.")
    return Asked(listed, sample.classes, sample.rows, counts, hidden)


def _row_counts(rows: list[str]) -> dict[str, int]:
    counts: dict[str, int] = {}
    for row in rows:
        name, _, end = row.rpartition("_")
        if end.isdecimal() and float(end) <= limits.SECONDS:
            counts[name] = max(counts.get(name, 1), int(end) // ROW_SECONDS)
    return counts


def measure(recordings: dict[str, Path]) -> dict[str, int]:
    """Each recording's rows, by its header. One that has no header gets as many as most have."""
    counts = {}
    for name, path in recordings.items():
        try:
            counts[name] = submission.row_count(round(audio.duration(path) * SAMPLE_RATE))
        except InputError:
            continue
    usual = max((tally := Counter(counts.values())), key=tally.__getitem__, default=1)
    return {name: counts.get(name, usual) for name in recordings}
