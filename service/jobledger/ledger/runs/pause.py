"""Pauses and resumes one run."""

from collections.abc import Callable

from jobledger.config.tokens import Caller
from jobledger.ledger.core import rights
from jobledger.ledger.core.ledger import Ledger, run_not_found
from jobledger.ledger.runs import actions
from jobledger.model import lifecycle, limits, text
from jobledger.model.run import Pause, Run


async def pause(ledger: Ledger, run_id: str, caller: Caller, reason: str | None = None) -> Run:
    """Holds a waiting run at once, and a running one at its next checkpoint."""

    def decide(run: Run) -> Run | None:
        asked = Pause(
            caller.signature, ledger.clock(), reason and text.storable(reason, limits.DETAIL_BYTES)
        )
        return None if run.pause else lifecycle.pause(run, asked)

    return await _change(ledger, caller, run_id, decide)


async def resume(ledger: Ledger, run_id: str, caller: Caller, reason: str | None = None) -> Run:
    """Lets a paused run go on. Resuming one that is not paused changes nothing."""

    def decide(run: Run) -> Run | None:
        return (
            lifecycle.resume(run, ledger.clock(), caller.signature, reason) if run.pause else None
        )

    return await _change(ledger, caller, run_id, decide)


async def _change(
    ledger: Ledger, caller: Caller, run_id: str, decide: Callable[[Run], Run | None]
) -> Run:
    def checked(run: Run) -> Run | None:
        actions.refuse(actions.against_pause(run), run)
        return decide(run)

    ledger.require_format("pausing a run")
    found = await rights.get_run(ledger, caller, "run", run_id)
    if (run := await ledger.update(found, checked)) is None:
        raise run_not_found(run_id)
    return run
