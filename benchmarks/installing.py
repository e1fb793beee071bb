"""What `jobledger.integrations.celery.install` costs a Celery worker that sends events."""

import os
import subprocess
import sys
from functools import partial

import psutil

from benchmarks.lab import HERE, wait_for
from benchmarks.results import Row, interleaved
from tests.servers.redis import Redis


def install(lab, rounds):
    for task, work, target in (
        ("nothing", "Celery tasks that do nothing", 0.9),
        ("one_line", "Celery tasks that log one line", None),
    ):
        both = interleaved(rounds, *(partial(_drain, lab, task, it) for it in ("1", "")))
        (rates, times), (plain_rates, plain_times) = (zip(*it, strict=True) for it in both)
        yield Row(f"{work}, with install", "tasks/s", rates, "without", plain_rates, target)
        yield Row("the worker's CPU time for each", "µs", times, "without", plain_times)


def _drain(lab, task, installed):
    """The rate at which two processes empty a full queue, and the CPU time for each task."""
    count, marks = lab.size(10_000), lab.new_path()
    marks.touch()
    with Redis() as broker:
        env = {"URL": broker.url, "INSTALL": installed, "TASK": task, "MARKS": str(marks)}
        fill = [sys.executable, HERE / "peers" / "with_install.py", str(count)]
        subprocess.run(fill, env=os.environ | env, check=True)
        command = sys.executable, "-m", "celery", "-A", "with_install", "worker", "-c", 2
        # With Celery's default of 4, the worker mostly waits for Redis, which would hide the cost.
        command += "--without-mingle", "--without-gossip", "--prefetch-multiplier", 64
        with lab.process(*command, **env) as worker:
            wait_for(marks.read_text, pause=0.005)
            before = _cpu_seconds(worker.pid)
            wait_for(lambda: marks.read_text().count("\n") == 2)
            used = _cpu_seconds(worker.pid) - before
    first, last = map(float, marks.read_text().split())
    return count / (last - first), 1e6 * used / count


def _cpu_seconds(pid):
    worker = psutil.Process(pid)
    return sum(sum(it.cpu_times()[:2]) for it in (worker, *worker.children()))
