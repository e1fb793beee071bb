"""Decides which events a caller that is limited to some jobs may report."""

import asyncio
from collections.abc import Mapping, Sequence

from jobledger.config.tokens import Caller, Scope
from jobledger.ledger.core import paging
from jobledger.ledger.core.ledger import Ledger
from jobledger.model.errors import Forbidden
from jobledger.model.indexes import Span
from jobledger.model.reported import celery_workers
from jobledger.model.reported.events import Event, EventIndex
from jobledger.model.reported.facts import ParsedEvent
from jobledger.model.run import Run

# A store's time limit includes the wait for a connection.
_SCANS_AT_ONCE = 10


async def may_report(
    ledger: Ledger,
    caller: Caller,
    parsed_events: Sequence[ParsedEvent],
    runs: Mapping[str, Run | None],
) -> list[bool]:
    """For each event, whether it is about a run of one of the caller's jobs, and nothing else."""
    jobs = {id: run.job for id, run in runs.items() if run is not None}
    new: dict[str, str] = {}
    for parsed in parsed_events:
        id, job = parsed.event.run_id, parsed.event.job
        if id is not None and id not in jobs and job is not None and parsed.fact is not None:
            new.setdefault(id, job)
    ids = [id for id, job in new.items() if caller.may("report", job)]
    for first in range(0, len(ids), _SCANS_AT_ONCE):
        part = ids[first : first + _SCANS_AT_ONCE]
        free = await asyncio.gather(*(may_use_id(ledger, caller, "report", id) for id in part))
        jobs |= {id: new[id] for id, is_free in zip(part, free, strict=True) if is_free}

    def is_allowed(event: Event) -> bool:
        job = jobs.get(event.run_id or "")
        if job is None or event.type in celery_workers.TYPES:
            return False
        return caller.may("report", job) and caller.may("report", event.job or job)

    return [is_allowed(parsed.event) for parsed in parsed_events]


async def may_use_id(ledger: Ledger, caller: Caller, scope: Scope, run_id: str) -> bool:
    """Whether the caller may give a new run this id.

    Events outlive a deleted run, and a new run with its id would show them as its own.
    """
    if caller.may_all(scope):
        return True
    left = await ledger.store.scan_events(EventIndex("timeline", run_id), Span(paging.SLICE))
    jobs = {event.job for event in left if event.job is not None}
    return all(caller.may(scope, job) for job in jobs) if jobs else not left


def refusal(caller: Caller) -> Forbidden:
    """The same for a foreign run and an unknown one, so that they cannot be told apart."""
    return Forbidden(
        "job_not_allowed",
        f'"{caller.signature}" may report only runs of the jobs {", ".join(caller.jobs("report"))}'
        ": name such a job in a run's first event, with a run id of its own",
    )
