"""Deletes one run. Its guard stays."""

from jobledger.config.tokens import Caller
from jobledger.ledger.core import audit, rights
from jobledger.ledger.core.ledger import Ledger
from jobledger.ledger.runs import actions
from jobledger.model import lifecycle
from jobledger.model.changes import Change
from jobledger.model.run import Run


async def delete(ledger: Ledger, run_id: str, caller: Caller) -> None:
    """Deletes a run with its log, or refuses if it may not be deleted yet."""
    run = await rights.get_run(ledger, caller, "admin", run_id)
    detail = {"state": run.state, "created_by": run.created_by}
    noted = audit.entry(ledger, caller.signature, "run.delete", run.id, job=run.job, detail=detail)
    await hide(ledger, run, also=noted)
    # A crash before this line leaves an invisible run, which the next prune removes.
    await ledger.store.purge([run_id], ledger.clock())


async def hide(
    ledger: Ledger, found: Run, check: actions.Check = lambda _: None, also: Change | None = None
) -> None:
    """Makes the run invisible. A purge then frees its space."""

    def decide(run: Run) -> Run:
        check(run)
        actions.refuse(actions.against_delete(run), run)
        return lifecycle.expire(run)

    await ledger.update(found, decide, also=also, suppress_rules=True)
