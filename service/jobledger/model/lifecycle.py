"""The state machine of executed runs: each function gives a run's next version.

Callers check ownership first. `effects.change` adds what must be written with the result.
"""

from typing import Any, Literal

from msgspec import Raw, Struct
from msgspec.structs import replace

from jobledger.model import limits
from jobledger.model.run import WAITING, Claim, Error, Progress, Run, State, Transition
from jobledger.model.text import NULL, storable
from jobledger.model.times import days_later, later

Ending = Literal[
    "succeeded", "retry", "canceled", "error", "soft_time_limit", "hard_time_limit", "worker_lost"
]


class Outcome(Struct, frozen=True):
    """How one attempt ended."""

    ending: Ending
    result: Raw = NULL
    error: Error | None = None
    progress: Progress | None = None


def revise(run: Run, **fields: Any) -> Run:
    """A write that is no transition."""
    return replace(run, revision=run.revision + 1, **fields)


def enqueue(draft: Run) -> Run:
    """The first version of a new run."""
    entry = Transition(1, draft.created_at, "queued", 0, draft.created_by or draft.origin)
    # A `run_at` in the past does not jump the queue.
    return replace(draft, due_at=max(draft.run_at or 0, draft.created_at), timeline=(entry,))


def start(run: Run, claim: Claim) -> Run:
    return _move(
        run,
        "running",
        claim.time,
        claim.worker,
        attempt=run.attempt + 1,
        worker=claim.worker,
        due_at=claim.lease_until,
        started_at=claim.time if run.started_at is None else run.started_at,
        progress=None,
    )


def renew(run: Run, lease_until: int, progress: Progress | None) -> Run:
    return revise(run, due_at=lease_until, progress=progress)


def hand_back(run: Run, now: int, until: int) -> Run:
    """Undoes a claim under which nothing was executed, so that it spends no attempt."""
    first = run.attempt == 1
    waiting = revise(
        run,
        state="queued" if first else "retrying",
        attempt=run.attempt - 1,
        worker=None,
        due_at=until,
        started_at=None if first else run.started_at,
        timeline=tuple(entry for entry in run.timeline if entry.attempt < run.attempt),
    )
    if run.canceled_by is None:
        return waiting
    return _finish(replace(waiting, revision=run.revision), "canceled", now, run.canceled_by)


def cancel(run: Run, now: int, by: str) -> Run:
    """Ends an unfinished run that waits, or asks the owner of one that runs to stop it."""
    if run.state in WAITING:
        return _finish(run, "canceled", now, by, canceled_by=by)
    return _move(run, "running", now, by, "cancel requested", canceled_by=by)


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
    may_repeat = ending == "retry" or (ending == "worker_lost" and run.policy.retry_lost)
    if may_repeat and run.attempt <= run.policy.max_retries:
        due_at = later(now, jitter * run.policy.retry_max_delay)
        return _move(run, "retrying", now, by, detail, due_at=due_at, error=error, worker=None)
    reason = "error" if ending in ("retry", "canceled") else ending
    return _finish(run, "failed", now, by, detail, reason=reason, error=error, progress=progress)


def expire(run: Run) -> Run:
    """Hides a run from every replica at once, whatever its clock. A purge then removes it."""
    return revise(run, expires_at=0)


def _finish(
    run: Run, state: State, now: int, by: str, detail: str | None = None, **fields: Any
) -> Run:
    days = run.policy.retention_days
    expires_at = days_later(now, days) if days else None
    return _move(
        run, state, now, by, detail, due_at=None, finished_at=now, expires_at=expires_at, **fields
    )


def _move(
    run: Run, state: State, now: int, by: str, detail: str | None = None, **fields: Any
) -> Run:
    if detail is not None:
        printable = "".join(
            c if c.isprintable() else " " for c in detail[: limits.DETAIL_BYTES * 2]
        )
        detail = storable(printable, limits.DETAIL_BYTES)
    entry = Transition(run.revision + 1, now, state, fields.get("attempt", run.attempt), by, detail)
    return revise(run, state=state, timeline=(*run.timeline, entry), **fields)
