"""Runs: reading, conditional changes, claims and index scans."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Literal

from msgspec import Struct, json

from jobledger.model import codec
from jobledger.model.changes import Change, RunWrite
from jobledger.model.errors import StoreFull
from jobledger.model.indexes import (
    EXPIRE,
    Index,
    Span,
    Summary,
    awaits_start,
    index_entries,
    rank_of,
)
from jobledger.model.run import Claim, Run, expired
from jobledger.model.terms import terms
from jobledger.model.unreadable import DECODE_ERRORS, Unreadable
from jobledger.ports.store import needs_room
from jobledger_adapters.redis import order, records
from jobledger_adapters.redis.connection import MAKE_ROOM, Server
from jobledger_adapters.redis.order import stamp


class _Stub(Struct, array_like=True, gc=False):
    """The fields of a run that the scripts need. lua/stubs.lua names them by position."""

    # The run's time in each index that holds it. As text, since cjson keeps only 14 digits.
    entries: dict[str, str]
    revision: int
    job: str
    queue: str
    origin: str
    state: str
    attempt: int
    owner: str | bool
    canceled: bool
    labeled: bool
    bytes: int

    @property
    def expires_at(self) -> int | None:
        return int(self.entries[_EXPIRE]) if _EXPIRE in self.entries else None


_NO_ROOM = -1
# What a term's index entry and the key of a run's labels take, as measured on Redis 7.0.
_TERM_BYTES = 215
_LABELS_BYTES = 130
_decode_stub = json.Decoder(_Stub).decode


async def get(server: Server, ids: Sequence[str], now: int) -> list[Run | Unreadable | None]:
    columns = await server.call("get_runs", list(ids)) if ids else []
    return [_read(*row, now=now) for row in zip(ids, *columns, strict=True)]


async def sift(server: Server, ids: Sequence[str], words: Sequence[str]) -> list[str]:
    return [id.decode() for id in await server.call("sift_runs", list(ids), list(words))]


async def commit(
    server: Server, changes: Sequence[Change], now: int
) -> tuple[list[bool], bytes | None]:
    """Says which changes landed, and gives the start signal if one put a run in a start lane."""
    plans = [
        (
            [_write(write, now) for write in change.runs],
            list(map(records.write, change.records)),
            needs_room(change),
        )
        for change in changes
    ]
    verdicts: list[int] = []
    latest = None
    for part, signal in await server.call_in_parts("commit", plans, now):
        verdicts += part
        latest = signal or latest
    if _NO_ROOM in verdicts:
        raise StoreFull(
            f"{server.name} is past its maxmemory, and takes no new runs: {MAKE_ROOM}",
            [None if verdict == _NO_ROOM else bool(verdict) for verdict in verdicts],
        )
    return list(map(bool, verdicts)), latest


async def claim(
    server: Server, lanes: Sequence[str], limit: int, claim: Claim
) -> list[Run | Unreadable]:
    taken = await server.call(
        "claim",
        _ranked(tuple(lanes)),
        limit,
        order.through(claim.time),
        claim.worker,
        stamp(claim.lease_until),
        f"\0{codec.encode(claim).decode()}",
        codec.APART_MARK,
    )
    due = (codec.read_run(id.decode(), 0, 0, body, part) for id, body, part in taken)
    return codec.started(due, claim)


async def scan(server: Server, index: Index, span: Span) -> list[Summary | Unreadable]:
    page = order.page(_name(index), span, descending=index.descending)
    rows = zip(*await server.call("scan_runs", *page), strict=True)
    return [_summary(member, stub, labels) for member, stub, labels in rows if stub]


@lru_cache(maxsize=1024)
def _name(index: Index) -> str:
    return f"{index.kind}:{index.key}" if index.key else index.kind


@lru_cache(maxsize=64)
def _ranked(lanes: tuple[str, ...]) -> list[tuple[int, str]]:
    return sorted({(rank_of(lane), _name(Index("due", lane))) for lane in lanes})


_EXPIRE = _name(Index("due", EXPIRE))


def _read(
    id: str, stored_stub: bytes | None, value: bytes | None, part: bytes | None, *, now: int
) -> Run | Unreadable | None:
    if value is None:
        return None
    # A claim is appended after a NUL, which no JSON holds.
    body, _, claim = value.partition(b"\0")
    if stored_stub is None:
        run = codec.read_run(id, 0, 0, body, part, claim)
        return None if isinstance(run, Run) and expired(run.expires_at, now) else run
    try:
        stub = _decode_stub(stored_stub)
    except DECODE_ERRORS as error:
        return Unreadable("run", id, f"in its stub, {error}")
    if expired(stub.expires_at, now):
        return None
    return codec.read_run(id, int(stub.entries["created"]), stub.revision, body, part, claim)


def _write(write: RunWrite, now: int) -> tuple[object, ...]:
    before, run = write.before, write.after
    body, owner = codec.encode_body(run), run.owner
    part, part_size = codec.changed_part(write), codec.part_size(run)
    created_at, created = run.created_at, stamp(run.created_at)
    stub = _Stub(
        {
            _name(index): created if time == created_at else stamp(time)
            for index, time in index_entries(run).items()
        },
        run.revision,
        run.job,
        run.queue,
        run.origin,
        run.state,
        run.attempt,
        owner is not None and owner.worker,
        run.canceled_by is not None,
        bool(run.labels),
        len(body) + part_size + _TERM_BYTES * len(terms(run)) + _LABELS_BYTES * bool(run.labels),
    )
    # As text, because Redis's msgpack has no type for bytes.
    return (
        run.id,
        before is not None and stamp(before.created_at),
        before is not None and before.revision,
        codec.encode(stub).decode(),
        body.decode(),
        stub.labeled and codec.encode(run.labels).decode(),
        _ttl(run.expires_at, now),
        awaits_start(run),
        part_size > 0 if part is None else part.decode(),
    )


def _ttl(expires_at: int | None, now: int) -> str | Literal[False]:
    """Milliseconds, rounded up. Relative, so that the server's clock need not agree with ours."""
    return expires_at is not None and str(max(0, (expires_at - now + 999) // 1000))


def _summary(member: bytes, stored_stub: bytes, labels: bytes | None) -> Summary | Unreadable:
    time, id = order.position(member)
    try:
        stub = _decode_stub(stored_stub)
    except DECODE_ERRORS as error:
        return Unreadable("index entry", id, error, time)
    fields = stub.job, stub.queue, stub.origin, stub.state, stub.expires_at
    return codec.read_entry(time, id, *fields, labels or b"{}")
