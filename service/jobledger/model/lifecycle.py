"""The state machine of executed runs: each function gives a run's next version.

Callers check ownership first. `effects.change` adds what must be written with the result.
"""

from collections.abc import Iterable
from typing import Any, Literal, NamedTuple

from msgspec import Raw, Struct
from msgspec.structs import replace

from jobledger.model.run import (
    WAITING,
    Approval,
    Claim,
    Decision,
    Error,
    Pause,
    Progress,
    Run,
    State,
    Transition,
)
from jobledger.model.text import NULL
from jobledger.model.timeline import move
from jobledger.model.timeline import revise as revise
from jobledger.model.times import days_later, later

Ending = Literal[
    "succeeded",
    "retry",
    "canceled",
    "error",
    "soft_time_limit",
    "hard_time_limit",
    "worker_lost",
    # The job stopped at a checkpoint, for a pause or a shutdown.
    "suspended",
    # The job asked to go on after a delay.
    "snoozed",
    # A shutdown stopped the job somewhere else than at a checkpoint.
    "interrupted",
]


class Outcome(Struct, frozen=True):
    """How one attempt ended."""

    ending: Ending
    result: Raw = NULL
    error: Error | None = None
    progress: Progress | None = None
    # The seconds that the job asked to wait before its next attempt.
    delay: float | None = None


class Ended(NamedTuple):
    """What became of one of the runs in another's `after`."""

    position: int
    run_id: str
    # None if it is gone without having finished.
    outcome: State | None


def enqueue(draft: Run) -> Run:
    """The first version of a new run."""
    entry = Transition(1, draft.created_at, "queued", 0, draft.created_by or draft.origin)
    # A `run_at` in the past does not jump the queue.
    due_at = max(draft.run_at or 0, draft.created_at)
    return _waiting(replace(draft, due_at=due_at, timeline=(entry,)), draft.created_at)


def start(run: Run, claim: Claim) -> Run:
    """Begins the next attempt. A run that goes on where it stopped keeps its progress."""
    return move(
        run,
        "running",
        claim.time,
        claim.worker,
        attempt=run.attempt + 1,
        worker=claim.worker,
        due_at=claim.lease_until,
        started_at=claim.time if run.started_at is None else run.started_at,
        progress=run.progress if run.resumes else None,
    )


def may_execute(run: Run) -> bool:
    """Whether a claimed run's job may be called. If not, the claim is handed back."""
    too_late = run.start_by is not None and (run.started_at or 0) > run.start_by
    return run.canceled_by is None and run.pause is None and not too_late


def renew(run: Run, lease_until: int, progress: Progress | None) -> Run:
    """Extends the lease, with the job's latest progress if it has reported any."""
    return revise(run, due_at=lease_until, progress=progress or run.progress)


def save(
    run: Run, checkpoint: Raw, masked: Raw, lease_until: int, progress: Progress | None
) -> Run:
    """Stores a checkpoint. A new one gives the run all its retries again."""
    is_new = checkpoint != run.checkpoint
    return revise(
        run,
        checkpoint=checkpoint,
        masked_checkpoint=masked,
        secret_saves=run.secret_saves + (is_new and masked != NULL),
        excused=run.attempt - 1 if is_new else run.excused,
        due_at=lease_until,
        progress=progress or run.progress,
    )


def hand_back(run: Run, now: int, until: int, **fields: Any) -> Run:
    """Undoes a claim under which nothing was executed, so that it spends no attempt."""
    earlier = tuple(entry for entry in run.timeline if entry.attempt < run.attempt)
    waiting = revise(
        run,
        state=earlier[-1].state if earlier else "queued",
        attempt=run.attempt - 1,
        worker=None,
        started_at=None if run.attempt == 1 else run.started_at,
        timeline=earlier,
        **{"due_at": until} | fields,
    )
    if "approval" in fields:
        cause = "its job's source has changed" if run.approval else "its job now needs that"
        detail, by = f"waits for approval, since {cause}", run.worker or ""
        waiting = move(replace(waiting, revision=run.revision), waiting.state, now, by, detail)
    if run.canceled_by is None:
        return _waiting(waiting, now)
    return _finish(replace(waiting, revision=run.revision), "canceled", now, run.canceled_by)


def cancel(run: Run, now: int, by: str) -> Run:
    """Ends an unfinished run that waits, or asks the owner of one that runs to stop it."""
    if run.state in WAITING:
        return _finish(run, "canceled", now, by, canceled_by=by)
    return move(run, "running", now, by, "cancel requested", canceled_by=by)


def cancel_unless_over(run: Run, now: int, by: str) -> Run | None:
    """`cancel` for a sweep. None if the run has finished, or was already told to stop."""
    return None if run.finished or run.canceled_by is not None else cancel(run, now, by)


def refuse(run: Run, now: int, by: str, reason: str, error: Error) -> Run:
    """Cancels a waiting run that can never start, and says why."""
    return _finish(run, "canceled", now, by, error.message, reason=reason, error=error)


def pause(run: Run, asked: Pause) -> Run:
    """Holds an unfinished run that waits, or asks one that runs to stop at its next checkpoint."""
    detail = _with_reason("paused" if run.state in WAITING else "pause requested", asked.reason)
    paused = move(run, run.state, asked.time, asked.by, detail, pause=asked)
    return _waiting(paused, asked.time) if run.state in WAITING else paused


def resume(run: Run, now: int, by: str, reason: str | None) -> Run:
    """Lets a paused run go on, or withdraws the request to pause a running one."""
    resumed = move(run, run.state, now, by, _with_reason("resumed", reason), pause=None)
    return _due_from(resumed, now) if run.state in WAITING else resumed


def approve(run: Run, approval: Approval, decision: Decision) -> Run:
    """Ends a run's wait for approval."""
    detail = _with_reason(f"approved with the source {approval.source[:12]}", decision.reason)
    approval = replace(approval, decision=decision)
    approved = move(run, run.state, decision.time, decision.by, detail, approval=approval)
    return _due_from(approved, decision.time)


def reject(run: Run, approval: Approval, decision: Decision) -> Run:
    """Cancels a run that waits for approval. `guard_of` then gives its guard as released."""
    return _finish(
        *(run, "canceled", decision.time, decision.by, _with_reason("rejected", decision.reason)),
        reason="rejected",
        canceled_by=decision.by,
        approval=replace(approval, decision=decision),
    )


def requeue(run: Run, now: int, **fields: Any) -> Run:
    """Makes a waiting run give up any permit, and decides anew what it waits for.

    It keeps its place. Its time there moves by a microsecond, so that a broker is told of it again.
    """
    return _waiting(revise(run, due_at=(run.due_at or 0) + 1, **fields), now)


def sound_alarm(run: Run, now: int) -> Run:
    """What becomes of an unfinished run at its `alarm_at`."""
    return _waiting(revise(run), now) if run.state in WAITING else revise(run, alarm_at=None)


def note_ended(run: Run, ended: Iterable[Ended], now: int) -> Run | None:
    """Tells a run that some of those it waits for have ended. None if that is no news."""
    if (awaiting := run.awaiting) is None:
        return None
    known = bits = int(awaiting.ended, 16)
    for it in ended:
        if (
            it.outcome != "succeeded"
            and run.after_failure == "cancel"
            and not known >> it.position & 1
        ):
            fate = {None: "is gone", "canceled": "was canceled"}.get(it.outcome, it.outcome)
            error = Error("DependencyFailed", f"it waited for run {it.run_id}, which {fate}")
            return refuse(run, now, "jobledger", "dependency", error)
        bits |= 1 << it.position
    if bits == known:
        return None
    if (awaiting := replace(awaiting, ended=f"{bits:x}")).left:
        return revise(run, awaiting=awaiting)
    detail = "the runs that it waited for have ended"
    return _due_from(move(run, run.state, now, "jobledger", detail, awaiting=None), now)


def settle(run: Run, outcome: Outcome, now: int, by: str, jitter: float) -> Run:
    """Ends the current attempt. `jitter`, from 0 to 1, picks the delay of a retry."""
    ending, error = outcome.ending, outcome.error
    progress = outcome.progress or run.progress
    if ending == "succeeded":
        # Even if a cancel was requested: the work was done, and the record says so.
        return _finish(
            run, "succeeded", now, by, result=outcome.result, error=None, progress=progress
        )
    detail = f"{error.type}: {error.message}" if error else None
    if run.canceled_by is not None:
        return _finish(
            run, "canceled", now, run.canceled_by, detail, error=error, progress=progress
        )
    # Format 1 cannot tell an attempt that spends no retry from one that does.
    if ending == "interrupted" and not (run.policy.retry_lost and run.format > 1):
        ending = "worker_lost"
    if ending in ("suspended", "snoozed", "interrupted"):
        return _suspend(replace(run, progress=progress), outcome, now, by)
    may_repeat = ending == "retry" or (ending == "worker_lost" and run.policy.retry_lost)
    if may_repeat and run.failures <= run.policy.max_retries:
        due_at = later(now, _retry_delay(run, outcome, jitter))
        fields = {"due_at": due_at, "error": error, "worker": None, "progress": progress}
        return _waiting(move(run, "retrying", now, by, detail, **fields), now)
    reason = "error" if ending in ("retry", "canceled") else ending
    return _finish(run, "failed", now, by, detail, reason=reason, error=error, progress=progress)


def expire(run: Run) -> Run:
    """Hides a run from every replica at once, whatever its clock. A purge then removes it."""
    return revise(run, expires_at=0)


def _retry_delay(run: Run, outcome: Outcome, jitter: float) -> float:
    policy = run.policy
    if outcome.delay is not None:
        return outcome.delay
    if policy.retry_backoff is None:
        return jitter * policy.retry_max_delay
    doubled = policy.retry_backoff * 2.0 ** (run.failures - 1)
    return min(doubled * (0.75 + jitter / 2), policy.retry_max_delay)


def _suspend(run: Run, outcome: Outcome, now: int, by: str) -> Run:
    """Ends an attempt without an outcome, so that the run waits again and has spent no retry."""
    if outcome.ending == "snoozed":
        due_at, detail = later(now, outcome.delay or 0), f"snoozed for {outcome.delay or 0:g} s"
    else:
        # Ahead of the runs that came after it, and at a time that it has not had in its lane yet.
        due_at = min(max(run.created_at, run.run_at or 0) + run.revision, now)
        detail = "interrupted by a shutdown"
        if outcome.ending == "suspended":
            detail = "paused at a checkpoint" if run.pause else "suspended at a checkpoint"
    fields = {"due_at": due_at, "excused": run.excused + 1, "worker": None, "error": None}
    return _waiting(move(run, "queued", now, by, detail, **fields), now)


def _due_from(run: Run, now: int) -> Run:
    """A run whose hold has ended. Its wait for a worker counts from now."""
    return _waiting(replace(run, due_at=max(run.due_at or 0, now)), now)


def _waiting(run: Run, now: int) -> Run:
    """Completes a version in which the run waits: it has no permit, and its alarm is set."""
    if run.start_by is None and run.limit_key is None:
        return run
    alarms = []
    if run.start_by is not None:
        # A claim that came too late stays in `started_at` if its worker died before undoing it.
        if (run.started_at or now) > run.start_by:
            error = Error("Expired", "it had not started by its start_by")
            return refuse(run, now, "jobledger", "expired", error)
        if run.attempt == 0:
            alarms.append(run.start_by + 1)
    if run.limit_key is not None and run.due_at is not None and run.due_at > now:
        alarms.append(run.due_at)
    return replace(run, permit=None, alarm_at=min(alarms, default=None))


def _finish(
    run: Run, state: State, now: int, by: str, detail: str | None = None, **fields: Any
) -> Run:
    days = run.policy.retention_days
    return move(
        run,
        state,
        now,
        by,
        detail,
        due_at=None,
        finished_at=now,
        expires_at=days_later(now, days) if days else None,
        pause=None,
        job_paused=False,
        permit=None,
        awaiting=None,
        alarm_at=None,
        **fields,
    )


def _with_reason(what: str, reason: str | None) -> str:
    return f"{what}: {reason}" if reason else what
