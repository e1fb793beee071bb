"""Counts of runs, from the store's running tallies, and what the store holds."""

from collections import Counter
from dataclasses import dataclass

from jobledger.config.tokens import ANONYMOUS, Caller
from jobledger.ledger.core import rights
from jobledger.ledger.core.formats import Format
from jobledger.ledger.core.ledger import Ledger
from jobledger.ledger.core.listing import sweep
from jobledger.ledger.core.views import View
from jobledger.ledger.insight.storage import Storage, recent_storage
from jobledger.model import limits
from jobledger.model.builtin import SERVICE_QUEUE
from jobledger.model.indexes import EXPIRE, Index, Span, Tally, start_lanes, tally_of
from jobledger.model.run import STATES, WAITING
from jobledger.model.times import SECOND


@dataclass(slots=True)
class Queue(View):
    """How many executed runs wait and run in one queue."""

    name: str
    waiting: int
    """Queued or retrying, whether or not they are due yet."""
    running: int
    oldest_seconds: float | None
    """How long the oldest due run has waited."""


@dataclass(slots=True)
class Stats(View):
    """Counts of runs by state, job and queue, and the store's size and format."""

    states: dict[str, int]
    """Runs by state."""
    jobs: dict[str, dict[str, int]]
    """Runs by job, then by state."""
    queues: list[Queue]
    storage: Storage
    format: Format


async def stats(ledger: Ledger, caller: Caller) -> Stats:
    """Counts the runs that the caller may read, and measures the whole store."""
    tallies = Counter(await rights.tallies(ledger, caller))
    # Only the runs that have expired since the last prune are read.
    span = Span(limits.BATCH_ITEMS, until=ledger.clock())
    async for entries in sweep(ledger, Index("due", EXPIRE), span):
        tallies -= Counter(map(tally_of, entries))
    states: dict[str, int] = dict.fromkeys(STATES, 0)
    jobs: dict[str, dict[str, int]] = {}
    for tally, count in sorted(tallies.items()):
        states[tally.state] += count
        jobs.setdefault(tally.job, dict.fromkeys(STATES, 0))[tally.state] += count
    storage = await recent_storage(ledger)
    depths = await queues(ledger, tallies, caller)
    return Stats(states, jobs, depths, storage, ledger.store_format.view())


async def queues(
    ledger: Ledger, tallies: dict[Tally, int], caller: Caller = ANONYMOUS
) -> list[Queue]:
    """Gives the depth and the age of each queue that is in the tallies, or of the caller's jobs."""
    jobs = ledger.deployment.catalog.jobs.values()
    names = {job.options.queue for job in jobs if caller.may("read", job.name)}
    found = {name: Queue(name, 0, 0, None) for name in names}
    for tally, count in tallies.items():
        needs_worker = tally.origin != "reported" and tally.queue != SERVICE_QUEUE
        if needs_worker and (tally.state in WAITING or tally.state == "running"):
            queue = found.setdefault(tally.queue, Queue(tally.queue, 0, 0, None))
            if tally.state == "running":
                queue.running += count
            else:
                queue.waiting += count
    now = ledger.clock()
    heads = Span(1 if caller.may_all("read") else limits.BATCH_ITEMS, until=now)
    for queue in found.values():
        lanes = [*start_lanes(queue.name, shared=False), *start_lanes(queue.name, shared=True)]
        for lane in lanes if queue.waiting else ():
            entries = await ledger.store.scan_runs(Index("due", lane), heads)
            if head := next((it for it in entries if caller.may("read", it.job)), None):
                queue.oldest_seconds = max(queue.oldest_seconds or 0, (now - head.time) / SECOND)
    return [found[name] for name in sorted(found)]


async def measure_queues(ledger: Ledger) -> None:
    """Brings the gauges of queue depth and age up to date."""
    metrics = ledger.metrics
    # Gone rather than stale, should the store not answer.
    metrics.queue_depth.clear()
    metrics.queue_age.clear()
    for queue in await queues(ledger, await ledger.store.tally()):
        metrics.queue_depth.labels(queue.name).set(queue.waiting)
        metrics.queue_age.labels(queue.name).set(queue.oldest_seconds or 0)
