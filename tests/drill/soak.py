"""Holds a steady load with retention on, and finds out whether its costs level off."""

import asyncio
import contextlib
import time
from concurrent.futures import ThreadPoolExecutor
from statistics import median
from typing import NamedTuple

import httpx
import psutil
import psycopg
from prometheus_client.parser import text_string_to_metric_families

from jobledger.ledger.core.ledger import open_store, system_clock
from jobledger.model.indexes import start_lanes
from jobledger.model.run import Claim
from jobledger.model.times import later
from tests.drill import checker
from tests.drill.clients import Clients
from tests.drill.world import World
from tests.servers.ports import HOST

KINDS = ("redis", "postgres")
RUNS_A_SECOND = 200
# The soak has this many samples. Each retention window is as long as two of them.
SAMPLES = 20
# How far the median of the last quarter may be above that of the second, by when windows are full.
TOLERANCE = {
    "serve_mb": 1.1,
    "worker_mb": 1.03,
    "children_mb": 1.1,
    "store_mb": 1.25,
    "claim_ms": 1.5,
}
_SAMPLES_AFTER_TRANSACTION = 3
_WINDOWS = ("run", "event", "automation_run", "guard")


class Sample(NamedTuple):
    seconds: float
    ended_a_second: float
    waiting: int
    serve_mb: float
    worker_mb: float
    children_mb: float
    store_mb: float
    # The fastest of several claims that find no run, since other load disturbs that least.
    claim_ms: float


def soak(kind, folder, *, seconds, open_transaction=False, show):
    """Returns the violations. An open transaction ends after `seconds`, and the load goes on."""
    step = seconds / SAMPLES
    count = SAMPLES + open_transaction * _SAMPLES_AFTER_TRANSACTION
    with contextlib.ExitStack() as stack:
        world = World(kind, folder, stack)
        world.launcher.settings |= {f"{it}_retention_days": 2 * step / 86400 for it in _WINDOWS}
        world.launcher.settings |= {"retention_check_seconds": step / 6, "lease_seconds": 30}
        world.launcher.settings["store"] = world.server.url
        sampler = _Sampler(world)
        transaction = stack.enter_context(contextlib.ExitStack())
        if open_transaction:
            db = transaction.enter_context(psycopg.connect(world.server.url))
            db.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
            db.execute("SELECT count(*) FROM pg_class")
        clients, samples = Clients(world, seed=1, shared=86), []
        with ThreadPoolExecutor(1) as thread:
            loading = thread.submit(clients.load, int(RUNS_A_SECOND * count * step), count * step)
            show(*Sample._fields)
            for number in range(1, count + 1):
                samples.append(sampler.take(clients, number * step))
                show(*(f"{it:.2f}" for it in samples[-1]))
                if number == SAMPLES:
                    transaction.close()
            loading.result()
        return [*audit_levels(samples[:SAMPLES]), *clients.violations, *checker.audit_logs(world)]


def audit_levels(samples):
    quarter = len(samples) // 4
    for name, tolerance in TOLERANCE.items():
        values = [getattr(it, name) for it in samples]
        early, late = median(values[quarter : 2 * quarter]), median(values[-quarter:])
        if late > early * tolerance:
            yield f"{name} does not level off", f"from {early:.2f} to {late:.2f}"


class _Sampler:
    """Starts one replica and one worker, and measures them and their store."""

    def __init__(self, world):
        self._world = world
        self._port = world.server.reserve_port()
        world.replicas = [world.launcher.serve("--no-worker")]
        world.workers = [world.launcher.worker(concurrency=3, metrics_port=self._port)]
        self._start, self._seconds, self._ended = time.monotonic(), 0, 0

    def take(self, clients, at):
        time.sleep(max(0, self._start + at - time.monotonic()))
        seconds, ended = time.monotonic() - self._start, self._count_ended()
        rate = (ended - self._ended) / (seconds - self._seconds)
        self._seconds, self._ended = seconds, ended
        states = clients.call("GET", "/v1/stats").json()["states"]
        serve, worker = (psutil.Process(it.pid) for it in self._world.launcher.processes)
        return Sample(
            *(seconds, rate, states["queued"] + states["retrying"]),
            *map(_resident_mb, ([serve], [worker], worker.children(recursive=True))),
            self._store_bytes() / 1e6,
            asyncio.run(self._time_claims()) * 1000,
        )

    def _count_ended(self):
        headers = {"Authorization": f"Bearer {self._world.tokens['asker']}"}
        text = httpx.get(f"http://{HOST}:{self._port}/metrics", headers=headers, timeout=30).text
        samples = (it for family in text_string_to_metric_families(text) for it in family.samples)
        return sum(it.value for it in samples if it.name == "jobledger_runs_finished_total")

    def _store_bytes(self):
        if self._world.kind == "redis":
            return self._world.server.call("INFO", "memory")["used_memory"]
        with psycopg.connect(self._world.server.url) as db:
            return db.execute("SELECT pg_database_size(current_database())").fetchone()[0]

    async def _time_claims(self):
        """Claims on the busiest lanes as of 20 seconds ago, so that they leave the runs there."""
        lanes, times = start_lanes("bulk", shared=True), []
        store = await open_store(self._world.server.url, self._world.address.prefix)
        try:
            for _ in range(25):
                now, start = system_clock(), time.perf_counter()
                await store.claim(lanes, 1, Claim("sampler", later(now, -20), later(now, 1)))
                times.append(time.perf_counter() - start)
        finally:
            await store.close()
        return min(times)


def _resident_mb(processes):
    return sum(it.memory_info().rss for it in processes) / 1e6
