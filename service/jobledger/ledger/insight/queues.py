"""Lists the queues: their depth, their workers, and whether they are paused."""

from collections import Counter
from dataclasses import dataclass

from jobledger.config.tokens import Caller
from jobledger.ledger.core import rights
from jobledger.ledger.core.ledger import Ledger
from jobledger.ledger.core.pauses import Paused
from jobledger.ledger.core.workers import list_workers
from jobledger.ledger.insight import stats
from jobledger.model.worker_health import takes_runs


@dataclass(slots=True)
class QueueStatus(stats.Queue):
    """A queue's depth, its workers, and whether it is paused."""

    engine: str
    """How its runs reach workers: local or celery. More may come."""
    workers: int
    """How many working workers take its runs."""
    paused: Paused | None


async def list_queues(ledger: Ledger, caller: Caller) -> list[QueueStatus]:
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
        )
        for name, it in sorted(queues.items())
    ]
