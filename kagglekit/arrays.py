"""Arrays, tensors and data frames in; the same kind out."""

import re
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from kagglekit.errors import InputError, some

# So many values are worked on at once, which stay in cache meanwhile.
BLOCK = 2**16
# id, row_id, "Row ID" and PassengerId, but not squid.
_ID = re.compile(r"(^|[\W_])(id|Id|ID)$|[a-z](Id|ID)$")


def _is_frame(value: object) -> bool:
    # Whoever holds a frame or a tensor has imported its library; nobody else should pay for it.
    return "pandas" in sys.modules and isinstance(value, sys.modules["pandas"].DataFrame)


def _is_tensor(value: object) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def _has_ids(value: Any) -> bool:
    """Whether `value` is a frame that opens with ids, as a submission does: text, or named so."""
    if not _is_frame(value) or value.shape[1] < 2:
        return False
    kind = value.dtypes.iloc[0].kind
    return kind == "O" or (kind in "iu" and bool(_ID.search(str(value.columns[0]))))


def _indexed(value: Any) -> Any:
    return value.set_index(value.columns[0]) if _has_ids(value) else value


def numbers(value: Any, name: str, *, ndim: tuple[int, ...] = (1, 2)) -> np.ndarray:
    """`value` as finite float32 or float64. It may share memory with `value`: never write to it."""
    if _is_tensor(value):
        value = value.detach().cpu()
        value = value.float() if value.element_size() < 4 else value
    try:
        array = np.asarray(_indexed(value))
        if array.dtype not in (np.float32, np.float64):
            array = array.astype(np.float32 if array.dtype.itemsize < 4 else np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must hold only numbers: {error}.") from None
    if array.ndim not in ndim:
        expected = " or ".join(map(str, ndim))
        raise InputError(f"{name} must have {expected} dimensions, but has shape {array.shape}.")
    if not np.isfinite(array).all():
        where = np.argwhere(~np.isfinite(array))[0].tolist()
        raise InputError(f"{name} holds NaN or infinity, first at {where}.")
    return array


def like(values: np.ndarray, template: Any, rows: Any = slice(None)) -> Any:
    """`values` as the kind of thing that `template` is; a frame keeps the labels of `rows`."""
    if _is_frame(template):
        first = int(_has_ids(template))
        frame = type(template)(values, index=template.index[rows], columns=template.columns[first:])
        if first:
            frame.insert(0, template.columns[0], template.iloc[rows, 0].array)
        return frame
    if _is_tensor(template):
        return sys.modules["torch"].from_numpy(values).to(template.device)
    return values


def aligned(
    value: Any, reference: Any, name: str, axes: Sequence[str] = ("index", "columns")
) -> Any:
    """`value` in the row and column order of `reference`, when both are frames."""
    if not (_is_frame(value) and _is_frame(reference)):
        return value
    value, reference = _indexed(value), _indexed(reference)
    for axis in axes:
        have, want = getattr(value, axis), getattr(reference, axis)
        if have.equals(want):
            continue
        odd = have.symmetric_difference(want, sort=False).append(have[have.duplicated()])
        if len(odd):
            raise InputError(f"{name}: the frames' {axis} labels differ or repeat: {some(odd)}.")
        value = value.reindex(want, axis=axis)
    return value


def codes(labels: Any, name: str, rows: int | None = None) -> np.ndarray:
    """Number the distinct labels in order of appearance. A missing label gets -1."""
    import pandas as pd

    labels = labels.cpu().numpy() if _is_tensor(labels) else labels
    if isinstance(labels, str):
        raise InputError(f"{name} must be a column's values, such as table[{labels!r}].")
    try:
        shape = np.shape(labels)
    except ValueError:
        raise InputError(f"{name} must have one entry per row, not a list of them.") from None
    if len(shape) != 1 or rows not in (None, shape[0]):
        count = "" if rows is None else f" ({rows})"
        raise InputError(f"{name} must have one entry per row{count}, but has shape {shape}.")
    return pd.factorize(labels if isinstance(labels, np.ndarray) else pd.Series(labels))[0]


def by_file(groups: Any, values: np.ndarray) -> Iterator[np.ndarray]:
    """Row numbers as (files, rows) tables of equally long files, to be worked on together.

    `groups` names the file of each row of `values`. Without it, all are one file.
    """
    count = len(values)
    files = np.zeros(count, int) if groups is None else codes(groups, "groups", count)
    if (files < 0).any():
        raise InputError(f"groups has no value at row {np.argmin(files)}. Name every row's file.")
    order, lengths = np.argsort(files, kind="stable"), np.bincount(files)
    starts = np.cumsum(lengths) - lengths
    for length in set(lengths.tolist()):
        rows = order[starts[lengths == length, None] + np.arange(length)]
        step = 1 + BLOCK // (values[:length].size or 1)
        yield from (rows[first : first + step] for first in range(0, len(rows), step))
