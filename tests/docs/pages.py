"""Reads the Markdown pages: their text, links and blocks of code."""

import re
import textwrap
from typing import NamedTuple

from tests.inprocess import ROOT

MANUAL = sorted(str(it.relative_to(ROOT)) for it in (ROOT / "docs").rglob("*.md"))
PAGES = ["README.md", "CONTRIBUTING.md", *MANUAL]

_BLOCK = re.compile(r"^ *```(\w*)( tested)?\n(.*?)^ *```$", re.DOTALL | re.MULTILINE)
_SAVE = re.compile(r"save\s+this\s+as\s+`([\w.]+)`[^`]*\Z", re.IGNORECASE)


class Block(NamedTuple):
    language: str
    code: str
    tested: bool
    # The file as which the page tells the reader to save it.
    file: str | None


def text_of(page):
    return (ROOT / page).read_text("utf-8")


def prose_of(page):
    return _BLOCK.sub("", text_of(page))


def blocks_of(page):
    for it in _BLOCK.finditer(text := text_of(page)):
        saved = _SAVE.search(text[: it.start()])
        yield Block(it[1], textwrap.dedent(it[3]), bool(it[2]), saved and saved[1])


def code_of(page, language="python"):
    return [it.code for it in blocks_of(page) if it.language == language]


def links_of(page):
    """Gives each link within the project as its file and its anchor."""
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose_of(page)):
        yield ((ROOT / page).parent / path).resolve() if path else ROOT / page, anchor


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", it.lower()).replace(" ", "-") for it in headings]
