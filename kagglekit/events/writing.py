"""Write events for DCASE's tools, Audacity, Raven or a spreadsheet."""

import re
from pathlib import Path
from typing import Any, Literal, get_args

import pandas as pd

from kagglekit import files
from kagglekit.errors import InputError, unknown
from kagglekit.events.frames import as_frame
from kagglekit.files import PathLike
from kagglekit.tables import quoted

Format = Literal["dcase", "audacity", "raven", "csv"]
_TEXTS = "label", "file"
_RAVEN = "Selection", "View", "Channel", "Begin Time (s)", "End Time (s)", "Low Freq (Hz)"
_RAVEN_HEADER = "\t".join([*_RAVEN, "High Freq (Hz)", "Annotation"])


def write(
    events: Any, path: PathLike, format: Format | None = None, *, f_max: float = 22050.0
) -> None:
    """Write `events` as `format`: by default csv if `path` ends so, and otherwise dcase.

    A file for Audacity or Raven holds one recording's events. Raven's boxes reach up to `f_max`.
    In dcase, each category of `file` that has no event gets a line that marks it as silent.
    """
    format = format or ("csv" if Path(path).suffix.lower() == ".csv" else "dcase")
    if format not in get_args(Format):
        raise unknown("format", format, get_args(Format))
    events = as_frame(events)
    labels, heard = (dict.fromkeys(events[k].tolist() if k in events else ()) for k in _TEXTS)
    names = getattr(events["file"].dtype, "categories", heard) if "file" in events else ()
    if format in ("audacity", "raven") and len(heard) > 1:
        raise InputError(f"A file for {format} holds one recording. Write each on its own.")
    for text in (*names, *labels):
        if re.search(r"[\t\r\n]", str(text)):
            raise InputError(f"{text!r} holds a tab or a line break. Rename it.")
    lines = _lines(events, format, f_max)
    if format == "dcase":
        lines += [f"{name}\n" for name in names if name not in heard]
    files.write_text(Path(path), "".join(lines))


def _lines(events: pd.DataFrame, format: Format, f_max: float) -> list[str]:
    named = ["file"] if "file" in events and format in ("dcase", "csv") else []
    names = [*named, "onset", "offset", "label"]
    columns = [events[name].tolist() for name in names]
    header, line = "", "%s\t" * len(named) + "%.6f\t%.6f\t%s\n"
    if format == "csv":
        header, line = ",".join(names) + "\n", line.replace("\t", ",")
        columns = [
            map(quoted, c) if n in _TEXTS else c for n, c in zip(names, columns, strict=True)
        ]
    elif format == "raven":
        header, line = _RAVEN_HEADER + "\n", f"%d\tSpectrogram 1\t1\t%.6f\t%.6f\t0\t{f_max:g}\t%s\n"
        columns.insert(0, range(1, len(events) + 1))
    return [header, *(line % row for row in zip(*columns, strict=True))]
