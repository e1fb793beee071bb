"""The run record.

Stores keep these structs as JSON, without the fields that are at their default. Field names and
defaults are therefore part of the storage format: add fields, and change none.
"""

from typing import Final, Literal, get_args

from msgspec import Raw, Struct

from jobledger.model.text import EMPTY_OBJECT, NULL

State = Literal["queued", "running", "retrying", "succeeded", "failed", "canceled"]
Origin = Literal["api", "manifest", "schedule", "automation", "reported", "child", "approval"]
Priority = Literal["high", "normal", "low"]

STATES: Final[tuple[State, ...]] = get_args(State)
PRIORITIES: Final[tuple[Priority, ...]] = get_args(Priority)
WAITING: Final = frozenset({"queued", "retrying"})
FINISHED: Final = frozenset({"succeeded", "failed", "canceled"})


class Stored(Struct, frozen=True, omit_defaults=True, gc=False):
    """The base of every stored struct."""


class Policy(Stored, frozen=True):
    """The job's options as they were at submit, so that sweeps need no job code."""

    exclusive: bool = False
    shared: bool = False
    retry_lost: bool = False
    max_retries: int = 5
    retry_max_delay: float = 30
    soft_time_limit: float = 18_000
    hard_time_limit: float = 21_600
    max_log_lines: int = 500
    # 0 keeps the run for ever. None leaves it to whichever window is set when a prune runs.
    retention_days: float | None = None
    retry_backoff: float | None = None


class Error(Stored, frozen=True):
    """The exception, or other cause, with which an attempt ended."""

    type: str
    message: str
    traceback: str | None = None


class Progress(Stored, frozen=True):
    """How much of its work a job has reported as done."""

    done: int | float
    total: int | float | None = None
    # How much of it was done each second in the current attempt, once that is known.
    rate: float | None = None


class Pause(Stored, frozen=True):
    """Someone's request that work stop until it is resumed."""

    by: str
    time: int
    reason: str | None = None


class Decision(Stored, frozen=True):
    """Someone's approval or rejection of a run."""

    approved: bool
    by: str
    time: int
    reason: str | None = None


class Approval(Stored, frozen=True):
    """A run's latest request for approval."""

    # The digest of the job's source. The run starts only with this one.
    source: str
    with_preview: bool = False
    # Rises each time that a changed source makes the run wait again.
    round: int = 1
    decision: Decision | None = None


class Awaiting(Stored, frozen=True):
    """How far the runs in `Run.after` have got."""

    total: int
    # A number in hexadecimal, whose bit n is set once the run at position n has ended.
    ended: str = "0"

    @property
    def left(self) -> int:
        return self.total - int(self.ended, 16).bit_count()


class Transition(Stored, frozen=True, array_like=True):
    """One entry of a timeline: the state that a write left the run in, and who caused it."""

    revision: int
    time: int
    state: State
    attempt: int
    by: str
    detail: str | None = None


class Release(Stored, frozen=True):
    """Someone's decision to allow one more run of a run-once key."""

    run_id: str
    outcome: State | None
    time: int
    by: str
    reason: str


class Container(Stored, frozen=True):
    """When one container of a run's Pod started and finished."""

    name: str
    started_at: int
    finished_at: int


class Runtime(Stored, frozen=True):
    """Figures that backfill reads from `source`, which finds the run by `locator`."""

    source: str
    locator: dict[str, str]
    status: Literal["pending", "filled", "unavailable"] = "pending"
    containers: tuple[Container, ...] = ()
    tries: int = 0
    retry_at: int | None = None


class TraceContext(Stored, frozen=True):
    """The span that submitted a run, as the headers `traceparent` and `tracestate` give it."""

    parent: str
    state: str | None = None

    @property
    def trace_id(self) -> str:
        return self.parent[3:35]


class Run(Stored, frozen=True):
    """One version of a run: its request, its state, and what its attempts have left."""

    id: str
    job: str
    origin: Origin
    created_at: int
    state: State = "queued"
    # Rises with every write. With `created_at` it names one version of one run.
    revision: int = 1
    queue: str = "default"
    policy: Policy = Policy()
    # With `secret_keys`, this and other values that hold secrets are sealed: see `sealing`.
    params: Raw = EMPTY_OBJECT
    # The parameters as readers may see them, if `params` holds secrets.
    masked_params: Raw = NULL
    labels: dict[str, str] = {}
    created_by: str | None = None
    parent_id: str | None = None
    run_at: int | None = None
    # A digest of the request that an idempotency key came with.
    fingerprint: str | None = None
    # The guard's key, and the releases that the guard had when this run took it.
    once: str | None = None
    releases: tuple[Release, ...] = ()

    # While the run waits, when it may start; while it runs, when its lease ends.
    due_at: int | None = None
    attempt: int = 0
    worker: str | None = None
    progress: Progress | None = None
    # Who asked to cancel the run.
    canceled_by: str | None = None
    started_at: int | None = None
    finished_at: int | None = None
    expires_at: int | None = None
    reason: str | None = None
    result: Raw = NULL
    error: Error | None = None
    runtime: Runtime | None = None
    timeline: tuple[Transition, ...] = ()

    # Of a reported run: the time of its latest event, and the fold's own state.
    last_event_at: int | None = None
    report: Raw = NULL
    # The automation rules that have fired for this run, each with its trigger.
    fired: tuple[str, ...] = ()
    # Also in a format-1 store: if version 0.1 drops it, each attempt begins a trace of its own.
    trace: TraceContext | None = None
    # The identities of those who asked for it, unless that is just `created_by`. If version 0.1
    # drops them, that name stands for them.
    askers: tuple[str, ...] = ()

    # The rest is new in format 2, and stays at its default in a format-1 store.
    format: int = 1
    priority: Priority = "normal"
    # What the job last saved; and as readers may see it, if it holds secrets.
    checkpoint: Raw = NULL
    masked_checkpoint: Raw = NULL
    # How many new checkpoints have held a secret. It tells them apart without revealing one.
    secret_saves: int = 0
    # Attempts that spend no retry: suspended ones, and all before the latest new checkpoint.
    excused: int = 0
    # How many entries the cap has removed from the timeline.
    timeline_dropped: int = 0
    # Set while the run is paused, or is running and asked to pause.
    pause: Pause | None = None
    # A worker met the run while its job was paused.
    job_paused: bool = False
    # Runs with the same key share their job's limits.
    limit_key: str | None = None
    # The number of the permit that lets it start. It gives that up when it waits again or ends.
    permit: int | None = None
    # A JSON array of the ids of the runs that must end first.
    after: Raw = NULL
    after_failure: Literal["cancel", "run"] = "cancel"
    awaiting: Awaiting | None = None
    # Another run waits for this one.
    awaited: bool = False
    start_by: int | None = None
    # When a sweep must look at the run: at `start_by`, or when it becomes due for a permit.
    alarm_at: int | None = None
    # Of a failed run. It is stored, so that its index entry depends on no rule that may change.
    error_group: str | None = None
    # Trends learn of its outcome from follow-up records, and not from the index of finished runs.
    counted_apart: bool = False
    # The latest run that was submitted as this one's rerun.
    rerun_id: str | None = None
    # The job is told to change nothing.
    preview: bool = False
    approval: Approval | None = None
    # Of a manifest entry's run: the digest of its job and parameters, for its guard to keep.
    entry_version: str | None = None

    @property
    def finished(self) -> bool:
        return self.state in FINISHED

    @property
    def executed(self) -> bool:
        return self.origin != "reported"

    @property
    def awaits_approval(self) -> bool:
        return self.approval is not None and self.approval.decision is None and not self.finished

    @property
    def failures(self) -> int:
        """How many attempts count against `max_retries`, with the current one."""
        return self.attempt - self.excused

    @property
    def resumes(self) -> bool:
        """Whether an attempt goes on where an earlier one stopped."""
        return self.excused > 0 or self.checkpoint != NULL

    @property
    def attempt_started_at(self) -> int | None:
        return next((it.time for it in self.timeline if it.attempt == self.attempt), None)

    @property
    def owner(self) -> "Owner | None":
        if self.state != "running" or self.worker is None or not self.executed:
            return None
        return Owner(self.worker, self.attempt)


class Owner(Struct, frozen=True):
    """The one attempt that may write to a running run and its log."""

    worker: str
    attempt: int


class Claim(Stored, frozen=True, array_like=True):
    """A worker's claim on waiting runs: it takes them at `time`, until `lease_until`."""

    worker: str
    time: int
    lease_until: int


def expired(expires_at: int | None, now: int) -> bool:
    return expires_at is not None and expires_at <= now
