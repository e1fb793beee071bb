"""Small records: guards, locks, workers, schedule positions. Each is its version, then its body."""

from collections.abc import Sequence

from msgspec import Raw

from jobledger.model.changes import Record, RecordKey, RecordKind, RecordWrite
from jobledger.model.indexes import Span
from jobledger_adapters.redis import order
from jobledger_adapters.redis.connection import Server


async def get(server: Server, keys: Sequence[RecordKey]) -> list[Record | None]:
    values = await server.call("get_records", [_field(key) for key in keys]) if keys else []
    return [_read(*key, value) if value else None for key, value in zip(keys, values, strict=True)]


async def scan(server: Server, kind: RecordKind, span: Span) -> list[Record]:
    page = order.page(f"records:{kind}", span, descending=True)
    rows = zip(*await server.call("scan_values", "records", f"{kind}:", *page), strict=True)
    return [_read(kind, order.position(member).id, value) for member, value in rows if value]


def write(write: RecordWrite) -> tuple[object, ...]:
    """`write` as lua/commit.lua takes it."""
    before, after = write.before, write.after
    return (
        _field(write.key),
        before is not None and _version(before),
        after is not None and _version(after) + bytes(after.body).decode(),
    )


def _field(key: RecordKey) -> str:
    return f"{key.kind}:{key.id}"


def _version(record: Record) -> str:
    return f"{order.stamp(record.time)} {record.revision} "


def _read(kind: RecordKind, id: str, value: bytes) -> Record:
    time, revision, body = value.split(b" ", 2)
    return Record(kind, id, int(time), int(revision), Raw(body))
