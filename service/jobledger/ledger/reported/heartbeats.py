"""Keeps a lease for a reported run whose sender sends heartbeats, and ends it when they stop."""

from jobledger.config.tokens import Caller
from jobledger.ledger.core import rights
from jobledger.ledger.core.ledger import Ledger
from jobledger.ledger.reported.ingest import note
from jobledger.model import lifecycle
from jobledger.model.errors import Conflict
from jobledger.model.reported import run_events
from jobledger.model.reported.report import report_of
from jobledger.model.run import Run
from jobledger.model.times import later


async def beat(ledger: Ledger, caller: Caller, run_id: str) -> float:
    """Renews the lease of a running run, and returns its length in seconds."""
    ledger.require_format("a heartbeat")
    run = await rights.get_run(ledger, caller, "report", run_id)
    seconds = ledger.settings.lease_seconds
    if run.executed:
        raise Conflict(
            "run_not_reported",
            f"run {run.id} is executed by jobledger, and only its worker renews its lease",
            run_id=run.id,
        )

    def renew(run: Run) -> Run | None:
        due_at = later(ledger.clock(), seconds)
        return lifecycle.revise(run, due_at=due_at) if run.state == "running" else None

    await ledger.update(run, renew, suppress_rules=True)
    return seconds


async def end_silent(ledger: Ledger, run: Run, until: int) -> bool:
    """Ends the run as `worker_lost` if its lease ran out by `until`."""
    start = report_of(run).start
    if start is None or run.due_at is None or run.due_at > until:
        return False
    detail = "its heartbeats stopped"
    event = run_events.own(run_events.LOST, run, ledger.clock(), "rescue", detail, start.key)
    await note(ledger, run, event)
    return True
