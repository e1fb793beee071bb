"""What is known about a worker, jobledger's own or another system's."""

from typing import Literal

from msgspec import Raw, json

from jobledger.model.changes import Record, RecordKey
from jobledger.model.run import Stored
from jobledger.model.text import digest

Departure = Literal["stopped", "lost"]


class WorkerStatus(Stored, frozen=True):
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


def worker_key(name: str) -> RecordKey:
    return RecordKey("worker", digest(name))


def worker_record(worker: WorkerStatus, before: Record | None) -> Record:
    revision = before.revision + 1 if before else 1
    body = Raw(json.encode(worker))
    return Record(*worker_key(worker.name), worker.last_heartbeat, revision, body)


def read_worker(record: Record) -> WorkerStatus:
    return json.decode(record.body, type=WorkerStatus)
