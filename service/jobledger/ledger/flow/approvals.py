"""Starts the preview of a run that waits for approval, and keeps unapproved code from starting."""

from typing import Any

from msgspec.structs import replace

from jobledger.jobs.catalog import Job
from jobledger.ledger.core.ledger import Ledger
from jobledger.ledger.core.workers import list_workers
from jobledger.model import approvals, lifecycle
from jobledger.model.run import Approval, Run
from jobledger.model.times import later
from jobledger.model.worker_health import takes_runs

# How long a run stays out of reach when a worker leaves it to one with the right source.
_PASSED_ON_SECONDS = 1


async def follow_approval(ledger: Ledger, run_id: str) -> None:
    """Submits the preview of a run that waits, and announces it. Cancels that of one that ended."""
    run = await ledger.find(run_id)
    if run is not None and run.awaits_approval:
        if (id := approvals.preview_id(run)) is not None:
            # A conflict means that it is there already.
            draft = approvals.draft_preview(run, id, ledger.clock())
            await ledger.write(None, lifecycle.enqueue(draft))
        # Only a run that a rule submitted is still unannounced.
        await ledger.fire_pending(run)
        # Read again: its end may have been acted on before the preview was there.
        run = await ledger.find(run_id)
    if run is not None and run.state == "canceled" and (id := approvals.preview_id(run)):
        by, preview = run.canceled_by or "jobledger", await ledger.find_readable(id)
        await ledger.update(
            preview, lambda it: lifecycle.cancel_unless_over(it, ledger.clock(), by)
        )


async def source_holds(ledger: Ledger, job: Job, run: Run, source: str) -> dict[str, Any]:
    """The fields with which a claimed run must be handed back. Empty if it may execute.

    `source` is the digest of the code that is about to execute it.
    """
    if run.preview:
        return await _before_preview(ledger, run, source)
    old = run.approval
    if old is None and not job.options.approval:
        return {}
    if old is not None and old.source == source:
        return {}
    if old is not None and (fields := await _pass_on(ledger, run, old.source)):
        return fields
    return {"approval": Approval(source, job.options.preview, old.round + 1 if old else 1)}


async def _before_preview(ledger: Ledger, preview: Run, source: str) -> dict[str, Any]:
    """Sees to it that an approver is asked about the source that the preview was made with."""

    def decide(run: Run) -> Run | None:
        is_open = run.awaits_approval and approvals.preview_id(run) == preview.id
        if not is_open or run.approval is None or run.approval.source == source:
            return None
        return lifecycle.revise(run, approval=replace(run.approval, source=source))

    if preview.origin != "approval" or preview.parent_id is None:
        return {}
    run = await ledger.find_readable(preview.parent_id)
    if run is None or run.approval is None or decide(run) is None:
        return {}
    if not (fields := await _pass_on(ledger, preview, run.approval.source)):
        await ledger.update(run, decide)
    return fields


async def _pass_on(ledger: Ledger, run: Run, source: str) -> dict[str, Any]:
    """Leaves the run to another worker of its queue that has this source, as during a rollout."""
    now = ledger.clock()
    for worker in await list_workers(ledger):
        is_other = worker.name != run.worker and run.queue in worker.queues
        if is_other and takes_runs(worker, now) and worker.sources.get(run.job) == source:
            return {"due_at": later(now, _PASSED_ON_SECONDS)}
    return {}
