"""Wake-ups: small records that ask for work after a transition, such as letting held runs go on.

One is written in the same change as the transition that causes it, and is removed once a sweep has
acted on it. So no crash loses one, and it outlives the deletion of its run. Each has an id of its
own, so writing one never conflicts. Acting on one twice does no harm, except for
`Suppressed`, which is therefore removed in the change that counts it.
"""

from collections.abc import Iterator

from msgspec import Raw, json
from msgspec.structs import replace

from jobledger.model.alerts import Cooldown, Subject
from jobledger.model.changes import Record, RecordWrite
from jobledger.model.holds import hold_of
from jobledger.model.indexes import Position
from jobledger.model.run import Priority, Run, State, Stored
from jobledger.model.text import digest
from jobledger.model.times import SECOND

_OLDEST = SECOND // 10


class Topic(Stored, frozen=True, tag=True):
    """The base of every wake-up."""


class PermitWanted(Topic, frozen=True):
    """A run has begun to wait for a permit of its limit."""

    job: str
    limit_key: str
    priority: Priority


class PermitReturned(Topic, frozen=True):
    """A run has given up its permit."""

    job: str
    limit_key: str
    permit: str
    # None if no attempt started with it.
    started_at: int | None


class LimitsChanged(Topic, frozen=True):
    """A process has given a job other limits."""

    job: str


class WaitBegan(Topic, frozen=True):
    """A run waits for others, which from position `first` in its `after` do not know it yet."""

    run_id: str
    first: int = 0


class RunEnded(Topic, frozen=True):
    """A run that others wait for has finished, or was deleted."""

    run_id: str
    created_at: int
    # None if it was deleted before it finished.
    outcome: State | None


class JobHeld(Topic, frozen=True):
    """Runs are held for a job whose pause may be over."""

    job: str


class ApprovalWanted(Topic, frozen=True):
    """A run has begun to wait for approval, or has ended while it waited."""

    run_id: str


class CancelFamily(Topic, frozen=True):
    """A run is to be canceled with its descendants. Its children up to `after` have been."""

    run_id: str
    by: str
    after: Position | None = None
    # Patterns of the jobs whose runs its author may cancel.
    jobs: tuple[str, ...] = ("*",)


class Suppressed(Topic, frozen=True):
    """A trigger did not fire its rule, and is yet to be counted."""

    rule: str
    subject: Subject
    # The cooldown whose digest it belongs in, if the rule sends digests and is not paused.
    cooldown: Cooldown | None = None


Wakeup = (
    Suppressed
    | PermitWanted
    | PermitReturned
    | LimitsChanged
    | WaitBegan
    | RunEnded
    | JobHeld
    | ApprovalWanted
    | CancelFamily
)

_decode = json.Decoder(Wakeup).decode


def wakeup_record(wakeup: Wakeup, time: int, *cause: str) -> Record:
    """Builds a wake-up's record.

    `time` and `cause` tell it from every other wake-up with the same content.
    """
    body = json.encode(wakeup)
    return Record("wakeup", digest(body.decode(), str(time), *cause), time, 1, Raw(body))


def dated(write: RecordWrite, now: int) -> RecordWrite:
    """A new wake-up is listed by about the time of its write, however old its cause is."""
    new = write.after
    if write.before is None and new and new.kind == "wakeup" and new.time < now - _OLDEST:
        return RecordWrite(None, replace(new, time=now))
    return write


def read_wakeup(record: Record) -> Wakeup:
    wakeup: Wakeup = _decode(record.body)
    return wakeup


def permit_name(run: Run) -> str:
    return f"{run.id} {run.permit}"


def caused_by(before: Run | None, after: Run) -> list[Record]:
    """The wake-ups that go with one write of a run."""
    if not (
        after.limit_key or after.awaited or after.awaiting or after.job_paused or after.approval
    ):
        return []
    time = after.timeline[-1].time if after.timeline else after.created_at
    cause = after.id, str(after.revision)
    return [wakeup_record(it, time, *cause) for it in _wakeups(before, after)]


def _wakeups(before: Run | None, after: Run) -> Iterator[Wakeup]:
    if before is None and after.awaiting is not None and not after.finished:
        yield WaitBegan(after.id)
    waited = before is not None and before.awaits_approval
    if after.finished if waited else after.awaits_approval:
        yield ApprovalWanted(after.id)
    if after.awaited and _has_ended(after) and not (before and _has_ended(before)):
        yield RunEnded(after.id, after.created_at, after.state if after.finished else None)
    if before and before.limit_key and before.permit is not None and after.permit is None:
        # A claim that is undone takes its attempt back.
        started = before.state == "running" and after.attempt == before.attempt
        started_at = before.attempt_started_at if started else None
        yield PermitReturned(before.job, before.limit_key, permit_name(before), started_at)
    hold = hold_of(after)
    if hold is None or (before and (hold_of(before), before.alarm_at) == (hold, after.alarm_at)):
        return
    if hold.kind == "job":
        yield JobHeld(after.job)
    elif hold.kind == "limit" and after.limit_key is not None:
        yield PermitWanted(after.job, after.limit_key, after.priority)


def _has_ended(run: Run) -> bool:
    return run.finished or run.expires_at is not None
