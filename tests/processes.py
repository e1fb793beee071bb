"""A pytest plugin: real `jobledger serve` and `jobledger worker` processes on the test's store."""

import contextlib
import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path

import httpx
import psutil
import pytest

from tests.inprocess import JOBS

PATIENCE = 60
COMMAND = [sys.executable, "-m", "jobledger"]


def eventually(condition, what="a condition"):
    """Waits until `condition()` is true, and returns its value."""
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, f"waited {PATIENCE} s for {what}"
        time.sleep(0.03)
    return value


def is_alive(pid):
    with contextlib.suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False


def as_environment(settings):
    return {
        f"JOBLEDGER_{name.upper()}": json.dumps(it) if isinstance(it, list | dict) else str(it)
        for name, it in settings.items()
    }


def cli(*arguments, env=None, cwd=None, timeout=PATIENCE * 2):
    """Runs a command to its end."""
    return subprocess.run(
        [*COMMAND, *map(str, arguments)],
        env=os.environ | (env or {}),
        cwd=cwd,
        capture_output=True,
        text=True,
        timeout=timeout,
        check=False,
    )


class Process:
    def __init__(self, arguments, env, folder, log):
        self._log = log
        with log.open("wb") as output:
            self.popen = subprocess.Popen(
                [*COMMAND, *map(str, arguments)], env=env, cwd=folder, stdout=output, stderr=output
            )
        self.pid = self.popen.pid

    @property
    def log(self):
        return self._log.read_text()

    def await_log(self, pattern):
        def found():
            ended = self.popen.poll() is not None
            match = re.search(pattern, self.log)
            assert match or not ended, f"the process ended:\n{self.log}"
            return match

        return eventually(found, f"{pattern!r} in the log")

    def stop(self):
        self.popen.terminate()
        return self.popen.wait(PATIENCE)

    def kill(self):
        self.popen.kill()
        self.popen.wait()


class Replica(Process):
    """A `serve` process, with a client."""

    def connect(self):
        self.url = self.await_log(r"listening on (http://[\d.:]+)")[1]
        # It speaks plain HTTP, and loading the trusted certificates is slow.
        self.http = httpx.Client(base_url=self.url, timeout=PATIENCE + 10, verify=False)

    def get(self, path, **query):
        answer = self.http.get(path, params=query)
        assert answer.status_code == 200, answer.text
        return answer.json()

    def submit(self, job, **params):
        answer = self.http.post("/v1/runs", json={"job": job, "params": params})
        assert answer.status_code == 202, answer.text
        return answer.json()["id"]

    def status(self, run_id):
        return self.get(f"/v1/runs/{run_id}")

    def finished(self, run_id):
        run = self.get(f"/v1/runs/{run_id}", wait=PATIENCE)
        assert run["finished_at"], f"{run}\n{self.log}"
        return run

    def run(self, job, **params):
        return self.finished(self.submit(job, **params))

    def messages(self, run_id):
        return [line["message"] for line in self.get(f"/v1/runs/{run_id}/logs")["items"]]


class Launcher:
    """Settings are given by name, and reach the process as environment variables."""

    def __init__(self, address, folder):
        self.address = address
        self.folder = folder
        # For every process of the test.
        self.settings = {"jobs": JOBS, "concurrency": 1}
        self.processes = []

    def serve(self, *arguments, **settings):
        replica = self._start(Replica, ("serve", "--port", 0, *arguments), settings)
        replica.connect()
        return replica

    def worker(self, *arguments, **settings):
        worker = self._start(Process, ("worker", *arguments), settings)
        worker.name = worker.await_log(r"worker (\S+) takes")[1]
        return worker

    def close(self):
        for process in self.processes:
            process.kill()

    def _start(self, kind, arguments, settings):
        env = os.environ | self.address.env | as_environment(self.settings | settings)
        log = self.folder / f"process-{len(self.processes)}.log"
        self.processes.append(kind(arguments, env, self.folder, log))
        return self.processes[-1]


@pytest.fixture
def launch(address, tmp_path):
    with contextlib.closing(Launcher(address, tmp_path)) as launcher:
        yield launcher
    for process in launcher.processes:
        print(process.log)


class Gate:
    """The folder through which a job of tests/sample_jobs.py shows that it runs, and is let go."""

    def __init__(self, folder):
        folder.mkdir()
        self.folder = str(folder)
        self._marks = folder / "marks"

    @property
    def pids(self):
        return list(map(int, self._marks.read_text().split())) if self._marks.exists() else []

    def await_pids(self, count=1):
        eventually(lambda: len(self.pids) >= count, f"{count} processes to reach the gate")
        return self.pids

    def open(self):
        Path(self.folder, "go").touch()


@pytest.fixture
def gate(tmp_path):
    return Gate(tmp_path / "gate")
