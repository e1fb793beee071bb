"""The code of docs/tutorial.md, taken through its steps on real processes."""

import contextlib
import signal
import sqlite3
import subprocess
import sys

import pytest

from tests.docs.pages import code_of
from tests.processes import eventually
from tests.stores import on_sqlite

COUNT_UPDATES = """
PRAGMA journal_mode = WAL;
CREATE TABLE updates (id INTEGER);
CREATE TRIGGER counted AFTER UPDATE ON customers BEGIN INSERT INTO updates VALUES (new.id); END;
"""


def test_the_readme_shows_the_job_of_the_tutorial():
    assert code_of("docs/tutorial.md")[1] in code_of("README.md")


@pytest.fixture
def shop(tmp_path):
    seed, jobs, _ = code_of("docs/tutorial.md")
    (tmp_path / "mine.py").write_text(jobs)
    subprocess.run([sys.executable, "-c", seed], cwd=tmp_path, check=True)
    with contextlib.closing(sqlite3.connect(tmp_path / "shop.db", timeout=60)) as db:
        db.executescript(COUNT_UPDATES)
        yield db


@pytest.mark.slow
@on_sqlite
def test_three_deploys_a_pause_and_a_kill_repeat_only_the_batch_under_way_at_the_kill(launch, shop):
    launch.settings |= {"jobs": "mine.py", "lease_seconds": 12}
    service = launch.serve("--no-worker")
    request = {"job": "fix_emails", "params": {"rest": 0.03}, "once": "fix-emails"}
    run_id = service.http.post("/v1/runs", json=request).json()["id"]

    def reached():
        return shop.execute("SELECT coalesce(max(id), 0) FROM updates").fetchall()[0][0]

    def status(state):
        return eventually(lambda: (it := service.status(run_id))["state"] == state and it, state)

    @contextlib.contextmanager
    def in_a_later_batch():
        """Holds the job in the middle of a batch, by locking its database."""
        before = reached()
        eventually(lambda: reached() > before + 5000, "more batches")
        with shop:
            shop.execute("BEGIN IMMEDIATE")
            after = reached()
            line = f"fixing customers {after + 1} to {after + 1000}"
            eventually(lambda: line in service.messages(run_id), line)
            yield after

    for _ in range(3):
        worker = launch.worker()
        with in_a_later_batch() as after:
            worker.popen.terminate()
            worker.await_log("waiting up to")
        assert worker.popen.wait(60) == 0
        assert status("queued")["checkpoint"] == reached() == after + 1000

    worker = launch.worker()
    with in_a_later_batch() as after:
        assert service.http.post(f"/v1/runs/{run_id}/pause").is_success
    assert status("queued")["checkpoint"] == reached() == after + 1000
    assert service.http.post(f"/v1/runs/{run_id}/resume").is_success

    with in_a_later_batch() as after:
        # The worst moment: the batch gets committed, and its checkpoint never gets stored.
        worker.popen.send_signal(signal.SIGSTOP)
    eventually(lambda: reached() == after + 1000, "the batch's commit")
    worker.kill()
    launch.worker()

    run = service.finished(run_id)
    assert (run["state"], run["attempt"], run["checkpoint"]) == ("succeeded", 6, 200_000)
    tidy = "SELECT count(*) FROM customers WHERE email = 'customer' || id || '@example.com'"
    assert shop.execute(tidy).fetchall() == [(200_000,)]
    repeated = shop.execute("SELECT id, count(*) FROM updates GROUP BY id HAVING count(*) > 1")
    assert repeated.fetchall() == [(after + n + 1, 2) for n in range(1000)]
    assert service.http.post("/v1/runs", json=request).json()["code"] == "already_ran"
