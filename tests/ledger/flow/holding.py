"""Submits runs that may be held, and plays the sweep that lets them go on."""

import asyncio

from jobledger.ledger.flow.limits import publish_limits
from jobledger.ledger.flow.waking import Waker
from jobledger.ledger.runs.submit import Request, submit
from jobledger.model import lifecycle
from jobledger.model.indexes import Span, start_lane
from jobledger.model.run import PRIORITIES, Claim
from jobledger.model.times import later
from tests.callers import ANN


async def with_options(new_ledger, **options):
    """A replica that has just started, on which the job `add` has these options."""
    ledger = await new_ledger(job_options={"add": options})
    await publish_limits(ledger)
    await wake(ledger)
    return ledger


async def add(ledger, a=1, b=None, key=None, **fields):
    ledger.clock.advance(0.001)
    params = {"a": a} if b is None else {"a": a, "b": b}
    return await submit(ledger, Request("add", params, **fields), ANN, key)


async def records(ledger, kind):
    return await ledger.store.scan_records(kind, Span(1000))


async def wake(*replicas):
    """Sweeps, on all replicas at once, until no wake-up is left."""
    for _ in range(100):
        await asyncio.gather(*(Waker(ledger).run_pass() for ledger in replicas))
        if not await records(replicas[0], "wakeup"):
            return
    raise AssertionError("the wake-ups never end")


async def start_all(ledger):
    """Sweeps, and then claims every run that may start."""
    await wake(ledger)
    now = ledger.clock()
    lanes = [start_lane("default", priority=it) for it in PRIORITIES]
    return await ledger.store.claim(lanes, 1000, Claim("w1", now, later(now, 30)))


async def end(ledger, run, outcome):
    return await ledger.update(
        await ledger.get(run.id),
        lambda it: lifecycle.settle(it, outcome, ledger.clock(), "w1", 0.5),
    )


def ids(runs):
    return [run.id for run in runs]
