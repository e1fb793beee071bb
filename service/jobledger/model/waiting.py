"""Reads from a run why it began or ceased to wait, since when it was due, and its time left."""

from typing import Literal

from jobledger.model.run import Run


def suspension_cause(before: Run, after: Run) -> Literal["snooze", "pause", "shutdown"] | None:
    """Why this write ended an attempt without an outcome, if it did."""
    if (before.state, after.state) != ("running", "queued") or after.attempt < before.attempt:
        return None
    if (after.timeline[-1].detail or "").startswith("snoozed"):
        return "snooze"
    return "pause" if after.pause else "shutdown"


def approval_event(before: Run | None, after: Run) -> str | None:
    """`requested`, `approved` or `rejected`, if this write is one of those."""
    if after.approval is None or after.awaits_approval == bool(before and before.awaits_approval):
        return None
    if (decision := after.approval.decision) is not None:
        return "approved" if decision.approved else "rejected"
    return "requested" if after.awaits_approval else None


def first_due_at(run: Run) -> int:
    """Since when the run's first attempt could have started, but for workers and limits.

    That is its `run_at`, its approval, or the end of a pause or of the runs in its `after`.
    """
    due_at = max(run.created_at, run.run_at or 0)
    for entry in run.timeline:
        if entry.attempt == 0 and entry.time > due_at:
            due_at = entry.time
    return due_at


def seconds_left(run: Run) -> float | None:
    """How long a running run will take to reach its total, at its present rate."""
    progress = run.progress
    if run.state != "running" or not progress or progress.total is None or not progress.rate:
        return None
    return max(0, (progress.total - progress.done) / progress.rate)
