"""What `jobledger.integrations.celery.install` costs a Celery worker that sends events."""

import os
import signal
import subprocess
import sys
from functools import partial

import psutil

from benchmarks.lab import HERE, wait_for
from benchmarks.results import Row, interleaved
from tests.servers.redis import Redis


def install(lab, rounds):
    """In many short turns, since the cost is smaller than the machine's drift."""
    workers = [_worker(lab, installed) for installed in ("1", "")]
    for task, work, target, turns in (
        ("nothing", "Celery tasks that do nothing", 0.9, 5 * rounds),
        ("one_line", "Celery tasks that log one line", None, rounds),
    ):
        both = interleaved(turns, *(partial(drain, task) for drain in workers))
        (rates, times), (plain_rates, plain_times) = (zip(*it, strict=True) for it in both)
        yield Row(f"{work}, with install", "tasks/s", rates, "without", plain_rates, target)
        yield Row("the worker's CPU time for each", "µs", times, "without", plain_times)


def _worker(lab, installed):
    """Starts two processes, and gives a function that has them empty a full queue."""
    count, marks = lab.size(800), lab.new_path()
    env = {"URL": lab.stack.enter_context(Redis()).url, "INSTALL": installed, "MARKS": str(marks)}
    command = sys.executable, "-m", "celery", "-A", "with_install", "worker", "-c", 2
    # With Celery's default of 4, the worker mostly waits for Redis, which would hide the cost.
    command += "--without-mingle", "--without-gossip", "--prefetch-multiplier", 64
    worker = lab.stack.enter_context(lab.process(*command, **env))

    def drain(task):
        """The rate, and the CPU time for each task."""
        marks.write_text("")
        worker.send_signal(signal.SIGSTOP)
        fill = [sys.executable, HERE / "peers" / "with_install.py", str(count)]
        subprocess.run(fill, env=os.environ | env | {"TASK": task}, check=True)
        before = _cpu_seconds(worker.pid)
        worker.send_signal(signal.SIGCONT)
        wait_for(lambda: marks.read_text().count("\n") == 2)
        first, last = map(float, marks.read_text().split())
        return count / (last - first), 1e6 * (_cpu_seconds(worker.pid) - before) / count

    drain("nothing")
    return drain


def _cpu_seconds(pid):
    worker = psutil.Process(pid)
    return sum(sum(it.cpu_times()[:2]) for it in (worker, *worker.children()))
