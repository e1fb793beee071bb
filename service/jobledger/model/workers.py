"""What is known about a worker, jobledger's own or another system's."""

from collections.abc import Sequence
from typing import Literal

from msgspec import Raw, field, json

from jobledger.model.changes import Record, RecordKey
from jobledger.model.errors import Conflict
from jobledger.model.run import Stored
from jobledger.model.text import digest, storable
from jobledger.model.times import SECOND

Departure = Literal["stopped", "lost"]


CANNOT_START_CHILD = "cannot_start_child"
CANNOT_CONSUME = "cannot_consume"
UNKNOWN_JOBS = "unknown_jobs"
SECRET_KEY_MISSING = "secret_key_missing"
STORE_REFUSES_WRITES = "store_refuses_writes"
# A worker with one of these leaves some runs to other workers, and takes the rest.
LEAVES_SOME_RUNS = (UNKNOWN_JOBS, SECRET_KEY_MISSING)
# The codes of the problems that a process can find by itself.
PROBLEMS = (CANNOT_START_CHILD, CANNOT_CONSUME, *LEAVES_SOME_RUNS, STORE_REFUSES_WRITES)

_MESSAGE_BYTES = 1000


class Problem(Stored, frozen=True):
    """Something that keeps a live process from doing its work."""

    code: str
    message: str

    @classmethod
    def of(cls, code: str, message: str) -> "Problem":
        return cls(code, storable(message, _MESSAGE_BYTES))


class Process(Stored, frozen=True):
    """The process behind a Celery worker's name. Times are by the worker's own clock."""

    # The time of its latest event, and how long after one it may stay silent.
    seen: int
    patience: int
    pid: int | None = None
    # Since when no other process has used the name.
    pid_since: int = 0
    processed: int = 0
    # No task that started before this time is still running.
    restarted_at: int = 0
    # Its events come through the broker, so only a replica that hears the broker may judge it.
    monitored: bool = False


class WorkerStatus(Stored, frozen=True):
    """A worker's record: its queues, its load and its last heartbeat."""

    name: str
    kind: Literal["jobledger", "celery"]
    started_at: int
    last_heartbeat: int
    # Without another heartbeat by then, it is lost.
    silent_at: int
    # Why it is offline.
    departure: Departure | None = None
    queues: tuple[str, ...] = ()
    concurrency: int | None = None
    running: int | None = None
    process: Process | None = None
    # It is shutting down or was drained: it finishes its attempts, and starts no more.
    draining: bool = False
    problems: tuple[Problem, ...] = ()
    # The newest storage format that it understands.
    format: int = 1
    # The digest of its source of each job that needs approval.
    sources: dict[str, str] = field(default_factory=dict)
    # Someone has asked it to drain, which it learns at its next heartbeat.
    drain_asked: bool = False

    def is_live(self, now: int) -> bool:
        """Whether it is one of jobledger's own workers, and may still be writing."""
        return self.kind == "jobledger" and self.departure is None and self.silent_at > now


def worker_key(name: str) -> RecordKey:
    return RecordKey("worker", digest(name))


def worker_record(worker: WorkerStatus, before: Record | None) -> Record:
    revision = before.revision + 1 if before else 1
    body = Raw(json.encode(worker))
    return Record(*worker_key(worker.name), worker.last_heartbeat, revision, body)


def read_worker(record: Record) -> WorkerStatus:
    return json.decode(record.body, type=WorkerStatus)


def refuse_while_live(live: Sequence[WorkerStatus], now: int, who: str, advice: str) -> None:
    """Refuses work that these workers would harm, if there are any."""
    if live:
        names = ", ".join(sorted({worker.name for worker in live})[:5])
        seconds = (max(worker.silent_at for worker in live) - now) // SECOND + 1
        raise Conflict(
            "workers_live",
            f"{who} ({names}): {advice}. One that was killed counts as live for another "
            f"{seconds} s",
        )
