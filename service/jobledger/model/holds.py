"""Decides what a waiting run waits for next.

A held run is in a lane of its hold instead of a start lane, so no claim ever meets it.
"""

from typing import Final, Literal, NamedTuple

from jobledger.model.run import WAITING, Priority, Run


class Hold(NamedTuple):
    """A reason why a waiting run may not start. It names the lane in which the run waits."""

    kind: Literal["resume", "approval", "runs", "job", "limit"]
    key: str = ""

    @property
    def lane(self) -> str:
        return f"hold:{self.kind}:{self.key}"


PAUSED: Final = Hold("resume")
APPROVAL: Final = Hold("approval")
AFTER_RUNS: Final = Hold("runs")


def job_hold(job: str) -> Hold:
    return Hold("job", job)


def limit_hold(limit_key: str, priority: Priority) -> Hold:
    return Hold("limit", f"{limit_key}:{priority}")


def hold_of(run: Run) -> Hold | None:
    """The first of a waiting run's reasons to be held.

    The limit comes last, so that a run takes a permit only when nothing else keeps it waiting.
    """
    if run.state not in WAITING:
        return None
    if run.pause is not None:
        return PAUSED
    if run.approval is not None and run.approval.decision is None:
        return APPROVAL
    if run.awaiting is not None:
        return AFTER_RUNS
    if run.job_paused:
        return job_hold(run.job)
    if run.limit_key is not None and run.permit is None:
        return limit_hold(run.limit_key, run.priority)
    return None
