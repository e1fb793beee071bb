"""How fast workers drain a queue of jobs that do nothing, and how soon an idle one starts."""

import contextlib
import secrets
import signal
import sqlite3
import time
from functools import partial
from statistics import median

from benchmarks.lab import STORES, Http, peer, release, run_peer, wait_for
from benchmarks.peers.marks import is_mark
from benchmarks.results import Peer, Row, compared, interleaved

_CELERY_WORKER = ("-m", "celery", "-A", "with_celery", "worker", "--concurrency", 2)
_WORKERS = {
    "celery": _CELERY_WORKER,
    "dramatiq": ("-m", "dramatiq", "with_dramatiq", "--processes", 2, "--threads", 4),
    "taskiq": (
        *("-m", "taskiq", "worker", "with_taskiq:broker", "--log-level", "WARNING"),
        *("--workers", 1, "--max-async-tasks", 100),
    ),
}
_PINGS = 40


def shared(lab, rounds):
    work = "drain `shared` async jobs"
    taskiq = partial(_drain_peer, lab, "taskiq", "redis", lab.size(8000))
    saq = partial(_drain_peer, lab, "saq", "redis", lab.size(4000))
    pgqueuer = partial(_drain_peer, lab, "pgqueuer", "postgres", lab.size(20_000))
    for kind, peers in (
        ("redis", [Peer("taskiq", taskiq, 5), Peer("SAQ", saq)]),
        ("postgres", [Peer("pgqueuer, batch 100", pgqueuer, 1)]),
        ("sqlite", [Peer("taskiq on Redis", taskiq)]),
    ):
        with _draining(lab, "shared", lab.size(20_000), kind) as drain:
            yield from compared(rounds, f"{work}, {STORES[kind]}", "runs/s", drain, *peers)


def plain(lab, rounds):
    count, work = lab.size(3000), "drain plain functions in 2 children"
    dramatiq = partial(_drain_peer, lab, "dramatiq", "redis", count)
    celery = partial(_drain_peer, lab, "celery", "redis", count // 2)
    for kind, peers in (
        ("redis", [Peer("Dramatiq", dramatiq, 2), Peer("Celery", celery)]),
        ("postgres", [Peer("Dramatiq", dramatiq, 1.2)]),
        ("sqlite", [Peer("Dramatiq", dramatiq)]),
    ):
        with _draining(lab, "plain", count, kind) as drain:
            yield from compared(rounds, f"{work}, {STORES[kind]}", "runs/s", drain, *peers)


def baseline(lab, rounds):
    """In many short turns, since the difference is smaller than the machine's drift."""
    for job, count, turns in (("shared", lab.size(3000), 2), ("plain", lab.size(500), 15)):
        for kind, store in STORES.items():
            with contextlib.ExitStack() as stack:

                def start(job=job, count=count, kind=kind):
                    return stack.enter_context(_draining(lab, job, count, kind))

                old = release(start)
                peer = Peer(old.name, old.measure(), 0.95)
                yield from compared(
                    turns * rounds, f"drain {job} jobs, {store}", "runs/s", start(), peer
                )


def latency(lab, rounds):
    pings = [partial(_ping, lab, kind) for kind in STORES]
    old = [release(ping) for ping in pings]
    celery, *times = interleaved(
        rounds, partial(_ping_celery, lab), *pings, *(it.measure for it in old)
    )
    for store, ours, before in zip(STORES.values(), times, times[len(pings) :], strict=False):
        work = f"submit to start when idle, {store}"
        yield Row(work, "ms", ours, "Celery", celery, 2)
        yield Row("", "ms", ours, old[0].name, before, 1)


def _times(marks):
    return list(map(float, marks.read_text().split())) if marks.exists() else []


def _rate(marks, count):
    wait_for(lambda: len(_times(marks)) == 2)
    first, last = _times(marks)
    return (count - 1 - count // 10) / (last - first)


@contextlib.contextmanager
def _draining(lab, job, count, kind):
    """Gives a function that fills the queue while the worker is frozen, and times its draining."""
    with lab.launcher(lab.address(kind)) as launcher:
        url = launcher.serve("--no-worker").url
        worker = launcher.worker().popen
        Http(url).post("/v1/runs?wait=60", {"job": job})

        def drain():
            http, marks = Http(url), lab.new_path()
            marker = {"job": f"{job}_mark", "params": {"path": str(marks)}}
            runs = [marker if is_mark(n, count) else {"job": job} for n in range(count)]
            total = http.get("/v1/stats")["states"]["succeeded"] + count
            with _frozen(worker, launcher.address):
                for first in range(0, count, 1000):
                    http.post("/v1/runs/batch", {"runs": runs[first : first + 1000]})
            rate = _rate(marks, count)
            wait_for(lambda: Http(url).get("/v1/stats")["states"]["succeeded"] == total, 10)
            return rate

        yield drain


@contextlib.contextmanager
def _frozen(process, address):
    # Frozen in the middle of a write, it would keep SQLite's file locked.
    with contextlib.ExitStack() as stack:
        if address.kind == "sqlite":
            db = sqlite3.connect(address.url.removeprefix("sqlite:///"))
            stack.enter_context(contextlib.closing(db)).execute("BEGIN IMMEDIATE")
        process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        process.send_signal(signal.SIGCONT)


def _peer_environment(lab, kind):
    marks = lab.new_path()
    return marks, {"URL": getattr(lab, kind).url, "NAME": secrets.token_hex(4), "MARKS": str(marks)}


def _drain_peer(lab, name, kind, count):
    marks, env = _peer_environment(lab, kind)
    run_peer(name, f"with_{name}.py", "fill", count, **env)
    worker = _WORKERS.get(name, (f"with_{name}.py", "work"))
    with lab.process(peer(name), *worker, **env):
        return _rate(marks, count)


def _median_delay(sent, marks):
    """The first few are left out, since they wait for the worker to start."""
    return 1000 * median([b - a for a, b in zip(sent, _times(marks), strict=True)][10:])


def _ping(lab, kind):
    """Over HTTP, to a worker in another process."""
    marks, sent = lab.new_path(), []
    with lab.launcher(lab.address(kind)) as launcher:
        http = Http(launcher.serve("--no-worker").url)
        launcher.worker()
        for _ in range(_PINGS):
            time.sleep(0.05)
            sent.append(time.time())
            run = http.post("/v1/runs", {"job": "plain_mark", "params": {"path": str(marks)}})
            time.sleep(0.02)
            http.get(f"/v1/runs/{run['id']}?wait=60")
    return _median_delay(sent, marks)


def _ping_celery(lab):
    marks, env = _peer_environment(lab, "redis")
    with lab.process(peer("celery"), *_CELERY_WORKER, **env):
        sent = run_peer("celery", "with_celery.py", "ping", _PINGS, **env)
    return _median_delay(list(map(float, sent.split())), marks)
