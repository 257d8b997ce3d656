"""The documentation's pages, as their fenced blocks, commands and headings."""

import re
import shlex
import textwrap
from typing import NamedTuple

from support import ROOT

PAGES = {path.stem: path for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
_FENCED = re.compile(r"^( *)(```+|~~~+)([^\n]*)\n(.*?)^\1\2$", re.DOTALL | re.MULTILINE)


class Block(NamedTuple):
    """A fence's first word is its language. A second word names the file that it shows."""

    language: str
    file: str
    text: str


def blocks(page):
    return [
        Block(*info.partition(" ")[::2], textwrap.dedent(text))
        for _, _, info, text in _FENCED.findall(PAGES[page].read_text())
    ]


def commands(block):
    """Each line of a shell block, as words."""
    lines = block.text.replace("\\\n", " ").splitlines()
    return [words for line in lines if (words := shlex.split(line, comments=True))]


def prose(path):
    return _FENCED.sub("", path.read_text())


def headings(path):
    return re.findall(r"^#+ (.*)", prose(path), re.MULTILINE)


def anchors(path):
    """As GitHub makes them."""
    return {re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings(path)}
