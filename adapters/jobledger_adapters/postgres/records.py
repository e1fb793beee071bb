"""Small records: guards, locks, workers, schedule positions."""

from collections.abc import Iterable, Sequence
from itertools import starmap
from operator import itemgetter
from typing import cast

from jobledger.model import codec
from jobledger.model.changes import Record, RecordKey, RecordKind, RecordWrite
from jobledger.model.indexes import Span
from jobledger_adapters.postgres.arguments import Argument, Row, columns, text, text_array
from jobledger_adapters.postgres.connection import Database

# How many of a row's columns are numbers, and how many texts. The first text is the key.
_NUMBERS, _TEXTS = 5, 3


async def get(db: Database, keys: Sequence[RecordKey]) -> list[Record | None]:
    rows = await db.call("read_records", text_array([":".join(key) for key in keys]))
    found = {record.key: record for record in starmap(_read, rows)}
    return [found.get(key) for key in keys]


async def scan(db: Database, kind: RecordKind, span: Span) -> list[Record]:
    rows = await db.call("list_records", kind, *span.bounds(descending=True))
    return list(starmap(_read, rows))


def row(number: int, write: RecordWrite) -> Row:
    before, after, key = write.before, write.after, write.key
    return (
        number,
        before and before.time,
        before and before.revision,
        after and after.time,
        after and after.revision,
        ":".join(key),
        key.kind,
        after and text(after),
    )


def arrays(rows: Iterable[Row]) -> list[Argument]:
    """The records' part of the arguments of a commit."""
    return columns(sorted(rows, key=itemgetter(_NUMBERS)), numbers=_NUMBERS, texts=_TEXTS)


def _read(key: str, time: int, revision: int, body: str) -> Record:
    kind, _, id = key.partition(":")
    return codec.read_record(RecordKey(cast(RecordKind, kind), id), time, revision, body)
