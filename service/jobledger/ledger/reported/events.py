"""Lists ingested events."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from operator import attrgetter, itemgetter

from jobledger.config.tokens import Caller
from jobledger.ledger.core import paging, views
from jobledger.ledger.core.ledger import Ledger
from jobledger.ledger.core.paging import Page, PageRequest
from jobledger.model import codec, text
from jobledger.model.ids import foreign_id
from jobledger.model.indexes import Position, Span
from jobledger.model.limits import DETAIL_BYTES
from jobledger.model.reported import events, run_events
from jobledger.model.reported.dialects import reread
from jobledger.model.reported.events import EventIndex
from jobledger.model.reported.facts import Step
from jobledger.model.run import State

_POSITION = attrgetter("position")
_STATES: dict[Step, State] = {
    "queued": "queued",
    "started": "running",
    "retrying": "retrying",
    "succeeded": "succeeded",
    "failed": "failed",
    "discarded": "failed",
    "lost": "failed",
    "canceled": "canceled",
}


@dataclass(slots=True)
class Event(views.View):
    """An event that another system reported."""

    key: str
    """The dedupe key."""
    id: str | None
    """The sender's own id for the event."""
    type: str
    source: str
    """api, celery, or jobledger for what the service itself noted."""
    time: datetime
    """Orders the list: `timestamp`, or `received_at` if that is missing or was in the future."""
    timestamp: datetime | None
    received_at: datetime
    run_id: str | None
    job: str | None
    worker: str | None
    labels: dict[str, str]
    data: views.Json
    """Of a Celery event, all of it."""

    @classmethod
    def of(cls, it: events.Event) -> "Event":
        return cls(
            it.key,
            it.id,
            it.type,
            it.source,
            views.moment(it.time),
            views.moment(it.timestamp),
            views.moment(it.received_at),
            it.run_id,
            it.job,
            it.worker,
            it.labels,
            it.data,
        )


async def list_events(
    ledger: Ledger,
    caller: Caller,
    run_id: str | None,
    worker: str | None,
    type: str | None,
    asked: PageRequest,
) -> Page[Event]:
    """Lists events, newest first. `run_id` may be the sender's.

    A caller that is limited to some jobs gets the events of their runs, and none of workers.
    """
    if run_id is not None:
        indexes = [EventIndex("run", foreign_id(run_id))]
    else:
        indexes = [EventIndex("stream", "events")]
        if type in (None, "worker-heartbeat") and caller.may_all("read"):
            indexes.append(EventIndex("stream", "heartbeats"))

    scans = [partial(ledger.store.scan_events, index) for index in indexes]
    scan_all = paging.merged(scans, _POSITION)
    # Most events do not name their job, so their run is asked. None stands for a run that is gone.
    jobs: dict[str, str | None] = {}

    async def scan(span: Span) -> Sequence[events.Event]:
        found = await scan_all(span)
        if not caller.may_all("read"):
            ids = list({it.run_id for it in found if it.run_id and it.run_id not in jobs})
            runs = await ledger.store.get_runs(ids, ledger.clock())
            jobs.update((id, run.job if run else None) for id, run in zip(ids, runs, strict=True))
        return found

    def keep(event: events.Event) -> bool:
        job = jobs.get(event.run_id or "") or event.job
        is_visible = caller.may("read", job) if job else caller.may_all("read")
        return is_visible and worker in (None, event.worker) and type in (None, event.type)

    worker, type = worker and text.name(worker), type and text.name(type)
    async with paging.reading():
        page = await paging.page(
            "events", asked, scan, _POSITION, keep, lambda it: len(codec.encode(it))
        )
    return Page([Event.of(it) for it in page.items], page.next_cursor)


async def timeline(ledger: Ledger, run_id: str, asked: PageRequest) -> Page[views.TimelineEntry]:
    """A reported run's events, oldest first, each without its data."""

    async def scan(span: Span) -> list[tuple[Position, views.TimelineEntry]]:
        found = await ledger.store.scan_events(EventIndex("timeline", run_id), span)
        return [(event.position, _entry(event)) for event in found]

    async with paging.reading():
        page = await paging.page(
            "timeline", asked, scan, itemgetter(0), size_of=lambda it: len(codec.encode(it))
        )
    return Page([entry for _, entry in page.items], page.next_cursor)


def _entry(event: events.Event) -> views.TimelineEntry:
    parsed = reread(event)
    state, by, detail = None, event.worker, None
    if (fact := parsed.fact) is not None:
        state = _STATES[fact.step]
        if fact.error is not None:
            detail = text.storable(f"{fact.error.type}: {fact.error.message}", DETAIL_BYTES)
    if event.source == run_events.SERVICE:
        by, detail = parsed.data["by"], parsed.data["detail"]
    return views.TimelineEntry(views.moment(event.time), event.type, state, None, by, detail, 0)
