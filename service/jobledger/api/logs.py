"""Routes for a run's log."""

import contextlib
from collections.abc import AsyncIterator, Iterator
from typing import Annotated, Any

from fastapi import Header, Query, Response
from fastapi.responses import StreamingResponse
from fastapi.sse import format_sse_event
from pydantic import Field

from jobledger.api.memory import Overloaded
from jobledger.api.queries import LONGEST_WAIT_SECONDS
from jobledger.api.routing import ApiRequest, Input, RunId, answer, routes
from jobledger.ledger.core import logs, rights
from jobledger.model import codec, limits
from jobledger.model.errors import NotFound, StoreUnavailable

group = routes("logs")

_LARGEST_SEQ = 2**53 - 1
_KEEP_ALIVE = b": ping\n\n"
_UNBUFFERED = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}


class LogQuery(Input):
    after: int = Field(0, ge=0, le=_LARGEST_SEQ)
    """Only lines with a higher `seq`."""
    tail: int | None = Field(None, ge=0, le=_LARGEST_SEQ)
    """Skips all but this many of the newest lines."""
    limit: int = Field(limits.BATCH_ITEMS, ge=1, le=limits.BATCH_ITEMS)
    wait: float = Field(0, ge=0, le=LONGEST_WAIT_SECONDS)
    """Seconds to wait for a line, or for the run's end."""


@group.add("GET", "/v1/runs/{id}/logs", "read", logs.Logs, problems=(404,))
async def get_logs(request: ApiRequest, id: RunId, query: Annotated[LogQuery, Query()]) -> Response:
    """The newest lines of a run's log, oldest first, and how many older ones were dropped."""
    async with request.waiting(query.wait):
        asked = (query.after, query.limit, query.wait)
        return answer(await logs.read(request.ledger, request.caller, id, *asked, tail=query.tail))


class EventStream(StreamingResponse):
    """A server-sent event response. FastAPI's own logs a traceback when a slow reader hangs up."""

    media_type = "text/event-stream"


@group.add(
    "GET", "/v1/runs/{id}/logs/stream", "read", None, problems=(404,), response_class=EventStream
)
async def stream_logs(
    request: ApiRequest,
    id: RunId,
    after: Annotated[int, Query(ge=0, le=_LARGEST_SEQ)] = 0,
    last_event_id: Annotated[int | None, Header(ge=0, le=_LARGEST_SEQ)] = None,
) -> Response:
    """Follows a log as server-sent events.

    Each message is a line, with its `seq` as the id, so `Last-Event-ID` resumes. The event
    `dropped` counts lines that the cap removed before they were sent, and `end` closes the log.
    """
    await rights.get_run(request.ledger, request.caller, "read", id)
    seen = after if last_event_id is None else last_event_id
    return EventStream(_events(request, id, seen), headers=_UNBUFFERED)


async def _events(request: ApiRequest, run_id: str, seen: int) -> AsyncIterator[bytes]:
    # A stream that stops without `end` is one to resume.
    with contextlib.suppress(NotFound, StoreUnavailable, Overloaded):
        async for page in logs.follow(request.ledger, request.caller, run_id, seen):
            request.memory.claim(2 * sum(map(logs.size_of, page.items)))
            yield b"".join(_format(page, seen)) or _KEEP_ALIVE
            seen = page.next_after
            # The next page may be long in coming.
            page.items.clear()
            request.memory.set(0)


def _format(page: logs.Logs, seen: int) -> Iterator[bytes]:
    def event(data: object, **fields: Any) -> bytes:
        return format_sse_event(data_str=codec.encode(data).decode(), **fields)

    if page.dropped > seen:
        yield event({"dropped": page.dropped - seen}, event="dropped")
    for line in page.items:
        yield event(line, id=str(line.seq))
    if page.finished:
        yield event({"dropped": page.dropped}, event="end")
