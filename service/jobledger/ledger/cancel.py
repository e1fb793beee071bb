"""Canceling a run."""

from jobledger.ledger.core import Ledger, run_not_found
from jobledger.model import lifecycle
from jobledger.model.errors import Conflict
from jobledger.model.run import Run


async def cancel(ledger: Ledger, run_id: str, by: str) -> Run:
    """Ends a waiting run at once, and asks the owner of a running one to stop it."""

    def decide(run: Run) -> Run | None:
        if run.finished and run.state != "canceled":
            raise Conflict("run_finished", f"run {run.id} has already {run.state}", run_id=run.id)
        if run.finished or run.canceled_by is not None:
            return None
        return lifecycle.cancel(run, ledger.clock(), by)

    if (run := await ledger.update(await ledger.get(run_id), decide)) is None:
        raise run_not_found(run_id)
    return run
