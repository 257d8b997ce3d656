"""Read CSV files as people save them, and write tables of scores."""

import csv
import io
import posixpath
import re
import warnings
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path

import numpy as np
import orjson
import pandas as pd

from kagglekit import files, limits
from kagglekit.errors import InputError, some

TITLE_ROWS = 20
_DELIMITERS = "\t;,|"
Rows = dict[int, list[str]]


class _NoHeader(InputError):
    """No row near the top names the columns that are needed."""


def plain(name: str) -> str:
    """A column's name without what people spell in different ways."""
    return re.sub(r"[\s_-]+", "", name.lower())


def plain_path(name: str) -> str:
    return posixpath.normpath(name.replace("\\", "/"))


def whole(column: pd.Series) -> pd.Series:
    """pandas writes whole numbers as 3.0 once their column has an empty cell."""
    if any(cells := column.tolist()) and all(re.fullmatch(r"(-?\d+\.0)?", c) for c in cells):
        return column.str.removesuffix(".0")
    return column


def check_size(path: Path) -> None:
    size = path.stat().st_size if path.is_file() else 0
    limits.check(path, size, "bytes", limits.TABLE_BYTES, "Check the path, or split the table.")


def read_text(path: Path) -> tuple[str, str]:
    """A table's text, and the delimiters that it may have: one, if Excel's `sep=` line names it."""
    check_size(path)
    text = files.read_text(path)
    if len(text) > limits.ROWS:
        limits.check(path, text.count("\n"), "lines", limits.ROWS, "Split it.")
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    if stated := re.match(r'"?sep=([^"\n])"?[\t;,]*$', text, re.IGNORECASE | re.MULTILINE):
        return text[stated.end() :], stated[1]
    return text, _DELIMITERS


def likeliest(text: str, delimiters: str) -> str:
    """Without a header to go by: the first of those that part most lines into three cells."""
    lines = text.split("\n")
    counts = {mark: sum(line.count(mark) > 1 for line in lines) for mark in delimiters}
    return max(delimiters, key=lambda mark: (counts[mark], not counts[mark] and mark in text))


def split(path: Path, text: str, delimiter: str, first: int = 1) -> Rows:
    """The cells of each row that has any, by its first line. `text` starts on line `first`."""
    lines, rows, done = io.StringIO(text).readlines(), {}, 0
    # Unless it is strict, a quote that is left open swallows the rows up to the next one.
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    while done < len(lines):
        try:
            row = next(reader)
        except csv.Error:
            if reader.line_num > done + 1 or lines[done].count('"') % 2:
                raise InputError(
                    f"{path}, line {first + done}: a quote is not closed. Close it, or put the "
                    "whole cell in quotes and double those inside it."
                ) from None
            row = next(csv.reader([lines[done]], delimiter=delimiter, skipinitialspace=True))
        if any(cells := list(map(str.strip, row))):
            rows[first + done] = cells
        done = reader.line_num
    return rows


def _find_header(
    path: Path, text: str, delimiters: str, required: Sequence[str]
) -> tuple[str, int, list[str]]:
    """The first row that names every required column: its delimiter, the lines above, its cells."""
    wanted, found = set(map(plain, required)), []
    for delimiter in delimiters:
        lines = (match[0] for match in re.finditer(r".*\n?", text))
        reader, above = csv.reader(lines, delimiter=delimiter, skipinitialspace=True), 0
        for row in islice(reader, TITLE_ROWS):
            if (names := set(map(plain, row)) - {""}) and wanted <= names:
                found.append((above, -len(names), delimiter != ",", delimiter, row))
                break
            above = reader.line_num
    if not found:
        first, needed = text.lstrip()[:100].partition("\n")[0], some(required) or "names"
        raise _NoHeader(f"{path} needs a header with {needed}, but starts with {first!r}.")
    above, *_, delimiter, header = min(found)
    limits.check(path, len(header), "columns", limits.COLUMNS, "Check the path.")
    return delimiter, above, header


def _names(
    path: Path, header: list[str], required: Sequence[str], optional: Sequence[str]
) -> list[str]:
    """The columns' names as they were asked for. That of pandas' index is empty."""
    spellings = {plain(name): name for name in (*optional, *required)}
    given = [re.sub(r"^Unnamed: \d+(\.\d+)?$", "", name.strip()) for name in header]
    names = [name if name in required else spellings.get(plain(name), name) for name in given]
    if repeated := [name for name, count in Counter(names).items() if name and count > 1]:
        raise InputError(f"{path} has more than one column named {some(repeated)}. Keep one.")
    return names


def read(path: Path, required: Sequence[str], optional: Sequence[str] = ()) -> pd.DataFrame:
    """Read a table with every cell as text, so that `NA` and `007` survive.

    The `required` and `optional` columns are found whatever their letter case and spacing.
    The index is each row's line in the file, for messages.
    """
    return _named(_read(path, required, required, optional))


def read_wide(path: Path, key: str, optional: Sequence[str] = ()) -> pd.DataFrame:
    """`read` for a table with a row for each `key`, in which every column counts."""
    table = _read(path, [key], [key], optional)
    named = np.asarray(table.columns != "")
    # pandas' index comes first.
    for place in np.flatnonzero(~named & (named.cumsum() > 0)):
        if table.iloc[:, place].any():
            raise InputError(f"{path}: column {place + 1} has no name. Name it, or remove it.")
    refuse_repeats(path, table[key])
    return _named(table)


def _named(table: pd.DataFrame) -> pd.DataFrame:
    return table.drop(columns="") if "" in table else table


def read_any(path: Path, keys: Sequence[str]) -> pd.DataFrame:
    """A table whose names are not known. Below a title, its header is found by one of `keys`."""
    with suppress(InputError):
        if (table := _named(_read(path, []))).shape[1] > 1:
            return table
    for key in keys:
        with suppress(_NoHeader):
            return _named(_read(path, [key]))
    return _named(_read(path, []))


def _grid(text: str, delimiter: str, first: int) -> tuple[np.ndarray, np.ndarray] | None:
    """Each row's line and the cells, if there is no quote and every line has equally many."""
    lines = [] if '"' in text else text.removesuffix("\n").split("\n")
    if len({line.count(delimiter) for line in lines}) != 1:
        return None
    cells = np.fromiter(map(str.strip, delimiter.join(lines).split(delimiter)), object)
    return first + np.arange(len(lines)), cells.reshape(len(lines), -1)


def _ragged(path: Path, text: str, delimiter: str, first: int) -> tuple[np.ndarray, np.ndarray]:
    rows = split(path, text, delimiter, first)
    width = len(header := rows[first])
    for line, row in rows.items():
        if len(row) != width:
            if any(row[width:]) or any(header[len(row) :]):
                raise InputError(
                    f"{path}, line {line}: {len(row)} cells under a header of {width}. Complete "
                    f"or remove the line, and quote any cell that holds {delimiter!r}."
                )
            rows[line] = (row + [""] * width)[:width]
    cells = np.fromiter(chain.from_iterable(rows.values()), object)
    return np.fromiter(rows, int), cells.reshape(-1, width)


def _read(
    path: Path, found_by: Sequence[str], required: Sequence[str] = (), optional: Sequence[str] = ()
) -> pd.DataFrame:
    text, delimiters = read_text(path)
    delimiter, above, _ = _find_header(path, text, delimiters, found_by)
    text = text.split("\n", above)[-1]
    lines, cells = _grid(text, delimiter, above + 1) or _ragged(path, text, delimiter, above + 1)
    names = _names(path, cells[0].tolist(), required, optional)
    # Files that were joined repeat their header.
    kept = (cells != "").any(1) & ((cells != cells[0]).any(1) | (len(names) == 1))
    kept[0] = False
    table = pd.DataFrame(cells[kept], lines[kept], names, dtype=object, copy=False)
    # A column that is asked for in two spellings answers to both.
    found = {plain(name): name for name in names}
    twins = {name: table[found[plain(name)]] for name in required if name not in names}
    return table.assign(**twins) if twins else table


def check_names(path: Path, column: pd.Series, *, blanks: bool = False) -> None:
    """Ids, paths and labels are one line each. Two stray quotes make one cell of several rows."""
    if "\n" not in "".join(cells := column.tolist()) and (blanks or all(cells)):
        return
    for line, cell in zip(column.index.tolist(), cells, strict=True):
        if not cell and not blanks:
            raise InputError(
                f"{path}, line {line}: {column.name} is empty. Fill it in, or remove the line."
            )
        if "\n" in cell:
            raise InputError(
                f"{path}, line {line}: {column.name} runs over several lines. Check its quotes."
            )


def refuse_repeats(path: Path, column: pd.Series) -> None:
    """`column` must name each row, and each in its own way."""
    check_names(path, column)
    if not column.is_unique:
        repeats = column[column.duplicated()]
        raise InputError(
            f"{path}, line {repeats.index[0]}: {column.name} {repeats.iloc[0]!r} "
            "appears twice. Keep one."
        )


def numbers(cells: pd.DataFrame) -> np.ndarray:
    """Text as floats, with NaN for what is no number."""
    try:
        return np.asarray(cells.to_numpy().astype(np.float64))
    except ValueError:
        return np.asarray(cells.apply(pd.to_numeric, errors="coerce").to_numpy(np.float64))


def read_scores(path: Path, key: str, ignore: Sequence[str] = ()) -> pd.DataFrame:
    """Read a table of finite numbers, indexed by its column `key`."""
    if (scores := _clean_scores(path, key, ignore)) is not None:
        return scores
    table = read_wide(path, key, ignore)
    cells = table.drop(columns=[key, *ignore], errors="ignore")
    # A table has decimal points or decimal commas, and never both.
    commas = not any("." in cell for cell in cells.to_numpy().flat)
    values = numbers(cells.map(lambda cell: cell.replace(",", ".")) if commas else cells)
    if not np.isfinite(values).all():
        row, column = np.argwhere(~np.isfinite(values))[0]
        raise InputError(
            f"{path}, line {cells.index[row]}, column {cells.columns[column]}: "
            f"{cells.iat[row, column]!r} is not a finite number. Write numbers like 0.25."
        )
    return pd.DataFrame(values, index=pd.Index(table[key], name=key), columns=cells.columns)


def _clean_scores(path: Path, key: str, ignore: Sequence[str]) -> pd.DataFrame | None:
    """pandas is ten times as fast, and serves where a file leaves nothing to forgive or explain."""
    check_size(path)
    # A pipe can be read only once.
    if not path.is_file():
        return None
    with suppress(OSError, ValueError, csv.Error), path.open(encoding="utf-8-sig") as file:
        names = _names(path, _find_header(path, file.readline(), ",", [key])[2], [key], ignore)
        with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
            table = pd.read_csv(path, header=None, skiprows=1, na_filter=False)
        table.columns = names
        ids, scores = table[key], table.drop(columns=["", key, *ignore], errors="ignore")
        # Ids that pandas took for numbers have lost their zeros.
        is_text = pd.api.types.infer_dtype(ids) == "string"
        is_numbers = (values := scores.to_numpy()).dtype.kind in "if"
        if is_text and is_numbers and all(names[1:]) and len(table) < limits.ROWS:
            refuse_repeats(path, ids := ids.str.strip())
            if np.isfinite(values).all():
                index = pd.Index(ids, object, name=key)
                return pd.DataFrame(values, index, scores.columns, np.float64, copy=False)
    return None


def quoted(cell: object) -> str:
    text = str(cell)
    return '"' + text.replace('"', '""') + '"' if re.search(r'[",\r\n]', text) else text


def write_scores(path: Path, scores: pd.DataFrame) -> None:
    """Write the index and the scores, each in the fewest digits that tell it from every other."""
    values = scores.to_numpy()
    values = np.ascontiguousarray(values, None if values.dtype.kind in "iuf" else float)
    with files.replacing(path) as partial, partial.open("wb") as file:
        file.write(",".join(map(quoted, [scores.index.name, *scores.columns])).encode() + b"\n")
        for name, row in zip(scores.index.tolist(), values, strict=True):
            # A JSON list is a row of CSV in brackets, and no CSV writer is nearly as fast.
            cells = orjson.dumps(row, option=orjson.OPT_SERIALIZE_NUMPY)[1:-1]
            file.write(b"%b,%b\n" % (quoted(name).encode(), cells.replace(b"null", b"nan")))
