"""VTUAD, ShipsEar and DeepShip as they are downloaded, with the vessel as each file's group."""

import logging
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from kagglekit import audio, tables
from kagglekit.clips import labels
from kagglekit.clips.labels import Data
from kagglekit.errors import InputError, some
from kagglekit.files import PathLike

log = logging.getLogger(__name__)
_OR_TABLE = f"or write a {labels.TABLE} with path, label and group."

_VTUAD = re.compile(r"((?:.*/)?(train|validation|test))/audio/([^/]+)/(\d+)\.\w+")
# With split=given, fold 0 holds out the authors' test clips.
_VTUAD_FOLDS = {"test": "0", "validation": "1", "train": "-1"}

_SHIPSEAR = re.compile(r"(?:.*/)?(\d+)__(?:\d\d_\d\d_\d\d|[A-E]_)_[^/]+")
# Each class's recordings by id. Those joined by + have one vessel's name, or may be one vessel:
# unnamed boats of a kind on one day, the dredgers, and the sea on one day.
_SHIPSEAR_VESSELS = {
    "A": "15 28 31 46+47+48+49+66 73 74 75+76 80+93+94+95+96",
    "B": "21 26+27+33+39 29+30 37 45 50+51+52+72 56+57+68 70 77 79",
    "C": "6+7+40+60+61+62 8+9+10+34+35+63+64 11+12+36+41+65 13+14+42+43+67 17 32+38 53+54+55 59",
    "D": "16 18+19+20 22+23+24+25 58 69 71 78",
    "E": "81 82+83+84 85+86+87+88+89+90+91+92",
}

_DEEPSHIP = re.compile(
    r"(?P<folder>(?:.*/)?(?P<label>cargo|passengership|tanker|tug))/"
    r"(?:(?P<date>\d{8})[a-z]?-\d+/)?(?P<stem>\d+)\.\w+",
    re.IGNORECASE,
)


def load(folder: PathLike) -> Data:
    """Read a folder with labels.csv, one of the three data sets, or one folder for each class."""
    return labels.load(Path(folder), audio.find, (_vtuad, _shipsear, _deepship))


def _matches(
    pattern: re.Pattern[str], folder: Path, names: Sequence[str], title: str
) -> list[re.Match[str]]:
    """Every name's match if most have one, and otherwise none."""
    found = [pattern.fullmatch(name) for name in names]
    odd = [name for name, match in zip(names, found, strict=True) if not match]
    if 2 * len(odd) >= len(names):
        return []
    if odd:
        raise InputError(
            f"{folder} looks like {title}, but for {some(odd)}. Move them, {_OR_TABLE}"
        )
    return list(filter(None, found))


def _vtuad_groups(split: Path) -> dict[tuple[str, str], str]:
    paths = [split / f"{start}{split.name}.csv" for start in ("metadata_", "")]
    if not (path := next(filter(Path.is_file, paths), None)):
        raise InputError(f"{paths[0]} names the vessels, and is missing. Restore it, {_OR_TABLE}")
    table, groups = tables.read(path, columns := ["label", "file_index", "MMSI", "date"]), {}
    for line, label, index, number, date in table[columns].itertuples():
        mmsi, day = re.sub(r"[.,]0$", "", number), re.sub(r"\D", "", date)[:8]
        if re.search(r"\d", mmsi) and not mmsi.lstrip("-").isdecimal():
            raise InputError(f"{path}, line {line}: MMSI {number!r} has lost digits. Restore it.")
        is_ship = label.lower() != "background" and mmsi.isdecimal() and int(mmsi)
        groups[label, index.removesuffix(".0")] = f"MMSI {mmsi}" if is_ship else f"{label} {day}"
    return groups


def _vtuad(folder: Path, names: Sequence[str]) -> Data | None:
    if not (found := _matches(_VTUAD, folder, names, "VTUAD")):
        return None
    groups = {place: _vtuad_groups(folder / place) for place in {match[1] for match in found}}
    if odd := [match[0] for match in found if match.group(3, 4) not in groups[match[1]]]:
        raise InputError(f"In {folder}, the metadata lacks {some(odd)}. Restore it, {_OR_TABLE}")
    rows = [(m[0], m[3], groups[m[1]][m[3], m[4]], _VTUAD_FOLDS[m[2]]) for m in found]
    return Data(folder, labels.from_rows(rows), clip_level=True)


def _shipsear(folder: Path, names: Sequence[str]) -> Data | None:
    if not (found := _matches(_SHIPSEAR, folder, names, "ShipsEar")):
        return None
    known = {
        int(number): (label, f"ShipsEar {vessel}")
        for label, vessels in _SHIPSEAR_VESSELS.items()
        for vessel in vessels.split()
        for number in vessel.split("+")
    }
    if odd := [match[0] for match in found if int(match[1]) not in known]:
        raise InputError(
            f"In {folder}, ShipsEar has no class for {some(odd)}. Move it, {_OR_TABLE}"
        )
    return Data(folder, labels.from_rows([(m[0], *known[int(m[1])], "") for m in found]))


class _Passage(NamedTuple):
    number: int
    ship: str
    date: str
    time: str


def _passages(path: Path) -> list[_Passage]:
    text, delimiters = tables.read_text(path)
    passages = list[_Passage]()
    for line, cells in tables.split(path, text, tables.likeliest(text, delimiters)).items():
        if not passages and sum(map(str.isdecimal, cells)) < 2:
            continue  # A title or a header.
        if len(cells) < 5 or not all(re.fullmatch(r"\d{1,8}", cells[at]) for at in (0, 3, 4)):
            raise InputError(f"{path}, line {line}, is not id,type,ship,date,time. Restore it.")
        passages.append(_Passage(int(cells[0]), cells[2], cells[3], cells[4].zfill(6)))
    if text.strip() and not passages:
        raise InputError(f"{path} has no line of id,type,ship,date,time. Restore it.")
    return passages


def _seconds(time: str) -> int:
    return 3600 * int(time[:2]) + 60 * int(time[2:4]) + int(time[4:])


def _ship(passages: list[_Passage], date: str | None, stem: str) -> str | None:
    """Ids repeat and drift, so the date comes first, and then the nearest time or id."""
    day = [each for each in passages if (each.date == date if date else each.number == int(stem))]
    if not day:
        return None
    if len(stem) == 6:
        return min(day, key=lambda each: abs(_seconds(each.time) - _seconds(stem))).ship
    return min(day, key=lambda each: abs(each.number - int(stem))).ship


def _deepship(folder: Path, names: Sequence[str]) -> Data | None:
    metafiles = {
        path.name.lower().partition("-")[0]: path
        for pattern in ("[!.]*-metafile*", "*/[!.]*-metafile*", "*/*/[!.]*-metafile*")
        for path in folder.glob(pattern)
    }
    # Numbered files in folders with these names could be anybody's.
    dated = any((match := _DEEPSHIP.fullmatch(name)) and match["date"] for name in names)
    if not (found := (metafiles or dated) and _matches(_DEEPSHIP, folder, names, "DeepShip")):
        return None
    classes = {match["label"].lower() for match in found}
    if missing := sorted(f"{name}-metafile" for name in classes - metafiles.keys()):
        raise InputError(
            f"{folder} looks like DeepShip, whose vessels are named in {some(missing)}. Put those "
            f"in it, {_OR_TABLE}"
        )
    passages, rows, unknown = {name: _passages(metafiles[name]) for name in classes}, [], []
    for match in found:
        if not (ship := _ship(passages[match["label"].lower()], match["date"], match["stem"])):
            unknown.append(match[0])
        rows.append((match[0], match["label"], ship or f"{match['label']} {match['date']}", ""))
    if unknown:
        log.warning("The metafiles name no ship for %s. These go by their day.", some(unknown, 3))
    return Data(folder, labels.from_rows(rows))
