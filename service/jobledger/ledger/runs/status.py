"""Reads a run's status and its timeline, and waits for runs to finish."""

import asyncio
import contextlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from jobledger.config.tokens import Caller
from jobledger.ledger.core import paging, rights, views
from jobledger.ledger.core.ledger import Ledger
from jobledger.ledger.core.paging import Page, PageRequest, decode_cursor, encode_cursor
from jobledger.ledger.reported import events
from jobledger.model.errors import StoreUnavailable
from jobledger.model.indexes import Position
from jobledger.model.run import Run, State
from jobledger.model.text import parse_json
from jobledger.model.timeline import FIRST_KEPT


@dataclass(slots=True)
class TimelinePage(views.View):
    """One page of a run's timeline."""

    items: list[views.TimelineEntry]
    next_cursor: str | None
    dropped: int
    """How many entries were removed from the middle of the whole timeline."""


@dataclass(slots=True)
class AwaitedRun(views.View):
    """One of the runs that another was submitted `after`."""

    id: str
    job: str | None
    state: State | None
    """Null, as `job` is, for a run that has expired, was deleted, or the caller may not read."""


async def read(ledger: Ledger, caller: Caller, run_id: str, seconds: float = 0) -> Run:
    """A run that the caller may read, as soon as it has finished, or as it is after `seconds`."""
    look = partial(rights.get_run, ledger, caller, "read", run_id)
    return await ledger.watchers.until(run_id, seconds, look, lambda run: run.finished)


async def wait_for(ledger: Ledger, run_id: str, seconds: float) -> Run:
    """`read`, for a run that the caller has just submitted, and so needs no scope to see."""
    return await ledger.watchers.until(
        run_id, seconds, lambda: ledger.get(run_id), lambda run: run.finished
    )


async def wait_for_all(ledger: Ledger, run_ids: Sequence[str], seconds: float) -> None:
    """Returns when all have finished, after `seconds`, or when the store does not answer.

    It polls only the first unfinished run, so a wait for 1,000 runs costs what one for one does.
    """
    now = asyncio.get_running_loop().time
    deadline = now() + seconds

    async def is_over(run_id: str) -> bool:
        run = await ledger.find(run_id)
        return run is None or run.finished

    with contextlib.suppress(StoreUnavailable):
        for first in range(0, len(run_ids), paging.SLICE):
            ids = run_ids[first : first + paging.SLICE]
            for run_id, over in zip(ids, await asyncio.gather(*map(is_over, ids)), strict=True):
                look = partial(is_over, run_id)
                if not (over or await ledger.watchers.until(run_id, deadline - now(), look, bool)):
                    return


async def latest(ledger: Ledger, run_ids: Sequence[str]) -> dict[str, Run]:
    """Those of the runs that can be read now, by id."""
    try:
        return {run.id: run for run in await asyncio.gather(*map(ledger.find, run_ids)) if run}
    except StoreUnavailable:
        return {}


async def timeline(ledger: Ledger, caller: Caller, run_id: str, asked: PageRequest) -> TimelinePage:
    """Lists one page of a run's timeline, oldest first."""
    run = await rights.get_run(ledger, caller, "read", run_id)
    if not run.executed:
        page = await events.timeline(ledger, run.id, asked)
        return TimelinePage(page.items, page.next_cursor, 0)
    after = decode_cursor("transitions", asked.cursor)
    rest = [entry for entry in run.timeline if after is None or entry.revision > after.time]
    shown = rest[: asked.limit]
    cursor = None
    if len(rest) > len(shown):
        cursor = encode_cursor("transitions", Position(shown[-1].revision, run.id))
    gaps = {entry.revision: run.timeline_dropped for entry in run.timeline[FIRST_KEPT:][:1]}
    items = [views.TimelineEntry.of(entry, gaps.get(entry.revision, 0)) for entry in shown]
    return TimelinePage(items, cursor, run.timeline_dropped)


async def awaited_runs(
    ledger: Ledger, caller: Caller, run_id: str, asked: PageRequest
) -> Page[AwaitedRun]:
    """The runs in a run's `after`, in the order in which they were given."""
    run = await rights.get_run(ledger, caller, "read", run_id)
    ids: list[str] = parse_json(run.after) or []
    first = after.time if (after := decode_cursor("after", asked.cursor)) else 0
    last = min(first + asked.limit, len(ids))
    items = []
    async with paging.reading():
        for start in range(first, last, paging.SLICE):
            part = ids[start : min(start + paging.SLICE, last)]
            for id, it in zip(part, await ledger.store.get_runs(part, ledger.clock()), strict=True):
                if it is not None and rights.allows(caller, "read", it):
                    items.append(AwaitedRun(id, it.job, it.state))
                else:
                    items.append(AwaitedRun(id, None, None))
    return Page(items, encode_cursor("after", Position(last, run.id)) if last < len(ids) else None)
