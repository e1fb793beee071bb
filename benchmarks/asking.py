"""Whether labels, error groups, trends and one team's list answer as fast as a plain list."""

import contextlib
import os
from datetime import UTC, datetime, timedelta
from functools import partial
from random import Random
from statistics import median

import uvloop
from msgspec.structs import replace

from benchmarks.lab import Http
from benchmarks.results import Row, interleaved
from jobledger.config.deployment import without_jobs
from jobledger.config.settings import Settings
from jobledger.ledger.core.ledger import open_ledger
from jobledger.ledger.insight.counting import count_runs
from jobledger.model import effects, lifecycle
from jobledger.model.ids import new_id
from jobledger.model.run import Claim, Error, Policy, Run
from jobledger.model.times import DAY, SECOND
from jobledger.model.upgrades import in_format_2

_STORES = {"postgres": "PostgreSQL", "redis": "Redis"}
_CALLS = 100
_JOBS = 20
# The jobs that have one run in a hundred between them.
_TEAM = {f"growth.{n}" for n in range(3)}
_TOKENS = [
    {"name": name, "secret": f"secret-of-the-{name}", "scopes": ["read"], "jobs": [jobs]}
    for name, jobs in (("team", "growth.*"), ("operator", "*"))
]
_POLICY = Policy(retention_days=90)


def questions(lab, rounds):
    sizes = lab.history, lab.history // 10
    month = (datetime.now(UTC) - timedelta(days=30)).date()
    paths = {
        "a label that one run has": "/v1/runs?label=ticket=rare",
        "a day's error groups": "/v1/errors",
        "a month's trend": f"/v1/trends?step=day&since={month}",
    }
    for kind, store in _STORES.items():
        with contextlib.ExitStack() as stack:
            launchers = [_filled(lab, stack, kind, size) for size in sizes]
            large, small = (it.serve("--no-worker").url for it in launchers)
            for work, path in paths.items():
                assert Http(large).get(path)["items"]
                asked = (large, path), (large, "/v1/runs?limit=50"), (small, path)
                ours, plain, fewer = interleaved(rounds, *(partial(_time, *it) for it in asked))
                work = f"{work} at {sizes[0]:,} runs, {store}"
                yield Row(work, "ms", ours, "a plain list", plain, 3)
                yield Row(work, "ms", ours, f"at {sizes[1]:,}", fewer, 1.5)
            url = launchers[0].serve("--no-worker", tokens=_TOKENS).url
            asked = [(url, "/v1/runs?limit=50", it["secret"]) for it in _TOKENS]
            assert {it["job"] for it in Http(url, asked[0][2]).get(asked[0][1])["items"]} == _TEAM
            ours, plain = interleaved(rounds, *(partial(_time, *it) for it in asked))
            work = f"a list for a caller who may see 1% of {sizes[0]:,} runs, {store}"
            yield Row(work, "ms", ours, "a plain list", plain, 3)


def memory(lab, rounds):
    """What a finished run takes in Redis, beside what `doctor` says."""
    size = lab.size(50_000)
    for work, labels in (("a run", {}), ("a run with two labels", {"team": "a", "zone": "b"})):
        before = _used(lab)
        sizes = uvloop.run(_fill(lab.address("redis"), size, labels, counted=False))
        used, told = (_used(lab) - before) / size, sizes["runs"].bytes / size
        yield Row(f"{work} in Redis", "bytes", [used], "by `doctor`", [told])


def _used(lab):
    info = lab.redis.call("INFO", "memory")
    return info["used_memory"]


def _time(url, path, token=None):
    return 1000 * median(map(Http(url, token).seconds, [path] * _CALLS))


def _filled(lab, stack, kind, size):
    uvloop.run(_fill(address := lab.address(kind), size, {}))
    return stack.enter_context(lab.launcher(address))


async def _fill(address, size, labels, counted=True):
    """Runs that ended over the last 30 days. The oldest has the rare label."""
    settings = Settings(config=os.devnull, store=address.url, store_prefix=address.prefix)
    async with open_ledger(without_jobs(settings)) as ledger:
        now, chance = ledger.clock(), Random(1)
        for first in range(0, size, 1000):
            runs = [
                _run(now - 30 * DAY * (size - n) // size, n, chance, labels)
                for n in range(first, min(first + 1000, size))
            ]
            assert all(await ledger.store.commit([effects.change(None, it) for it in runs], now))
        if counted:
            await count_runs(ledger)
        return (await ledger.store.inspect()).sizes


def _run(end, number, chance, labels):
    """One in seven fails, in one of two ways for each job."""
    start = end - round(chance.lognormvariate(0, 1) * SECOND)
    created = start - round(chance.lognormvariate(-2, 1) * SECOND)
    job = f"job_{number % _JOBS}" if number % 100 else f"growth.{number % len(_TEAM)}"
    draft = Run(new_id(created), job, "api", created, policy=_POLICY)
    draft = replace(draft, labels=labels if number else {"ticket": "rare"})
    run = lifecycle.start(lifecycle.enqueue(draft), Claim("worker-1", start, end))
    outcome = lifecycle.Outcome("succeeded")
    if number % 7 == 0:
        error = Error(chance.choice(("KeyError", "OSError")), f"user {number} not found")
        outcome = lifecycle.Outcome("error", error=error)
    return in_format_2(None, lifecycle.settle(run, outcome, end, "worker-1", 0))
