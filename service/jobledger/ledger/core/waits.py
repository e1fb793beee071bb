"""Says why a run waits."""

from typing import Literal

from jobledger.ledger.core.pauses import Paused, Pauses
from jobledger.ledger.core.views import WaitingFor, moment
from jobledger.model.holds import hold_of
from jobledger.model.run import WAITING, Pause, Run
from jobledger.model.sealing import key_ids

WaitKind = Literal["resume", "approval", "runs", "time", "limit", "worker"]


def waiting_for(run: Run, now: int, pauses: Pauses) -> WaitingFor | None:
    """What the run needs next in order to start. None unless it is queued or retrying."""
    if run.state not in WAITING:
        return None
    if run.pause is not None:
        return WaitingFor("resume", _paused_by(run.pause), None)
    if run.approval is not None and run.awaits_approval:
        again = " again, since its job's source has changed" if run.approval.round > 1 else ""
        return WaitingFor("approval", f"someone else must approve it{again}", None)
    if (awaiting := run.awaiting) is not None:
        detail = f"{awaiting.left:,} of the {awaiting.total:,} runs before it must still end"
        one = "the run before it must still end"
        return WaitingFor("runs", detail if awaiting.total > 1 else one, None)
    # A pause here does not stop a run that is executed elsewhere.
    if run.executed and (it := pauses.of("job", run.job) or pauses.of("queue", run.queue)):
        return WaitingFor("resume", f'{it.kind} "{it.name}" was {_paused_by(it)}', None)
    if run.job_paused:
        return WaitingFor("resume", f'job "{run.job}" was paused', None)
    # Before the limit, since a run asks for a permit only once it is due.
    if (due_at := run.due_at or run.run_at or 0) > now:
        return WaitingFor("time", _why_not_due(run), moment(due_at))
    if hold_of(run) is not None:
        return WaitingFor("limit", f'job "{run.job}" is at its max_running or max_rate', None)
    keys = " and ".join(sorted(filter(None, key_ids(run))))
    which = f'of queue "{run.queue}"' + (f" that has the secret key {keys}" if keys else "")
    return WaitingFor("worker", f"no worker {which} has taken it yet", None)


def _paused_by(pause: Pause | Paused) -> str:
    return f"paused by {pause.by}" + (f": {pause.reason}" if pause.reason else "")


def _why_not_due(run: Run) -> str:
    if run.state == "retrying":
        return "its retry is not due yet"
    return "it is snoozed" if run.attempt else "its run_at has not come yet"
