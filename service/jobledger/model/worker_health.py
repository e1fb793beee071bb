"""Judges from a worker's record whether it can do its work."""

from jobledger.model.workers import LEAVES_SOME_RUNS, Problem, WorkerStatus

_OVERDUE = Problem(
    "heartbeat_overdue", "its heartbeat is overdue: it has died, or cannot write to the store"
)


def problems_of(worker: WorkerStatus, now: int) -> tuple[Problem, ...]:
    """The problems of an online worker. One that cannot write shows only by its silence."""
    if worker.kind != "jobledger" or worker.departure is not None:
        return ()
    return (*worker.problems, _OVERDUE) if worker.silent_at <= now else worker.problems


def takes_runs(worker: WorkerStatus, now: int) -> bool:
    """Whether it is one of jobledger's own workers, and can start runs of its queues."""
    working = worker.kind == "jobledger" and worker.departure is None and not worker.draining
    return working and all(it.code in LEAVES_SOME_RUNS for it in problems_of(worker, now))
