"""Approves or rejects a run that waits for approval."""

from collections.abc import Callable

from jobledger.config.tokens import Caller
from jobledger.ledger.core import rights
from jobledger.ledger.core.ledger import Ledger, run_not_found
from jobledger.ledger.runs import actions
from jobledger.model import approvals, lifecycle, limits, text
from jobledger.model.errors import Conflict
from jobledger.model.run import Approval, Decision, Run


async def approve(
    ledger: Ledger, run_id: str, caller: Caller, digest: str, reason: str | None = None
) -> Run:
    """Lets the run start, if `digest` is still that of its parameters and its job's source.

    Approving what is approved already changes nothing.
    """

    def decide(run: Run, approval: Approval, decision: Decision) -> Run | None:
        actions.refuse(actions.against_own_approval(caller, run), run)
        if digest != approvals.digest_of(run, approval):
            raise Conflict(
                "digest_changed",
                f"this is not the digest of run {run.id}, or its job's source has changed since "
                "you read it: look at the run again, and send its approval.digest",
                run_id=run.id,
            )
        if approval.decision is not None and approval.decision.approved:
            return None
        actions.refuse(actions.against_decision(caller, run), run)
        return lifecycle.approve(run, approval, decision)

    return await _decide(ledger, run_id, caller, reason, decide, approved=True)


async def reject(ledger: Ledger, run_id: str, caller: Caller, reason: str | None = None) -> Run:
    """Cancels the run, and releases its guard. A repeat changes nothing."""

    def decide(run: Run, approval: Approval, decision: Decision) -> Run | None:
        if approval.decision is not None and not approval.decision.approved:
            return None
        actions.refuse(actions.against_decision(caller, run), run)
        return lifecycle.reject(run, approval, decision)

    return await _decide(ledger, run_id, caller, reason, decide, approved=False)


async def _decide(
    ledger: Ledger,
    run_id: str,
    caller: Caller,
    reason: str | None,
    decide: Callable[[Run, Approval, Decision], Run | None],
    *,
    approved: bool,
) -> Run:
    def checked(run: Run) -> Run | None:
        if run.approval is None or not caller.approves(run.job):
            actions.refuse(actions.against_decision(caller, run), run)
        assert run.approval is not None
        return decide(run, run.approval, Decision(approved, caller.signature, ledger.clock(), why))

    ledger.require_format("approval")
    why = text.storable(reason, limits.DETAIL_BYTES) if reason else None
    found = await rights.get_run(ledger, caller, "read", run_id)
    if (run := await ledger.update(found, checked)) is None:
        raise run_not_found(run_id)
    return run
