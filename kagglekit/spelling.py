"""Labels are text, and are never merged. Two that are surely one are refused, in every recipe."""

import re
import unicodedata
from collections.abc import Iterable

from kagglekit import limits
from kagglekit.errors import InputError


def check_classes(where: object, labels: Iterable[str], what: str = "labels") -> None:
    """Refuse too many classes, and two that differ only in letter case or look the same."""
    names, spellings = sorted(set(labels)), dict[str, str]()
    limits.check(where, len(names), f"different {what}", limits.CLASSES, "Check that column.")
    for name in names:
        seen = " ".join(unicodedata.normalize("NFC", name).casefold().split())
        if (other := spellings.setdefault(seen, name)) != name:
            raise InputError(
                f"In {where}, the {what} {other!r} and {name!r} differ only in letter case, "
                "spacing or the coding of accents. Spell them alike, or rename one."
            )


def check_alike(
    first: object, labels: Iterable[str], second: object, others: Iterable[str]
) -> None:
    """`check_classes` across two files, of which a spreadsheet may have read one's 007 as 7."""
    own, other = set(labels), set(others)
    check_classes(f"{first} and {second}", own | other)
    numbers = {_as_number(name): name for name in sorted(own - other)}
    for name in sorted(other - own):
        if twin := numbers.get(_as_number(name)):
            raise InputError(
                f"{first} has the label {twin!r}, and {second} has {name!r}. Labels are text, so "
                "spell them alike."
            )


def normalize_group(name: str) -> str:
    """Return `name` without differences of case or separators. Merging groups can never leak."""
    return re.sub(r"[\s_-]+", " ", name.casefold())


def _as_number(name: str) -> str:
    return re.sub(r"^0*(\d+)(\.0+)?$", r"\1", name)
