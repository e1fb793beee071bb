"""Keyset pages over any index, with opaque cursors, bounded by count and by bytes."""

import asyncio
import base64
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import lru_cache
from typing import Generic, TypeVar

from msgspec.structs import replace

from jobledger.model import limits
from jobledger.model.errors import Invalid, StoreUnavailable
from jobledger.model.ids import is_id
from jobledger.model.indexes import Position, Span
from jobledger.model.times import MAX_TIME

T = TypeVar("T")
Scan = Callable[[Span], Awaitable[Sequence[T]]]

# The most index entries that one request reads. It then answers with what it has, and a cursor.
SCAN_BUDGET = 20_000
# A page ends with the item that takes it past this.
PAGE_BYTES = 4 * limits.MIB
# How many runs or events are read at once. Stores count items, and each may take most of a MiB.
SLICE = 25
# What reading one slice takes from the scan budget, since it is a round trip and may be large.
_SLICE_COST = 100
_READERS = 3
_TURN_SECONDS = 10


@dataclass(slots=True)
class Page(Generic[T]):
    """One page of a list, and the cursor of the next."""

    items: list[T]
    next_cursor: str | None


@dataclass(frozen=True, slots=True)
class PageRequest:
    """What a caller asks of a list. Both bounds are inclusive."""

    limit: int = 50
    cursor: str | None = None
    since: int = 0
    until: int = MAX_TIME


def encode_cursor(order: str, position: Position) -> str:
    plain = f"{order} {position.time} {position.id}"
    return base64.urlsafe_b64encode(plain.encode()).decode().rstrip("=")


def decode_cursor(order: str, cursor: str | None) -> Position | None:
    """Reads the position in a cursor.

    `order` names the list, so that one list's cursor cannot misplace another.
    """
    if not cursor:
        return None
    try:
        _, time, id = base64.urlsafe_b64decode(cursor + "==").decode().split(" ")
        position = Position(int(time), id)
        if (
            0 <= position.time <= MAX_TIME
            and is_id(id)
            and encode_cursor(order, position) == cursor
        ):
            return position
    except ValueError:
        pass
    raise invalid_cursor()


def invalid_cursor() -> Invalid:
    return Invalid(
        "invalid_cursor",
        "cursor: it is not the next_cursor of this list in this order: start again",
    )


@asynccontextmanager
async def reading() -> AsyncIterator[None]:
    """Limits how many large pages are built at a time, as a context around each."""
    readers = _readers(asyncio.get_running_loop())
    try:
        async with asyncio.timeout(_TURN_SECONDS):
            await readers.acquire()
    except TimeoutError:
        raise StoreUnavailable("the store is too slow for so many lists: try again") from None
    try:
        yield
    finally:
        readers.release()


@lru_cache(maxsize=1)
def _readers(_: asyncio.AbstractEventLoop) -> asyncio.Semaphore:
    return asyncio.Semaphore(_READERS)


async def page(
    order: str,
    asked: PageRequest,
    scan: Scan[T],
    position: Callable[[T], Position],
    keep: Callable[[T], bool] = lambda _: True,
    size_of: Callable[[T], int] | None = None,
) -> Page[T]:
    """One page of the entries that `keep` accepts.

    Give `size_of` where entries may be large. They are then read in slices, up to `PAGE_BYTES`.
    """
    after = decode_cursor(order, asked.cursor)
    found: list[T] = []
    most = SLICE if size_of else limits.BATCH_ITEMS
    # One more than is wanted shows whether the list goes on.
    size, spent, room = min(asked.limit + 1, most), 0, PAGE_BYTES
    while asked.since <= asked.until:
        entries = await scan(Span(size, after, asked.since, asked.until))
        for entry in filter(keep, entries):
            if len(found) == asked.limit or room <= 0:
                return Page(found, encode_cursor(order, position(found[-1])))
            found.append(entry)
            room -= size_of(entry) if size_of else 0
        if len(entries) < size:
            break
        after, spent = position(entries[-1]), spent + (_SLICE_COST if size_of else size)
        if spent >= SCAN_BUDGET:
            return Page(found, encode_cursor(order, after))
        size = min(size * 4, most)
        del entries
    return Page(found, None)


def merged(
    scans: Sequence[Scan[T]], position: Callable[[T], Position], at_once: int = 1
) -> Scan[T]:
    """Several indexes as one, newest first. An entry that moved between two of them counts once.

    They are read in order, `at_once` at a time.
    """

    async def scan_all(span: Span) -> list[T]:
        found: dict[Position, T] = {}
        for first in range(0, len(scans), at_once):
            for entries in await asyncio.gather(*(it(span) for it in scans[first:][:at_once])):
                found.update((position(entry), entry) for entry in entries)
        return [found[it] for it in sorted(found, reverse=True)[: span.limit]]

    return scans[0] if len(scans) == 1 else scan_all


async def batches(
    scan: Scan[T], position: Callable[[T], Position], span: Span
) -> AsyncIterator[Sequence[T]]:
    """Every entry within `span`, `span.limit` at a time, whatever the caller does to them."""
    while entries := await scan(span):
        yield entries
        if len(entries) < span.limit:
            return
        span = replace(span, after=position(entries[-1]))
