"""Prints tables for people and JSON for scripts. Users' text is never treated as markup."""

import json
import re
import sys
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
_COLOURS = {
    "succeeded": "green",
    "failed": "red",
    "running": "cyan",
    "retrying": "yellow",
    "canceled": "dim",
}
# A pipe has no width to keep to.
_UNBOUNDED = 10_000


def plain(text: str) -> str:
    """`text` without the control characters with which it could drive a terminal."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def warn(text: str) -> None:
    print(plain(text), file=sys.stderr, flush=True)


def print_json(value: Any) -> None:
    print(json.dumps(value), flush=True)


def local_time(moment: datetime | None) -> str:
    return f"{moment.astimezone():%Y-%m-%d %H:%M:%S}" if moment else ""


def print_table(headings: Sequence[str] | None, rows: Iterable[Sequence[object]]) -> None:
    # Imported here, so that commands that print no table start sooner.
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=None, show_header=headings is not None, pad_edge=False)
    for position, heading in enumerate(headings or ("", "")):
        # The first column holds what is copied into the next command.
        table.add_column(heading, no_wrap=position == 0, overflow="fold")
    for row in rows:
        cells = ["" if cell is None else plain(str(cell)) for cell in row]
        table.add_row(*(Text(cell, _COLOURS.get(cell, "")) for cell in cells))
    console = Console(width=None if sys.stdout.isatty() else _UNBOUNDED)
    with console.capture() as captured:
        console.print(table)
    print("\n".join(line.rstrip() for line in captured.get().splitlines()))
