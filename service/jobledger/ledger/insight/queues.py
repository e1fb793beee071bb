"""Lists the queues: their depth, their workers, and whether they are paused."""

from collections import Counter
from dataclasses import dataclass
from datetime import datetime

from jobledger.config.tokens import Caller
from jobledger.ledger.core import rights
from jobledger.ledger.core.celery_state import Backlog
from jobledger.ledger.core.ledger import Ledger
from jobledger.ledger.core.pauses import Paused
from jobledger.ledger.core.views import moment
from jobledger.ledger.core.workers import list_workers
from jobledger.ledger.insight import stats
from jobledger.model.reported.celery_sends import DEFAULT_QUEUE
from jobledger.model.worker_health import takes_runs


@dataclass(slots=True)
class QueueStatus(stats.Queue):
    """A queue's depth, its workers, and whether it is paused."""

    engine: str
    """How its runs reach workers: local or celery. More may come."""
    workers: int
    """How many working workers take its runs."""
    paused: Paused | None
    kind: str
    """jobledger, or celery for a queue of the monitored app. Two kinds may share a name. For
    Celery's, `waiting` counts the messages in the broker, and `workers` its consumers."""
    unserved: bool
    """Whether runs wait in it while no working worker takes it."""
    measured_at: datetime | None = None
    """When the broker gave the figures of a Celery queue. If it never has, they are 0."""
    problem: str | None = None
    """Why they could not be had since."""


async def list_queues(ledger: Ledger, caller: Caller) -> list[QueueStatus]:
    """Lists jobledger's queues, and then those of the monitored Celery app."""
    return await own_queues(ledger, caller) + await _celery_queues(ledger, caller)


async def own_queues(ledger: Ledger, caller: Caller) -> list[QueueStatus]:
    """Every queue that a job names, a run is in, a worker takes, or someone has paused.

    A caller that is limited to some jobs gets their queues, with counts of their runs alone.
    """
    await ledger.pauses.refresh()
    working = [it for it in await list_workers(ledger) if takes_runs(it, ledger.clock())]
    workers = Counter(name for worker in working for name in worker.queues)
    paused = [it.name for it in ledger.pauses.all() if it.kind == "queue"]
    idle = (*workers, *paused) if caller.may_all("read") else ()
    queues = {name: stats.Queue(name, 0, 0, None) for name in idle}
    tallies = await rights.tallies(ledger, caller)
    queues |= {it.name: it for it in await stats.queues(ledger, tallies, caller)}
    return [
        QueueStatus(
            name,
            it.waiting,
            it.running,
            it.oldest_seconds,
            ledger.settings.engine,
            workers[name],
            ledger.pauses.of("queue", name),
            "jobledger",
            it.waiting > 0 and not workers[name],
        )
        for name, it in sorted(queues.items())
    ]


async def _celery_queues(ledger: Ledger, caller: Caller) -> list[QueueStatus]:
    state = ledger.celery_state
    queues = state.queues
    if state.failure and not queues:
        # An empty list would hide that the broker cannot be reached.
        queues = dict.fromkeys(ledger.settings.celery_queues or [DEFAULT_QUEUE], Backlog(0, 0))
    # A broker cannot count the messages of only some tasks.
    if not queues or not caller.may_all("read"):
        return []
    running: Counter[str] = Counter()
    for tally, count in (await ledger.store.tally()).items():
        if tally.origin == "reported" and tally.state == "running":
            running[tally.queue] += count
    return [
        QueueStatus(
            name,
            waiting=it.messages,
            running=running[name],
            oldest_seconds=None,
            engine="celery",
            workers=it.consumers,
            paused=None,
            kind="celery",
            unserved=it.messages > 0 and not it.consumers,
            measured_at=moment(state.measured_at),
            problem=state.failure,
        )
        for name, it in sorted(queues.items())
    ]
