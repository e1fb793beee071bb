"""Pauses and resumes a queue, job, schedule or automation.

This only writes the pause's record. Workers, the dispatcher, the scheduler and the rules each look
at `ledger.pauses`, so a pause costs the same however many runs wait.
"""

import asyncio
import logging
from collections.abc import Collection
from typing import get_args

from jobledger.config.tokens import Caller
from jobledger.ledger.core import audit, rights
from jobledger.ledger.core.conflicts import Conflicts
from jobledger.ledger.core.ledger import Ledger
from jobledger.ledger.core.pauses import Paused
from jobledger.ledger.insight.queues import own_queues
from jobledger.model import lifecycle, limits, text
from jobledger.model.changes import Change, RecordWrite
from jobledger.model.errors import NotFound, suggestion
from jobledger.model.holds import hold_of, job_hold
from jobledger.model.indexes import Index, Span
from jobledger.model.pauses import Pausable, PauseOf, pause_key, pause_record, read_pause
from jobledger.model.run import Pause, Run
from jobledger.model.wakeups import JobHeld, wakeup_record

log = logging.getLogger("jobledger.pauses")

# A job with more held runs than this goes on in the next pass, so that it holds up no other.
_MOST_IN_A_PASS = 200


async def pause(
    ledger: Ledger, kind: Pausable, name: str, caller: Caller, reason: str | None = None
) -> Paused:
    """Pauses a queue, job, schedule or automation on every replica.

    Pausing what is already paused keeps the first pause.
    """
    ledger.require_format(f"pausing the {kind}")
    await _require_right(ledger, caller, kind, name)
    by = caller.signature
    conflicts, reason = Conflicts(), reason and text.storable(reason, limits.DETAIL_BYTES)
    while (record := await ledger.record(pause_key(kind, text.name(name)))) is None:
        await _require_known(ledger, caller, kind, name)
        new = pause_record(PauseOf(kind, name, Pause(by, ledger.clock(), reason)))
        noted = _audited(ledger, "pause", kind, name, by, reason)
        if await ledger.commit(Change(records=(RecordWrite(None, new),)) + noted):
            log.info("%s paused the %s %r, with the reason %r", by, kind, name, reason)
            record = new
            break
        await conflicts.retry(f'the pause of {kind} "{name}"')
    await ledger.pauses.refresh()
    return Paused.of(read_pause(record))


async def resume(
    ledger: Ledger, kind: Pausable, name: str, caller: Caller, reason: str | None = None
) -> None:
    """Ends a pause.

    Also resumes what has been removed since it was paused. What is not paused stays as it is.
    """
    await _require_right(ledger, caller, kind, name)
    by = caller.signature
    if (record := await ledger.record(pause_key(kind, text.name(name)))) is None:
        await _require_known(ledger, caller, kind, name)
    else:
        writes = [RecordWrite(record, None)]
        if kind == "job":
            writes.append(RecordWrite(None, wakeup_record(JobHeld(name), record.time, "resumed")))
        noted = _audited(ledger, "resume", kind, name, by, reason)
        # If this conflicts, someone else has just resumed it.
        if await ledger.commit(Change(records=tuple(writes)) + noted):
            log.info("%s resumed the %s %r, with the reason %r", by, kind, name, reason)
    await ledger.pauses.refresh()


async def list_pauses(ledger: Ledger, caller: Caller) -> list[Paused]:
    """Lists the pauses that concern jobs that the caller may read, by kind and name."""
    await ledger.pauses.refresh()
    if caller.may_all("read"):
        return ledger.pauses.all()
    visible = {("queue", it.name) for it in await own_queues(ledger, caller)}
    for kind in get_args(Pausable):
        visible |= {
            (kind, it) for it, job in _jobs(ledger, kind).items() if caller.may("read", job)
        }
    return [it for it in ledger.pauses.all() if (it.kind, it.name) in visible]


async def release_held_runs(ledger: Ledger, job: str) -> bool:
    """Returns a job's held runs to their places, unless it is paused. False if more are left."""
    if await ledger.record(pause_key("job", job)) is not None:
        return True
    hold = job_hold(job)

    def release(run: Run) -> Run | None:
        is_held = hold_of(run) == hold
        return lifecycle.requeue(run, ledger.clock(), job_paused=False) if is_held else None

    entries = await ledger.store.scan_runs(Index("due", hold.lane), Span(_MOST_IN_A_PASS))
    runs = await asyncio.gather(*(ledger.find_readable(entry.id) for entry in entries))
    await asyncio.gather(*(ledger.update(run, release) for run in runs))
    return len(entries) < _MOST_IN_A_PASS


def _audited(
    ledger: Ledger, verb: str, kind: Pausable, name: str, by: str, reason: str | None
) -> Change:
    job = name if kind == "job" else _jobs(ledger, kind).get(name)
    return audit.entry(ledger, by, f"{kind}.{verb}", name, job=job, reason=reason)


async def _require_known(ledger: Ledger, caller: Caller, kind: Pausable, name: str) -> None:
    known: Collection[str]
    if kind == "queue":
        known = [queue.name for queue in await own_queues(ledger, caller)]
    else:
        known = [name for name, job in _jobs(ledger, kind).items() if caller.knows(job)]
    if name not in known:
        shown = text.name(name)
        detail = f'there is no {kind} "{shown}"{suggestion(shown, known)}'
        if kind == "queue" and name in ledger.celery_state.queues:
            detail = (
                f'"{shown}" is a queue of the Celery app, which cannot be paused: '
                "take it from its workers with the command remove_queue"
            )
        raise NotFound(f"{kind}_not_found", detail)


async def _require_right(ledger: Ledger, caller: Caller, kind: Pausable, name: str) -> None:
    if kind == "queue":
        rights.require_all(caller, "admin", "a queue's pause")
    elif not caller.may_all("admin"):
        await _require_known(ledger, caller, kind, name)
        rights.require(caller, "admin", _jobs(ledger, kind)[name])


def _jobs(ledger: Ledger, kind: str) -> dict[str, str]:
    """The job of each job, schedule or automation, by name."""
    deployment = ledger.deployment
    match kind:
        case "job":
            return {name: name for name in deployment.catalog.jobs}
        case "schedule":
            return {schedule.name: schedule.job.name for schedule in deployment.schedules}
        case "automation":
            return {rule.name: rule.target for rule in deployment.rules}
    return {}
