"""Lists workers for people, a page at a time: those online first, then by name."""

import base64
from dataclasses import dataclass

from msgspec import DecodeError, json

from jobledger.ledger.core.ledger import Ledger
from jobledger.ledger.core.paging import invalid_cursor
from jobledger.ledger.core.workers import list_workers
from jobledger.model.workers import WorkerStatus

# Whether a worker is offline, and its name.
_Place = tuple[bool, str]


@dataclass(slots=True)
class WorkerPage:
    """One page of workers, and how many there are in all, whatever the filter."""

    items: list[WorkerStatus]
    next_cursor: str | None
    online: int
    offline: int


async def page_of_workers(
    ledger: Ledger, limit: int | None, cursor: str | None, sought: str | None
) -> WorkerPage:
    """Lists the workers whose name, or one of whose queues, holds `sought`. No `limit` gives all.

    It reads every record. Their index is by last heartbeat, so a cursor in it would skip workers.
    """
    after, text = _decode(cursor) if cursor else None, (sought or "").casefold()
    workers = await list_workers(ledger)
    found = [
        it
        for it in workers
        if (after is None or _place(it) > after)
        and any(text in name.casefold() for name in (it.name, *it.queues))
    ]
    items = found[:limit]
    next_cursor = _encode(_place(items[-1])) if len(found) > len(items) else None
    online = sum(it.departure is None for it in workers)
    return WorkerPage(items, next_cursor, online, len(workers) - online)


def _place(worker: WorkerStatus) -> _Place:
    return worker.departure is not None, worker.name


def _encode(place: _Place) -> str:
    return base64.urlsafe_b64encode(json.encode(place)).decode().rstrip("=")


def _decode(cursor: str) -> _Place:
    try:
        return json.decode(base64.urlsafe_b64decode(cursor + "=="), type=_Place)
    except (ValueError, DecodeError):
        raise invalid_cursor() from None
