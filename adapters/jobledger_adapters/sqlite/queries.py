"""Runs the named statements of sql/, each in one step whatever the size of the batch.

Python's driver gives up the GIL for every row that it writes or reads, and beside a busy event
loop it can take milliseconds to get it back. So a batch goes in as one statement, and an answer
comes out as one value.
"""

import re
import sqlite3
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from importlib.resources import files
from itertools import chain
from string import Template
from typing import Any

from msgspec import json

from jobledger.model.indexes import Span

Value = str | bytes | int | None
Params = Mapping[str, Value]

# Times the widest row, this stays within the 32,766 parameters that SQLite allows a statement.
_STATEMENT_ROWS = 1024
# Valid JSON never holds this control character.
_SEPARATOR = 30


def _load() -> dict[str, Template]:
    named = {}
    for file in files(__package__).joinpath("sql").iterdir():
        if file.is_dir():
            continue
        _, *parts = re.split(r"^-- name: (\w+)\n", file.read_text("utf-8"), flags=re.MULTILINE)
        for name, text in zip(parts[::2], parts[1::2], strict=True):
            named[name] = Template(text.strip().removesuffix(";"))
    return named


_STATEMENTS = _load()


@lru_cache(maxsize=256)
def statement(name: str, prefix: str, **parts: str) -> str:
    """`parts` are pieces of SQL, never data."""
    return _STATEMENTS[name].substitute(parts, p=prefix)


@lru_cache(maxsize=64)
def _rows(width: int, count: int) -> str:
    row = f"({','.join('?' * width)})"
    return f"SELECT * FROM (VALUES {','.join([row] * count)}) WHERE column1 IS NOT NULL"


def array(items: Iterable[object]) -> str:
    """A parameter for `json_each`."""
    return json.encode(list(items)).decode()


def page(span: Span, time: str, id: str, *, descending: bool) -> tuple[str, Params]:
    """The end of a query that selects `span` by these two columns, and its parameters."""
    if descending:
        sql = f"({time}, {id}) < (:time, :id) AND {time} >= :end ORDER BY {time} DESC, {id} DESC"
    else:
        sql = f"({time}, {id}) > (:time, :id) AND {time} <= :end ORDER BY {time}, {id}"
    start, beyond, end, limit = span.bounds(descending=descending)
    return f"{sql} LIMIT :limit", {"time": start, "id": beyond, "end": end, "limit": limit}


class Queries:
    """One connection to one deployment, for one thread at a time."""

    def __init__(self, connection: sqlite3.Connection, prefix: str) -> None:
        self.connection = connection
        self.prefix = prefix

    def execute(self, name: str, **params: Value) -> int:
        """Returns how many rows the statement itself changed."""
        return self.connection.execute(statement(name, self.prefix), params).rowcount

    def number(self, name: str) -> int:
        [(value,)] = self.connection.execute(statement(name, self.prefix))
        return int(value)

    def bodies(self, name: str, params: Params, **parts: str) -> list[bytes]:
        """The query's column `body`, which is JSON or a key, in no promised order."""
        query = statement(name, self.prefix, **parts)
        [(joined,)] = self.connection.execute(
            f"SELECT CAST(group_concat(body, char({_SEPARATOR})) AS BLOB) FROM ({query})", params
        )
        return joined.split(bytes([_SEPARATOR])) if joined else []

    def rows(self, name: str, params: Params, columns: str, **parts: str) -> list[list[Any]]:
        """The query's `columns` and then its `body`, in no promised order.

        Bodies are told apart by their lengths, so a damaged one does not spill into the next.
        """
        query = statement(name, self.prefix, **parts)
        [(heads, joined)] = self.connection.execute(
            f"SELECT json_group_array(json_array({columns}, length(CAST(body AS BLOB)))), "
            f"ifnull(CAST(group_concat(body, '') AS BLOB), x'') FROM ({query})",
            params,
        )
        rows: list[list[Any]] = json.decode(heads)
        start = 0
        for row in rows:
            end = start + row[-1]
            row[-1], start = joined[start:end], end
        return rows

    def insert(self, name: str, rows: Sequence[tuple[Value, ...]], **parts: str) -> None:
        """Runs a statement that has `$rows`. No row may start with None."""
        for start in range(0, len(rows), _STATEMENT_ROWS):
            part = rows[start : start + _STATEMENT_ROWS]
            # Padding to a power of two lets a few prepared statements serve every size of batch.
            width, count = len(part[0]), 1 << (len(part) - 1).bit_length()
            padding = [None] * (width * (count - len(part)))
            sql = statement(name, self.prefix, rows=_rows(width, count), **parts)
            self.connection.execute(sql, [*chain.from_iterable(part), *padding])
