"""Whether a long history, or pruning it, slows the service down."""

import contextlib
import random
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from statistics import median, quantiles

import uvloop

from benchmarks.lab import STORES, Http
from benchmarks.results import Row, interleaved
from benchmarks.retention import JSON, finished_run
from jobledger.ledger.core.ledger import system_clock
from jobledger.model import effects, lifecycle
from jobledger.model.ids import new_id
from jobledger.model.indexes import start_lane
from jobledger.model.reported.events import Event
from jobledger.model.run import Claim, Run
from jobledger.model.text import digest
from jobledger.model.times import DAY

_CALLS = 300


def scale(lab, rounds):
    sizes = lab.history, lab.history // 10
    for kind, store in STORES.items():
        with contextlib.ExitStack() as stack:
            large, small = (_Filled(lab, stack, kind, size) for size in sizes)
            for call in ("list", "status", "claim"):
                times = interleaved(rounds, getattr(large, call), getattr(small, call))
                work = f"{call} at {sizes[0]:,} runs, {store}"
                yield Row(work, "ms", times[0], f"at {sizes[1]:,}", times[1], 1.5)


def search(lab, rounds):
    size = lab.size(100_000)
    for kind, store in STORES.items():
        with contextlib.ExitStack() as stack:
            [rates] = interleaved(rounds, _Filled(lab, stack, kind, size).search)
            work = f"search {size:,} runs for text that none has, {store}"
            yield Row(work, "runs/s", rates, "the goal", [100_000] * rounds, 1)


def pruning(lab, rounds):
    events = lab.history
    for kind, store in STORES.items():
        # Filling takes minutes, so one prune is cut into as many parts as there are rounds.
        with lab.launcher(address := lab.address(kind)) as launcher:
            uvloop.run(_on(address, partial(_add_events, count=events, days=rounds)))
            url = launcher.serve("--no-worker").url
            path = f"/v1/runs/{Http(url).post('/v1/runs', {'job': 'plain'})['id']}"
            during, calm, pruned = [], [], 0
            for days in range(rounds, 0, -1):
                with ThreadPoolExecutor(1) as thread:
                    part = thread.submit(_prune, url, days - 0.5)
                    during.append(_p99(url, path, part.done))
                pruned, end = pruned + part.result(), time.monotonic() + 4
                calm.append(_p99(url, path, lambda end=end: time.monotonic() > end))
        assert pruned == events
        work = f"status p99 while {events:,} events are pruned, {store}"
        yield Row(work, "ms", during, "with no prune", calm, 3)


class _Filled:
    """A deployment with this many runs, of which a tenth wait."""

    def __init__(self, lab, stack, kind, size):
        self._address, self._ids = lab.address(kind), []
        uvloop.run(_on(self._address, partial(self._fill, size=size)))
        self._url = stack.enter_context(lab.launcher(self._address)).serve("--no-worker").url

    def list(self):
        return self._time(["/v1/runs?limit=50"] * _CALLS)

    def status(self):
        return self._time(f"/v1/runs/{id}" for id in random.choices(self._ids, k=_CALLS))

    def search(self):
        http, cursor, scanned, start = Http(self._url), "", 0, time.perf_counter()
        while cursor is not None:
            page = http.get(f"/v1/runs?q=no+such+text&cursor={cursor}")
            cursor, scanned = page["next_cursor"], scanned + page["scanned"]
        return scanned / (time.perf_counter() - start)

    def claim(self):
        return uvloop.run(_on(self._address, self._claim))

    def _time(self, paths):
        return 1000 * median(map(Http(self._url).seconds, paths))

    async def _claim(self, store):
        times = []
        for _ in range(_CALLS):
            now, start = system_clock(), time.perf_counter()
            await store.claim([start_lane("default")], 1, Claim("bench", now, now + DAY))
            times.append(time.perf_counter() - start)
        return 1000 * median(times)

    async def _fill(self, store, size):
        now = system_clock()
        for first in range(0, size, 1000):
            times = range(now - DAY + first, now - DAY + min(first + 1000, size))
            runs = [
                finished_run(at)
                if at % 10
                else lifecycle.enqueue(Run(new_id(at), "plain", "api", at))
                for at in times
            ]
            assert all(await store.commit([effects.change(None, run) for run in runs], now))
            self._ids += [run.id for run in runs[::20]]


async def _on(address, work):
    store = await address.open()
    try:
        return await work(store)
    finally:
        await store.close()


async def _add_events(store, count, days):
    """Equally many on each of the last `days` days."""
    now = system_clock()
    for first in range(0, count, 1000):
        events = [
            Event(
                *(digest(str(n)), now - (days - n * days // count) * DAY + n, "task-started", now),
                run_id=digest("run", str(n // 3)),
                data=JSON,
            )
            for n in range(first, min(first + 1000, count))
        ]
        await store.append_events(events)


def _prune(url, days):
    http, deleted = Http(url), 0
    while True:
        answer = http.post("/v1/prune", {"event_days": days})
        deleted += answer["deleted"]["events"]
        if answer["complete"]:
            return deleted


def _p99(url, path, enough):
    """One caller, who pauses 5 ms between requests."""
    http, times = Http(url), []
    while not enough() or len(times) < 20:
        times.append(http.seconds(path))
        time.sleep(0.005)
    return 1000 * quantiles(times, n=100, method="inclusive")[98]
