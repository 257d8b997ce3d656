"""Check a submission against the sample, and keep a valid one in place while it is computed."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from kagglekit import files, tables
from kagglekit.errors import InputError, some
from kagglekit.files import PathLike

SAMPLE = "sample_submission.csv"


@contextmanager
def standing_in(path: Path, write: Callable[[Path], None]) -> Iterator[None]:
    """Have a placeholder at `path` from now on, unless the block fails.

    After an error it would be scored as if it were the models' answer.
    """
    write(path)
    try:
        yield
    except Exception:
        path.unlink(missing_ok=True)
        raise


def read(path: Path, rows: int | None = None) -> pd.DataFrame:
    """A table as it will be scored, with no forgiveness, and every cell as text."""
    if not (lines := rows and rows + 1):
        tables.check_size(path)
    try:
        table = pd.read_csv(path, dtype=object, keep_default_na=False, header=None, nrows=lines)
    except (OSError, ValueError) as error:
        raise InputError(
            f"Cannot read {path} as CSV: {str(error).strip().removesuffix('.')}. Kaggle needs "
            "UTF-8, the header in the first line, commas between cells, and every quote closed."
        ) from None
    return table.iloc[1:].set_axis(list(table.iloc[0]), axis=1).fillna("")


def _plain(names: list[str]) -> bool:
    return all(name and name == name.strip() for name in names)


def read_sample(path: Path) -> pd.DataFrame:
    """Only Kaggle's own file says how the scorer spells things, so a saved copy is not repaired."""
    sample = read(path)
    if sample.shape[1] < 2 or not _plain([*sample.columns[1:], *sample.iloc[:, 0]]):
        raise InputError(
            f"{path} is not as Kaggle wrote it: it is not separated by plain commas, or has blank "
            "names or ids. Download it again."
        )
    return sample


def _differences(what: str, have: pd.Index, want: pd.Index) -> list[str]:
    problems = [
        f"{verb}: {some(map(repr, odd))}"
        for verb, odd in (
            (f"{what} are missing", want.difference(have, sort=False)),
            (f"{what} are not in the sample", have.difference(want, sort=False)),
            (f"{what} repeat", have[have.duplicated()] if want.is_unique else []),
        )
        if len(odd)
    ]
    if not problems and not have.equals(want):
        problems.append(f"{what} are not in the sample's order")
    return problems


def problems(table: pd.DataFrame, sample: pd.DataFrame, *, rows: bool = True) -> list[str]:
    """What is wrong with `table`. The sample's first column is the id; `rows` compares those."""
    if found := _differences("columns", table.columns, sample.columns):
        return found + ["the first line is no header with commas"] * (table.shape[1] == 1)
    if table.empty:
        return ["there are no rows"]
    ids, values = table.iloc[:, 0], table.iloc[:, 1:]
    if rows:
        found = _differences("rows", pd.Index(ids), pd.Index(sample.iloc[:, 0]))
    numeric = np.isfinite(tables.numbers(sample.iloc[:100, 1:])).all(0)
    bad = np.empty(values.shape, bool)
    bad[:, numeric] = ~np.isfinite(tables.numbers(values.loc[:, numeric]))
    # Kaggle reads these as missing. Inside a longer text, NA is a label like any other.
    bad[:, ~numeric] = values.loc[:, ~numeric].isin(["", "nan", "NaN"])
    if bad.any():
        row, column = np.argwhere(bad)[0]
        found.append(
            f"{bad.sum()} values are empty or not finite, first {values.iat[row, column]!r} "
            f"in row {ids.iloc[row]!r}, column {values.columns[column]!r}"
        )
    return found


def _is_clean(path: Path, sample: Path) -> bool:
    """The usual case, settled by pandas' own numbers: as text, cells take six times as long."""
    with suppress(OSError, ValueError), warnings.catch_warnings(action="ignore"):
        headers = set()
        for each in (path, sample):
            tables.check_size(each)
            with each.open(encoding="utf-8") as file:
                headers.add(header := file.readline().rstrip("\n"))
        read = partial(pd.read_csv, header=None, skiprows=1, converters={0: str}, na_filter=False)
        table, ids, names = read(path), read(sample, usecols=[0])[0].tolist(), header.split(",")
        alike = len(headers) == 1 and table.shape[1] == len(names) > 1
        if alike and table.pop(0).tolist() == ids and _plain([*names[1:], *ids]):
            values = table.to_numpy()
            return values.dtype.kind in "if" and bool(np.isfinite(values).all())
    return False


def check(path: PathLike, sample: PathLike) -> None:
    """Fail unless `path` has the rows and columns of `sample`, in order, and no missing value.

    `sample` is sample_submission.csv or its folder.
    """
    path, sample = files.as_path(path, "The submission"), files.as_path(sample, "The sample")
    sample = sample / SAMPLE if sample.is_dir() else sample
    if not _is_clean(path, sample) and (found := problems(read(path), read_sample(sample))):
        raise InputError(f"{path} does not match {sample}: {'; '.join(found)}.")
