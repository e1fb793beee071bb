"""How fast a bulk action reruns failed runs."""

import os
from datetime import datetime
from functools import partial

import uvloop

from benchmarks.lab import Http
from benchmarks.results import Row, interleaved
from jobledger.config.deployment import without_jobs
from jobledger.config.settings import Settings
from jobledger.ledger.core.ledger import open_ledger
from jobledger.ledger.insight.counting import count_runs
from jobledger.model import effects, lifecycle
from jobledger.model.ids import new_id
from jobledger.model.run import Claim, Error, Policy, Run
from jobledger.model.upgrades import in_format_2

_STORES = {"postgres": "PostgreSQL", "redis": "Redis", "sqlite": "SQLite"}
_WANTED_RATE = 2000


def bulk(lab, rounds):
    count = lab.size(10_000)
    for kind, store in _STORES.items():
        (ours,) = interleaved(rounds, partial(_rerun, lab, kind, count))
        work = f"bulk rerun of {count:,} failed runs, {store}"
        yield Row(work, "runs/s", ours, "the goal", [_WANTED_RATE] * rounds, 1)


def _rerun(lab, kind, count):
    """From the request to the bulk run's end, with no worker to execute the reruns."""
    uvloop.run(_fill(address := lab.address(kind), count))
    with lab.launcher(address) as launcher:
        http = Http(launcher.serve("--no-worker").url)
        run = http.post("/v1/runs/bulk", {"action": "rerun", "filter": {"state": ["failed"]}})
        while not run["finished_at"]:
            run = http.get(f"/v1/runs/{run['id']}?wait=10")
    assert run["result"] == {"count": count, "skipped": {}}, run
    start, end = (datetime.fromisoformat(run[it]) for it in ("created_at", "finished_at"))
    return count / (end - start).total_seconds()


async def _fill(address, count):
    settings = Settings(config=os.devnull, store=address.url, store_prefix=address.prefix)
    async with open_ledger(without_jobs(settings)) as ledger:
        for first in range(0, count, 1000):
            now = ledger.clock()
            changes = [effects.change(None, _failed(now)) for _ in range(min(1000, count - first))]
            assert all(await ledger.store.commit(changes, now))
        await count_runs(ledger)


def _failed(now):
    draft = Run(new_id(now), "plain", "api", now, policy=Policy(retention_days=90))
    run = lifecycle.start(lifecycle.enqueue(draft), Claim("worker-1", now, now))
    outcome = lifecycle.Outcome("error", error=Error("OSError", "the disk is full"))
    return in_format_2(None, lifecycle.settle(run, outcome, now, "worker-1", 0))
