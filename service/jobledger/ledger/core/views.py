"""Records as readers see them, in the API and in webhooks. No view holds a secret."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, ClassVar, Literal, overload

from pydantic import ConfigDict

from jobledger.model import approvals, guards, logs, run, waiting, workers
from jobledger.model.error_groups import error_group
from jobledger.model.run import State
from jobledger.model.text import NULL
from jobledger.model.times import SECOND, to_datetime
from jobledger.model.worker_health import problems_of

# Stored JSON text, which msgspec passes through unchanged.
Json = Any


class View:
    """The base of every record that is shown to readers."""

    __slots__ = ()
    __pydantic_config__: ClassVar[ConfigDict] = ConfigDict(use_attribute_docstrings=True)


@dataclass(slots=True)
class RunError(View):
    """The exception, or other cause, with which an attempt ended."""

    type: str
    message: str
    traceback: str | None


@dataclass(slots=True)
class Progress(View):
    """How much of its work a job has reported as done."""

    done: float
    total: float | None


@dataclass(slots=True)
class Container(View):
    """When one container of a run's Pod started and finished."""

    name: str
    started_at: datetime
    finished_at: datetime
    seconds: float


@dataclass(slots=True)
class Runtime(View):
    """How long a run's containers ran."""

    status: Literal["pending", "filled", "unavailable"]
    containers: list[Container]


@dataclass(slots=True)
class WaitingFor(View):
    """Why a run has not started."""

    kind: str
    """resume, approval, runs, time, limit or worker. More may come."""
    detail: str
    """The reason in words."""
    until: datetime | None
    """For the kind `time`, when the run is due."""


@dataclass(slots=True)
class Pause(View):
    """Who paused a run, when and why."""

    by: str
    time: datetime
    reason: str | None

    @classmethod
    def of(cls, it: run.Pause) -> "Pause":
        return cls(it.by, moment(it.time), it.reason)


@dataclass(slots=True)
class Approval(View):
    """A run's latest request for approval, and what became of it."""

    status: str
    """waiting, approved or rejected; or withdrawn, if the run ended undecided. More may come."""
    digest: str
    """Send it to approve. It is of this run's parameters and of `source_digest`."""
    source_digest: str
    """The SHA-256 of the job's module file or command table. The run starts only with this one."""
    preview_id: str | None
    """The preview that runs by itself, if the job has one. It is stored a moment after the run."""
    by: str | None
    """Who decided."""
    time: datetime | None
    reason: str | None

    @classmethod
    def of(cls, of: run.Run, it: run.Approval) -> "Approval":
        covers = approvals.digest_of(of, it), it.source, approvals.preview_id(of)
        if (decision := it.decision) is None:
            return cls("withdrawn" if of.finished else "waiting", *covers, None, None, None)
        status = "approved" if decision.approved else "rejected"
        return cls(status, *covers, decision.by, moment(decision.time), decision.reason)


@dataclass(slots=True)
class Run(View):
    """One request to execute a job, with one or more attempts."""

    id: str
    job: str
    queue: str
    state: State
    reason: str | None
    """Why it failed: error, soft_time_limit, hard_time_limit or worker_lost. Why the service
    canceled it: dependency, expired or rejected. More may come."""
    origin: str
    """api, manifest, schedule, automation, child or reported; or approval, for the preview of a
    run that waits for that. More may come."""
    params: Json
    """As they were sent, with secrets masked."""
    result: Json
    error: RunError | None
    attempt: int
    """How many attempts have started."""
    progress: Progress | None
    labels: dict[str, str]
    worker: str | None
    parent_id: str | None
    cancel_requested: bool
    created_by: str | None
    created_at: datetime
    run_at: datetime | None
    started_at: datetime | None
    finished_at: datetime | None
    expires_at: datetime | None
    runtime: Runtime | None
    """Container durations, which backfill fills in."""
    priority: str
    """high, normal or low. More may come."""
    waiting_for: WaitingFor | None
    """Why it has not started. Null unless it is queued or retrying."""
    pause: Pause | None
    """Who paused it. A run that is still running stops at its next checkpoint."""
    checkpoint: Json
    """What the job last saved, with secrets masked."""
    seconds_left: float | None
    """An estimate from its progress, while it runs."""
    start_by: datetime | None
    after_count: int
    """How many runs its `after` names. `GET /v1/runs/{id}/after` lists them."""
    error_group: str | None
    """Of a failed run: the id that it shares with its job's failures of the same cause."""
    trace_id: str | None
    """The trace that it was submitted in, from the header `traceparent`."""
    rerun_id: str | None
    """Its latest rerun, which may be gone by now. A bulk rerun skips a run that has one."""
    preview: bool
    """Whether the job was told to change nothing."""
    approval: Approval | None
    """Null unless it needs or needed approval."""
    actions: Sequence[str]
    """What this caller may do to it now: cancel, pause, resume, rerun, rerun_from_checkpoint,
    approve, reject or delete. More may come."""

    @classmethod
    def of(cls, it: run.Run, waiting_for: WaitingFor | None, actions: Sequence[str] = ()) -> "Run":
        return cls(
            it.id,
            it.job,
            it.queue,
            it.state,
            it.reason,
            it.origin,
            it.params if it.masked_params == NULL else it.masked_params,
            it.result,
            RunError(it.error.type, it.error.message, it.error.traceback) if it.error else None,
            it.attempt,
            Progress(it.progress.done, it.progress.total) if it.progress else None,
            it.labels,
            it.worker,
            it.parent_id,
            it.canceled_by is not None,
            it.created_by,
            moment(it.created_at),
            moment(it.run_at),
            moment(it.started_at),
            moment(it.finished_at),
            moment(it.expires_at),
            _runtime(it.runtime) if it.runtime else None,
            it.priority,
            waiting_for,
            Pause.of(it.pause) if it.pause else None,
            it.checkpoint if it.masked_checkpoint == NULL else it.masked_checkpoint,
            waiting.seconds_left(it),
            moment(it.start_by),
            # No id holds a comma.
            0 if it.after == NULL else bytes(it.after).count(b",") + 1,
            error_group(it),
            it.trace.trace_id if it.trace else None,
            it.rerun_id,
            it.preview,
            Approval.of(it, it.approval) if it.approval else None,
            actions,
        )


@dataclass(slots=True)
class TimelineEntry(View):
    """A transition of an executed run, or an event of a reported one."""

    time: datetime
    type: str
    """`run.` and the state, or the event's own type."""
    state: State | None
    attempt: int | None
    by: str | None
    """The user, worker or part of the service that caused it."""
    detail: str | None
    dropped_before: int
    """How many entries just before this one were removed, to keep a long timeline small."""

    @classmethod
    def of(cls, it: run.Transition, dropped_before: int) -> "TimelineEntry":
        kind = f"run.{it.state}"
        return cls(moment(it.time), kind, it.state, it.attempt, it.by, it.detail, dropped_before)


@dataclass(slots=True)
class LogLine(View):
    """One line of a run's log."""

    seq: int
    """Lines are numbered from 1, dropped ones too."""
    time: datetime
    level: str
    logger: str
    message: str
    attempt: int

    @classmethod
    def of(cls, seq: int, it: logs.LogLine) -> "LogLine":
        return cls(seq, moment(it.time), it.level, it.logger, it.message, it.attempt)


@dataclass(slots=True)
class Release(View):
    """Someone's decision to allow one more run of a run-once key."""

    run_id: str
    outcome: State | None
    time: datetime
    by: str
    reason: str


@dataclass(slots=True)
class Guard(View):
    """The record that a run-once key was used. It outlives its run."""

    key: str
    run_id: str
    job: str
    created_by: str | None
    created_at: datetime
    outcome: State | None
    """Null while the run is unfinished."""
    finished_at: datetime | None
    released: bool
    """Whether one more run is allowed."""
    releases: list[Release]
    can_release: bool | None
    """Whether this caller may release it now. Only `GET /v1/guards` tells: elsewhere it is null."""

    @classmethod
    def of(cls, it: guards.Guard, *, can_release: bool | None = None) -> "Guard":
        return cls(
            it.key,
            it.run_id,
            it.job,
            it.created_by,
            moment(it.created_at),
            it.outcome,
            moment(it.finished_at),
            it.released,
            [Release(r.run_id, r.outcome, moment(r.time), r.by, r.reason) for r in it.releases],
            can_release,
        )


@dataclass(slots=True)
class WorkerProblem(View):
    """Something that keeps a live worker from doing its work."""

    code: str
    """Such as cannot_start_child, cannot_consume, unknown_jobs, heartbeat_overdue or
    store_refuses_writes. More may be added."""
    message: str

    @classmethod
    def of(cls, it: workers.Problem) -> "WorkerProblem":
        return cls(it.code, it.message)


@dataclass(slots=True)
class Worker(View):
    """A process that executes runs: one of jobledger's, or of Celery's."""

    name: str
    kind: str
    """jobledger or celery."""
    status: Literal["online", "offline"]
    reason: str | None
    """Why it is offline: stopped or lost."""
    started_at: datetime
    last_heartbeat: datetime
    queues: list[str]
    concurrency: int | None
    running: int | None
    draining: bool
    """It is shutting down or was drained: it finishes its runs, and takes no more."""
    problems: list[WorkerProblem]
    """What keeps it from taking runs, although it is online."""

    @classmethod
    def of(cls, it: workers.WorkerStatus, now: int = 0) -> "Worker":
        return cls(
            it.name,
            it.kind,
            "offline" if it.departure else "online",
            it.departure,
            moment(it.started_at),
            moment(it.last_heartbeat),
            list(it.queues),
            it.concurrency,
            it.running,
            it.draining and it.departure is None,
            [WorkerProblem.of(problem) for problem in problems_of(it, now)],
        )


@overload
def moment(time: int) -> datetime: ...
@overload
def moment(time: int | None) -> datetime | None: ...
def moment(time: int | None) -> datetime | None:
    return None if time is None else to_datetime(time)


def _runtime(it: run.Runtime) -> Runtime:
    containers = [
        Container(
            c.name,
            moment(c.started_at),
            moment(c.finished_at),
            (c.finished_at - c.started_at) / SECOND,
        )
        for c in it.containers
    ]
    return Runtime(it.status, containers)
