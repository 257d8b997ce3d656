"""Read DCASE lists, Audacity labels, Raven selection tables and CSV files of events."""

import csv
import math
import re
import warnings
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd

from kagglekit import limits, tables
from kagglekit.errors import InputError, some
from kagglekit.files import PathLike
from kagglekit.tables import TITLE_ROWS, Rows, plain

# Each column's names in a header, by preference, as `plain` spells them.
_NAMES = {
    "file": ("beginfile", "beginpath", "file", "filename", "path"),
    "onset": ("begintime(s)", "onset", "eventonset", "start", "starttime"),
    "offset": ("endtime(s)", "offset", "eventoffset", "end", "endtime"),
    "label": ("label", "eventlabel", "annotation", "species", "commonname", "class"),
    "scene": ("scene", "scenelabel"),
    "group": ("group",),
    "selection": ("selection",),
    "fileoffset": ("fileoffset(s)",),
}
# With no header, the number of cells says what they are.
_PLACES = {
    3: ("onset", "offset", "label"),
    4: ("file", "onset", "offset", "label"),
    5: ("file", "scene", "onset", "offset", "label"),
}
_SHAPES = "onset, offset and label, after the file, or the file and the scene, if it names them"
_AS_WRITTEN = {"sep": "\t", "header": None, "quoting": csv.QUOTE_NONE, "na_filter": False}
_PLAIN_TEXT = re.compile(r'(?![\d.]+ )[^\s"]+( [^\s"]+)*')
Event = dict[str, object]
Records = Iterator[tuple[int, dict[str, str]]]


def read(path: PathLike) -> pd.DataFrame:
    """The events in a file, indexed by their lines: onset, offset, label, and file, scene and
    group where it has them. `file` is categorical, and its categories include the silent files.
    """
    if (clean := _clean_list(Path(path))) is not None:
        return clean
    lines = read_lines(Path(path))
    if "file" in lines:
        lines = lines.assign(file=pd.Categorical(lines["file"], lines["file"].unique()))
    return lines[lines["label"] != ""]


def _clean_list(path: Path) -> pd.DataFrame | None:
    """pandas is far faster, and serves for a DCASE list with nothing to forgive or explain."""
    tables.check_size(path)
    # A pipe can be read only once.
    if not path.is_file():
        return None
    with suppress(OSError, TypeError, ValueError), warnings.catch_warnings(action="ignore"):
        table = pd.read_csv(path, skip_blank_lines=False, **_AS_WRITTEN)
        if (width := table.shape[1]) not in (4, 5) or len(table) > limits.ROWS:
            return None
        cells = {name: table[n].array for n, name in enumerate(_PLACES[width])}
        onset, offset = (np.asarray(cells.pop(name)) for name in ("onset", "offset"))
        coded = {name: column.factorize() for name, column in cells.items()}
        texts = {name: np.asarray(distinct, object) for name, (_, distinct) in coded.items()}
        if (
            onset.dtype == offset.dtype == float
            and ((onset >= 0) & (onset <= offset) & (offset <= limits.SECONDS)).all()
            and all(codes.min() >= 0 for codes, _ in coded.values())
            and all(_PLAIN_TEXT.fullmatch(text) for each in texts.values() for text in each)
            and all(_has_suffix(name) and name == tables.plain_path(name) for name in texts["file"])
        ):
            lines = pd.Index(np.arange(1, len(table) + 1))
            file = pd.Categorical.from_codes(coded.pop("file")[0], texts["file"], validate=False)
            found = {"file": file, "onset": onset, "offset": offset}
            found |= {n: pd.Series(texts[n][coded[n][0]], lines, object) for n in sorted(coded)}
            return pd.DataFrame(found, lines, copy=False)
    return None


def read_lines(path: Path) -> pd.DataFrame:
    """As `read`, with a row for each silent file too, whose label is empty."""
    rows, found = _rows(path), dict[int, Event]()
    header = next((line for line in list(rows)[:TITLE_ROWS] if _is_header(rows[line])), None)
    for line, record in _headed(path, rows, header) if header else _bare(path, rows):
        try:
            found[line] = _event(record)
        except ValueError as error:
            raise InputError(f"{path}, line {line}: {error}.") from None
    found = _without_titles(path, found)
    used = {key for record in found.values() for key in record} | {"onset", "offset", "label"}
    columns = [key for key in ("file", "onset", "offset", "label", "scene", "group") if key in used]
    table = pd.DataFrame(list(found.values()), list(found), columns, dtype=object)
    if "file" in table and len(odd := table.index[table["file"].isna()]):
        raise InputError(f"{path}, line {odd[0]} names no file, and other lines do. Add it.")
    text = {key: table[key].where(table[key].notna(), "") for key in used & {"scene", "group"}}
    return table.assign(**text).astype({"onset": float, "offset": float})


def _without_titles(path: Path, found: dict[int, Event]) -> dict[int, Event]:
    """A line with no event is a title or a mistake, unless it names a file as the others do."""
    heard = {line: each for line, each in found.items() if each["label"]}
    suffixes = {_has_suffix(each["file"]) if "file" in each else None for each in heard.values()}
    if not heard or False in suffixes:
        return found
    stray = [n for n, x in found.items() if not x["label"] and not _has_suffix(x["file"])]
    if late := [line for line in stray if line > min(heard)]:
        raise InputError(
            f"{path}, line {late[0]} is neither an event nor a file. Mend or remove it."
        )
    return {line: each for line, each in found.items() if line not in stray}


def _has_suffix(name: object) -> bool:
    return re.search(r"\.[a-zA-Z]\w{1,3}$", str(name)) is not None


def _rows(path: Path) -> Rows:
    text, delimiters = tables.read_text(path)
    mark, rows = tables.likeliest(text, delimiters), {}
    for number, line in enumerate(text.split("\n"), 1):
        if re.match(r" *[\d.]+ +[\d.]+ ", line):
            cells = line.split(maxsplit=2)
        elif mark == "\t":
            cells = [_unquoted(cell) for cell in line.split("\t")]
        elif '"' in line:
            cells = tables.split(path, line, mark, number).get(number, [])
        else:
            cells = line.split(mark)
        if any(re.fullmatch(r' *"[^"]*', cell) for cell in line.split("\t")):
            raise InputError(f"{path}, line {number}: a quote is not closed before a tab or break.")
        cells = [cell.strip() for cell in cells]
        # Audacity gives a label's frequencies on a line of their own, after a backslash.
        if any(cells) and cells[0] != "\\":
            rows[number] = cells
    return rows


def _unquoted(cell: str) -> str:
    """Only spreadsheets quote between tabs, and they quote the whole cell."""
    return cell[1:-1].replace('""', '"') if re.fullmatch(r'"([^"]|"")*"', cell) else cell


def _is_header(row: list[str]) -> bool:
    return all(set(map(plain, row)) & set(_NAMES[key]) for key in ("onset", "offset"))


def _bare(path: Path, rows: Rows) -> Records:
    for line, row in rows.items():
        cells = row[: max(place for place, cell in enumerate([" ", *row]) if cell)]
        if len(cells) > 2:
            yield line, dict(zip(_PLACES[min(len(cells), 5)], cells, strict=False))
        elif all(math.isfinite(_number(cell)) for cell in cells):
            raise InputError(f"{path}, line {line}: the event has no label. Write {_SHAPES}.")
        else:
            yield line, dict(zip(("file", "scene"), cells, strict=False))


def _headed(path: Path, rows: Rows, header: int) -> Records:
    names = [plain(name) for name in rows[header]]
    choices = {key: [names.index(n) for n in each if n in names] for key, each in _NAMES.items()}
    body = {line: row for line, row in rows.items() if line > header and row != rows[header]}
    if long := [line for line, row in body.items() if any(row[len(names) :])]:
        raise InputError(f"{path}, line {long[0]} has more cells than the header. Quote its text.")
    # Raven has an Annotation column whether or not it is used.
    filled = [p for p in choices["label"] if any(any(row[p : p + 1]) for row in body.values())]
    if not choices["label"] or len(filled) > 1:
        raise InputError(
            f"{path} needs one column of labels, and has {some(rows[header], 20)}. Name it Label, "
            "Annotation or Species, and give no other column such a name."
        )
    choices["label"] = filled
    places, seen = {key: each[0] for key, each in choices.items() if each}, set()
    if names[places["onset"]] == "begintime(s)" and "fileoffset" not in places:
        named = {row[p] for p in choices["file"][:1] for row in body.values() if len(row) > p}
        if len(named) > 1:
            raise InputError(f"{path} spans several files. In Raven, add the measure File Offset.")
    for line, row in body.items():
        record = {key: row[place] for key, place in places.items() if any(row[place : place + 1])}
        # Raven lists a selection once for each view and channel.
        if (same := tuple(record.items())) not in seen or "selection" not in record:
            yield line, record
        seen.add(same)


def _number(cell: str) -> float:
    try:
        return float(cell.replace(",", "."))
    except ValueError:
        return math.nan


def _event(record: dict[str, str]) -> Event:
    event: Event = {k: record[k] for k in ("scene", "group") if record.get(k)}
    if record.get("file"):
        event["file"] = tables.plain_path(record["file"])
    if "file" in event and not record.keys() & {"onset", "offset", "label"}:
        return event | {"label": ""}
    onset, offset = (_number(record.get(key, "")) for key in ("onset", "offset"))
    if "fileoffset" in record:  # Raven counts its times across all the files that are open.
        start = _number(record["fileoffset"])
        onset, offset = start, round(start + offset - onset, 9)
    if not math.isfinite(onset + offset):
        times = [record.get(key, "")[:40] for key in ("onset", "offset")]
        raise ValueError(f"{times} are not two times in seconds. Write {_SHAPES}")
    if not 0 <= onset <= offset:
        raise ValueError(f"the event lasts from {onset:g} to {offset:g} s. Correct its times")
    if offset > limits.SECONDS:
        raise ValueError(f"{offset:g} is over the limit of {limits.SECONDS:,}. Give seconds")
    if not record.get("label"):
        raise ValueError("the event has no label. Give it one, or remove it")
    return event | {"onset": onset, "offset": offset, "label": " ".join(record["label"].split())}
