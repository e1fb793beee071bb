"""Real Celery workers of the example app, and a client for them."""

import contextlib
import os
import secrets
import signal
import subprocess
import sys

from celery import Celery

from tests.inprocess import ROOT
from tests.processes import PATIENCE, eventually

# The workers' Python, which may have another version of Celery than jobledger's.
PYTHON = os.environ.get("JOBLEDGER_TEST_CELERY_PYTHON", sys.executable)


class Shop:
    """Its own task queue keeps it apart from other users of the broker."""

    def __init__(self, url, folder):
        self.url = url
        self.queue = f"shop-{secrets.token_hex(4)}"
        self.hostname = f"{self.queue}@test"
        self.app = Celery(broker=url, set_as_current=False)
        self.app.conf.update(task_default_queue=self.queue, task_send_sent_event=True)
        self._folder = folder
        self._workers = []

    def worker(self, *arguments, **env):
        log = self._folder / f"celery-{len(self._workers)}.log"
        command = [PYTHON, "-m", "celery", "-A", "examples.celery_app", "worker"]
        command += ["-Q", self.queue, "-n", self.hostname, "-c", "1", "-l", "INFO"]
        with log.open("wb") as output:
            process = subprocess.Popen(
                [*command, "--without-mingle", "--without-gossip", *arguments],
                cwd=ROOT,
                env=os.environ | {"BROKER_URL": self.url, **env},
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        process.log = log
        self._workers.append(process)
        self.await_log(process, " ready." if "-E" in arguments else "enabled by remote")
        return process

    def await_log(self, worker, text):
        def found():
            assert worker.poll() is None, "the worker ended"
            return text in worker.log.read_text()

        eventually(found, f"{text!r} in the worker's log")

    def send(self, name, *args, **options):
        return self.app.send_task(f"shop.{name}", args, **options).id

    def signature(self, name, *args):
        return self.app.signature(f"shop.{name}", args, queue=self.queue)

    def kill(self, worker):
        if worker.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(worker.pid, signal.SIGKILL)
        worker.wait(PATIENCE)

    def close(self):
        for worker in self._workers:
            self.kill(worker)
            print(worker.log.read_text())
        self.app.close()


def reaches(replica, run_id, state, **fields):
    """The run, once it is in `state` and has these fields."""
    wanted = {"state": state, **fields}

    def look():
        run = replica.http.get(f"/v1/runs/{run_id}").json()
        return run if all(run.get(name) == it for name, it in wanted.items()) else None

    try:
        return eventually(look, f"{run_id} to have {wanted}")
    except AssertionError as error:
        error.add_note(replica.http.get(f"/v1/runs/{run_id}").text)
        raise
