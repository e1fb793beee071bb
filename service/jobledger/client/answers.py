"""The service's answers. Each class is the OpenAPI schema of its name, which explains its fields.

Give a new field a default, so that an older service's answers still load.
"""

from datetime import datetime
from typing import Any, Generic, TypeVar

from pydantic import BaseModel, ConfigDict

T = TypeVar("T")


class Answer(BaseModel):
    """A field that a newer service adds is kept, as an attribute without a type."""

    model_config = ConfigDict(extra="allow", frozen=True, defer_build=True)


class Page(Answer, Generic[T]):
    items: list[T]
    next_cursor: str | None = None


class RunError(Answer):
    type: str
    message: str
    traceback: str | None


class Progress(Answer):
    done: int | float
    total: int | float | None


class Container(Answer):
    name: str
    started_at: datetime
    finished_at: datetime
    seconds: float


class Runtime(Answer):
    status: str
    containers: list[Container]


class WaitingFor(Answer):
    kind: str
    detail: str
    until: datetime | None


class Pause(Answer):
    by: str
    time: datetime
    reason: str | None


class Approval(Answer):
    status: str
    digest: str
    source_digest: str
    preview_id: str | None
    by: str | None
    time: datetime | None
    reason: str | None


class Run(Answer):
    """One request to execute a job, as it was when the service answered."""

    id: str
    job: str
    queue: str
    state: str
    reason: str | None
    origin: str
    params: Any
    result: Any
    error: RunError | None
    attempt: int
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
    priority: str = "normal"
    waiting_for: WaitingFor | None = None
    pause: Pause | None = None
    checkpoint: Any = None
    seconds_left: float | None = None
    start_by: datetime | None = None
    after_count: int = 0
    error_group: str | None = None
    trace_id: str | None = None
    rerun_id: str | None = None
    preview: bool = False
    approval: Approval | None = None
    actions: tuple[str, ...] = ()

    @property
    def finished(self) -> bool:
        return self.state in ("succeeded", "failed", "canceled")


class RunPage(Answer):
    items: list[Run]
    next_cursor: str | None
    scanned: int = 0
    scanned_to: datetime | None = None


class TimelineEntry(Answer):
    time: datetime
    type: str
    state: str | None
    attempt: int | None
    by: str | None
    detail: str | None
    dropped_before: int = 0


class RelatedCounts(Answer):
    children: dict[str, int]
    after: dict[str, int]


class AwaitedRun(Answer):
    id: str
    job: str | None
    state: str | None


class FamilyMember(Answer):
    id: str
    job: str
    state: str
    step: int
    parent_id: str | None
    group_id: str | None
    callback_id: str | None
    started_at: datetime | None
    finished_at: datetime | None


class Family(Answer):
    items: list[FamilyMember]
    complete: bool


class SendableTasks(Answer):
    items: list[str]


class LogLine(Answer):
    seq: int
    time: datetime
    level: str
    logger: str
    message: str
    attempt: int


class Logs(Answer):
    items: list[LogLine]
    dropped: int
    next_after: int
    finished: bool


class Release(Answer):
    run_id: str
    outcome: str | None
    time: datetime
    by: str
    reason: str


class Guard(Answer):
    key: str
    run_id: str
    job: str
    created_by: str | None
    created_at: datetime
    outcome: str | None
    finished_at: datetime | None
    released: bool
    releases: list[Release]
    can_release: bool | None = None


class ManifestEntry(Answer):
    id: str
    job: str
    params: Any
    can_run: bool
    can_preview: bool = False
    guard: Guard | None
    run: Run | None
    can_release: bool | None = None
    version: str | None = None
    changed: bool | None = None
    actions: tuple[str, ...] = ()


class FieldProblem(Answer):
    field: str
    message: str


class Problem(Answer):
    status: int
    code: str
    detail: str
    type: str = "about:blank"
    title: str = ""
    errors: tuple[FieldProblem, ...] = ()
    guard: Guard | None = None
    run_id: str | None = None


class BatchOutcome(Answer):
    status: int
    run: Run | None
    error: Problem | None


class Event(Answer):
    key: str
    id: str | None
    type: str
    source: str
    time: datetime
    timestamp: datetime | None
    received_at: datetime
    run_id: str | None
    job: str | None
    worker: str | None
    labels: dict[str, str]
    data: Any


class Rejection(Answer):
    index: int
    detail: str
    code: str | None = None


class Ingested(Answer):
    accepted: int
    duplicates: int
    rejected: list[Rejection]
    run_ids: list[str]


class Job(Answer):
    name: str
    kind: str
    description: str
    params_schema: dict[str, Any]
    queue: str
    adhoc: bool
    exclusive: bool
    shared: bool
    retry_on: list[str]
    max_retries: int
    retry_max_delay: float
    retry_lost: bool
    soft_time_limit: float
    hard_time_limit: float
    retention_days: float
    max_log_lines: int
    priority: str = "normal"
    max_running: int | None = None
    max_rate: str | None = None
    limit_by: tuple[str, ...] = ()
    retry_backoff: float | None = None
    preview: bool = False
    approval: bool = False
    can_run: bool | None = None
    can_pause: bool | None = None


class WorkerProblem(Answer):
    code: str
    message: str


class Worker(Answer):
    name: str
    kind: str
    status: str
    reason: str | None
    started_at: datetime
    last_heartbeat: datetime
    queues: list[str]
    concurrency: int | None
    running: int | None
    draining: bool = False
    problems: tuple[WorkerProblem, ...] = ()


class RegisteredTask(Answer):
    name: str
    rate_limit: str | None
    soft_time_limit: str | None
    hard_time_limit: str | None


class HeldTask(Answer):
    run_id: str
    name: str
    queue: str | None
    started_at: datetime | None
    run_at: datetime | None


class HeldTasks(Answer):
    count: int
    items: list[HeldTask]


class Inspection(Answer):
    pool: str | None
    registered: list[RegisteredTask]
    active: HeldTasks
    reserved: HeldTasks
    scheduled: HeldTasks
    statistics: dict[str, Any]


class WorkerDetail(Answer):
    worker: Worker
    commands: list[str]
    inspection: Inspection | None
    problem: WorkerProblem | None


class Commanded(Answer):
    worker: str
    command: str
    detail: str


class MonitorTick(Answer):
    time: datetime
    status: str
    run_id: str | None


class Monitor(Answer):
    name: str
    job: str
    status: str
    failing: bool
    last_run_id: str | None
    next_due: datetime
    schedule: str
    timezone: str
    grace_seconds: float
    max_seconds: float | None
    ticks: list[MonitorTick]
    days_match: str | None = None


class Lease(Answer):
    lease_seconds: float


class SkippedTicks(Answer):
    count: int
    at_least: bool
    last_tick: datetime
    reason: str


class Schedule(Answer):
    name: str
    job: str
    params: Any
    schedule: str
    timezone: str
    catch_up: str
    overlap: str
    last_tick: datetime | None
    last_run_id: str | None
    next_tick: datetime | None
    days_match: str | None = None
    pending_ticks: int = 0
    skipped: SkippedTicks | None = None
    can_pause: bool | None = None


class Automation(Answer):
    name: str
    on: str
    match: dict[str, Any]
    job: str
    cooldown_seconds: float
    last_fired_at: datetime | None
    last_run_id: str | None = None
    params: dict[str, Any] = {}
    group_by: list[str] | None = None
    suppressed: int | None = None
    suppressed_since: datetime | None = None
    can_pause: bool | None = None


class Queue(Answer):
    name: str
    waiting: int
    running: int
    oldest_seconds: float | None


class Paused(Answer):
    kind: str
    name: str
    by: str
    since: datetime
    reason: str | None


class PauseState(Answer):
    name: str
    paused: Paused | None


class QueueStatus(Answer):
    name: str
    engine: str
    waiting: int
    running: int
    oldest_seconds: float | None
    workers: int
    paused: Paused | None
    unserved: bool = False
    kind: str = "jobledger"
    measured_at: datetime | None = None
    problem: str | None = None


class Usage(Answer):
    kind: str
    rows: int
    bytes: int | None
    oldest: datetime | None
    retention_days: float
    setting: str


class Storage(Answer):
    measured_at: datetime
    bytes: int
    items: list[Usage]


class Format(Answer):
    store: int
    understood: int
    status: str
    notice: str | None


class Stats(Answer):
    states: dict[str, int]
    jobs: dict[str, dict[str, int]]
    queues: list[Queue]
    storage: Storage
    format: Format | None = None


class Grant(Answer):
    scopes: list[str]
    jobs: list[str]
    approves: list[str]


class Identity(Answer):
    name: str | None
    scopes: list[str]
    grants: list[Grant] = []


class AuditEntry(Answer):
    id: str
    time: datetime
    by: str
    action: str
    target: str | None
    job: str | None
    reason: str | None
    detail: Any


class Deleted(Answer):
    runs: int
    events: int
    heartbeats: int
    guards: int
    workers: int
    schedules: int = 0
    cooldowns: int = 0
    trends: int = 0
    audit: int = 0


class Pruned(Answer):
    dry_run: bool
    complete: bool
    deleted: Deleted
    unfinished_runs: int = 0
    cutoff: str | None = None


class Backfilled(Answer):
    dry_run: bool
    filled: int
    unavailable: int
    failed: int
    running: int
    remaining: int
    errors: list[str]


class Spread(Answer):
    p50: float
    p95: float
    max: float


class TrendPoint(Answer):
    time: datetime
    succeeded: int
    failed: int
    canceled: int
    seconds: Spread | None
    wait_seconds: Spread | None


class Trend(Answer):
    step: str
    items: list[TrendPoint]


class ErrorGroup(Answer):
    id: str
    job: str
    type: str
    message: str
    count: int
    first_at: datetime
    last_at: datetime
    run_id: str
    can_rerun: bool | None = None


class BulkCount(Answer):
    count: int
    skipped: dict[str, int]
    as_of: datetime
    next_cursor: str | None


class SlowerJob(Answer):
    job: str
    seconds: float
    usual_seconds: float
    runs: int


class WaitingRuns(Answer):
    job: str
    kind: str
    detail: str
    count: int
    total: int
    at_least: bool


class TroubledWorker(Answer):
    name: str
    problems: list[WorkerProblem]


class Overview(Answer):
    since: datetime
    failing: list[ErrorGroup] | None
    slower: list[SlowerJob] | None
    waiting: list[WaitingRuns]
    unserved: list[QueueStatus]
    troubled_workers: list[TroubledWorker]
