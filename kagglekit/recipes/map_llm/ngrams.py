"""Count the n-grams of many texts at once, by hashing their bytes in NumPy."""

import re
from collections.abc import Sequence

import numpy as np
from scipy import sparse

# N-grams fall into this many columns. Stored models depend on every constant here.
COLUMNS = 1 << 20
_ODD = np.uint64(0x9E3779B97F4A7C15)
_LONGEST = 4
_WORD = re.compile(r"\w+|[^\w\s]")


def _joined(texts: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """The texts' bytes, each text between spaces, and the number of the text at each byte."""
    encoded = [f" {text} ".encode() for text in texts]
    owners = np.repeat(np.arange(len(texts), dtype=np.uint64), [*map(len, encoded)])
    return np.frombuffer(b"".join(encoded), np.uint8).astype(np.uint64), owners


def _runs(units: np.ndarray, owners: np.ndarray, longest: int, salt: int) -> list[np.ndarray]:
    """For each run of up to `longest` units within a text: its owner and its column, as one key."""
    keys, hashes = [], np.full(len(units), salt, np.uint64)
    for last in range(min(longest, len(units))):
        hashes = (hashes[: len(units) - last] ^ units[last:]) * _ODD
        hashes ^= hashes >> 29
        inside = owners[: len(hashes)] == owners[last:]
        keys.append((owners[last:] * COLUMNS + (hashes * _ODD >> 44))[inside])
    return keys


def _counted(keys: list[np.ndarray], texts: int) -> sparse.csr_array:
    found, counts = np.unique(np.concatenate([np.empty(0, np.uint64), *keys]), return_counts=True)
    starts = found.searchsorted(np.arange(texts + 1, dtype=np.uint64) * COLUMNS)
    columns = (found & (COLUMNS - 1)).astype(np.int32)
    return sparse.csr_array((counts.astype(np.float32), columns, starts), (texts, COLUMNS))


def characters(texts: Sequence[str]) -> sparse.csr_array:
    """(texts, COLUMNS): the counts of 1 to 4 bytes in a row, whatever their case and spacing."""
    units, owners = _joined([" ".join(text.lower().split()) for text in texts])
    return _counted(_runs(units, owners, _LONGEST, 1), len(texts))


def words(texts: Sequence[str]) -> sparse.csr_array:
    """(texts, COLUMNS): the counts of words and marks, alone and in pairs and threes."""
    units, owners = _joined([" ".join(_WORD.findall(text.lower())) for text in texts])
    gaps = units == ord(" ")
    starts = np.flatnonzero(gaps[:-1] & ~gaps[1:])
    if not len(starts):
        return _counted([], len(texts))
    # A word's hash is the sum of its bytes' hashes, each mixed with its place in the word.
    places = np.arange(len(units)) - np.maximum.accumulate(np.where(gaps, np.arange(len(units)), 0))
    mixed = (units + (places.astype(np.uint64) << 8)) * _ODD
    mixed = np.where(gaps, np.uint64(0), (mixed ^ mixed >> 29) * _ODD)
    return _counted(_runs(np.add.reduceat(mixed, starts), owners[starts], 3, 2), len(texts))


def lengths(texts: Sequence[str]) -> sparse.csr_array:
    """(texts, COLUMNS): three neighbouring columns each, so that similar lengths share some."""
    bins = (4 * np.log([len(text) + 5 for text in texts])).astype(np.uint64)
    first = np.arange(len(texts), dtype=np.uint64) * COLUMNS + bins
    return _counted([first + step for step in range(3)], len(texts))
