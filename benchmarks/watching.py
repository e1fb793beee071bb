"""Recording a Celery app's tasks, beside Flower."""

import contextlib
import json
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from statistics import median

import psutil
from celery import Celery
from celery.events import get_exchange

from benchmarks.lab import STORES, Http, peer, release, wait_for
from benchmarks.results import Peer, Row, compared, interleaved
from tests.servers.ports import HOST, ReservedPort, is_listening
from tests.servers.redis import Redis


def ingest(lab, rounds):
    for kind, store in STORES.items():
        ours = partial(_over_http, lab, kind, lab.size(10_000))
        work = f"ingest Celery events over HTTP, {store}"
        yield from compared(rounds, work, "events/s", ours, release(ours))


def broker(lab, rounds):
    def rate(monitor, *kind):
        with Redis() as broker, monitor(lab, broker, *kind) as watcher:
            # The service asks a new worker for its queues, and waits a second for this made-up one.
            watcher.feed(10)
            return watcher.feed(lab.size(10_000))

    for kind, store in STORES.items():
        peers = [release(ours := partial(rate, _service, kind))]
        if kind != "sqlite":
            peers.insert(0, Peer("Flower", partial(rate, _flower), 2))
        work = f"ingest Celery events through a Redis broker, {store}"
        yield from compared(rounds, work, "events/s", ours, *peers)


def history(lab, rounds):
    tasks, watchers = lab.size(100_000), []
    for monitor, *kind in ((_flower,), *((_service, kind) for kind in STORES)):
        broker = lab.stack.enter_context(Redis())
        watchers.append(lab.stack.enter_context(monitor(lab, broker, *kind)))
        for first in range(0, tasks, 10_000):
            watchers[-1].feed(min(10_000, tasks - first))
    flower, *ours = interleaved(rounds, *(watcher.newest_50 for watcher in watchers))
    for store, times in zip(STORES.values(), ours, strict=True):
        yield Row(f"newest 50 of {tasks:,} runs, {store}", "ms", times, "Flower", flower, 0.02)
    flower, *ours = interleaved(rounds, *(watcher.search for watcher in watchers))
    for store, times in zip(STORES.values(), ours, strict=True):
        yield Row(f"search them for text that none has, {store}", "ms", times, "Flower", flower)
    flower, *ours = interleaved(rounds, *(watcher.mebibytes for watcher in watchers))
    for store, sizes in zip(STORES.values(), ours, strict=True):
        yield Row(f"the service's memory then, {store}", "MiB", sizes, "Flower", flower, 0.25)


def task_events(tasks):
    """What a worker emits for tasks that succeed: three events each."""
    events, now = [], time.time() - 60
    for number in range(tasks):
        id = str(uuid.uuid4())
        call = {"name": f"shop.task_{number % 10}", "args": f"({number},)", "kwargs": "{}"}
        call |= {"root_id": id, "parent_id": None, "retries": 0, "eta": None, "expires": None}
        for kind, fields in (
            ("received", call),
            ("started", {}),
            ("succeeded", {"result": str(number), "runtime": 0.0001}),
        ):
            common = {"type": f"task-{kind}", "uuid": id, "hostname": "celery@one", "pid": 1}
            stamps = {"timestamp": now + len(events) / 1e5, "clock": len(events), "utcoffset": 0}
            events.append(common | stamps | fields)
    return events


def _over_http(lab, kind, tasks):
    """In batches of 1,000, from two senders."""
    events = task_events(tasks)
    bodies = [
        json.dumps({"events": events[n : n + 1000]}).encode() for n in range(0, len(events), 1000)
    ]
    with lab.launcher(lab.address(kind)) as launcher, ThreadPoolExecutor(2) as senders:
        url = launcher.serve("--no-worker").url
        Http(url).post("/v1/events/celery", {"events": task_events(10)})
        start = time.perf_counter()
        answers = list(senders.map(lambda body: Http(url).post("/v1/events/celery", body), bodies))
        seconds = time.perf_counter() - start
    assert sum(answer["accepted"] for answer in answers) == len(events)
    return len(events) / seconds


class _Watcher:
    def __init__(self, broker, url, pid, one, newest, search):
        self._search = search
        self._broker, self._url, self._pid, self._one, self._newest = broker, url, pid, one, newest
        wait_for(lambda: broker.call("PUBSUB", "NUMPAT"), 60)

    def feed(self, tasks):
        """Publishes lists of events as a busy worker does. The rate until the last one shows."""
        events, http = task_events(tasks), Http(self._url)

        def last_shows():
            with contextlib.suppress(LookupError):
                return http.get(self._one + events[-1]["uuid"])["state"] in ("SUCCESS", "succeeded")

        with Celery(broker=self._broker.url).connection_for_write() as connection:
            exchange = get_exchange(connection)
            producer = connection.Producer(exchange=exchange, routing_key="task.multi")
            start = time.perf_counter()
            for first in range(0, len(events), 100):
                producer.publish(events[first : first + 100], declare=[exchange])
        wait_for(last_shows)
        return len(events) / (time.perf_counter() - start)

    def newest_50(self):
        http = Http(self._url)
        answer = http.get(self._newest)
        assert len(answer.get("items", answer)) == 50
        return 1000 * median(http.seconds(self._newest) for _ in range(15))

    def search(self):
        """Flower answers at once, and jobledger in pages."""
        http, cursor, start = Http(self._url), "", time.perf_counter()
        while cursor is not None:
            page = http.get(f"{self._search}nowhere{cursor and f'&cursor={cursor}'}")
            assert not page.get("items", page)
            cursor = page.get("next_cursor")
        return 1000 * (time.perf_counter() - start)

    def mebibytes(self):
        return psutil.Process(self._pid).memory_info().rss / 2**20


@contextlib.contextmanager
def _service(lab, broker, kind):
    with lab.launcher(lab.address(kind)) as launcher:
        service = launcher.serve("--no-worker", celery_events=broker.url)
        paths = "/v1/runs/", "/v1/runs?limit=50", "/v1/runs?q="
        yield _Watcher(broker, service.url, service.pid, *paths)


@contextlib.contextmanager
def _flower(lab, broker):
    port = ReservedPort()
    lab.stack.callback(port.release)
    command = (
        "-m",
        "celery",
        "-b",
        broker.url,
        "flower",
        f"--address={HOST}",
        "--max_tasks=100000",
    )
    with lab.process(
        peer("celery"), *command, f"--port={port.number}", FLOWER_UNAUTHENTICATED_API="true"
    ) as flower:
        wait_for(lambda: is_listening(port.number), 60)
        paths = "/api/task/info/", "/api/tasks?limit=50&sort_by=-received", "/api/tasks?search="
        yield _Watcher(broker, f"http://{HOST}:{port.number}", flower.pid, *paths)
