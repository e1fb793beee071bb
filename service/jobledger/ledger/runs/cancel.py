"""Cancels a run."""

from jobledger.config.tokens import Caller
from jobledger.ledger.core import rights
from jobledger.ledger.core.ledger import Ledger, run_not_found
from jobledger.ledger.reported.ingest import note
from jobledger.ledger.runs import actions
from jobledger.model import lifecycle
from jobledger.model.indexes import Span
from jobledger.model.reported import celery_events, run_events
from jobledger.model.reported.events import EventIndex
from jobledger.model.run import Run
from jobledger.model.text import parse_json
from jobledger.model.wakeups import CancelFamily, wakeup_record

_EVENTS_SEARCHED = 20


async def cancel(ledger: Ledger, run_id: str, caller: Caller, *, children: bool = False) -> Run:
    """Ends a waiting or reported run at once, and asks the owner of a running one to stop it.

    With `children`, the sweep then cancels its descendants, and the run itself may have finished.
    It leaves those of jobs that the caller may not run.
    """
    found = await rights.get_run(ledger, caller, "run", run_id)
    return await cancel_found(ledger, found, caller, children=children)


async def cancel_found(
    ledger: Ledger,
    found: Run,
    caller: Caller,
    check: actions.Check = lambda _: None,
    *,
    children: bool = False,
) -> Run:
    """`cancel`, for a run that has been read, and on which the caller has the scope `run`."""
    by = caller.signature

    def decide(run: Run) -> Run | None:
        check(run)
        if children and run.finished:
            return None
        return lifecycle.cancel(run, ledger.clock(), by) if _needs_cancel(run) else None

    if not found.executed:
        check(found)
        return await _close(ledger, found, by) if _needs_cancel(found) else found
    if children:
        ledger.require_format("canceling children")
        # First, so that the sweep does all of it if this process ends here.
        wakeup = wakeup_record(CancelFamily(found.id, by, jobs=caller.jobs("run")), ledger.clock())
        await ledger.add(wakeup)
    if (run := await ledger.update(found, decide)) is None:
        raise run_not_found(found.id)
    return run


def _needs_cancel(run: Run) -> bool:
    actions.refuse(actions.against_cancel(run), run)
    return not actions.is_canceling(run)


async def _close(ledger: Ledger, run: Run, by: str) -> Run:
    """No answer to a revoke may ever come, so none is awaited. A real outcome still overrides."""
    asked_at = ledger.clock()
    detail = "the record was closed; the work itself was not stopped"
    if (task_id := await _celery_task(ledger, run)) is not None:
        if ledger.celery is None:
            detail = "the task was not revoked, since this replica has no --celery-events"
        else:
            await ledger.celery.revoke(task_id)
            detail = "the task was revoked"
    await note(ledger, run, run_events.own("run.canceled", run, asked_at, by, detail))
    return await ledger.get(run.id)


async def _celery_task(ledger: Ledger, run: Run) -> str | None:
    """The id as Celery knows it, which the run's own may not be."""
    events = await ledger.store.scan_events(EventIndex("run", run.id), Span(_EVENTS_SEARCHED))
    for event in events:
        if event.source == celery_events.SOURCE:
            return str(parse_json(event.data)["uuid"])
    return None
