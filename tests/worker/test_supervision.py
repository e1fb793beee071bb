import os
import re
import signal
from pathlib import Path

import pytest

from tests.inprocess import JOBS, ROOT
from tests.processes import cli, eventually, is_alive
from tests.stores import on_sqlite

pytestmark = pytest.mark.slow

SHARED_JOBS = f"{JOBS},{ROOT / 'tests' / 'shared_jobs.py'}"


def test_a_conflict_is_retried_and_each_attempt_shows(launch, engine):
    service = launch.serve()

    run = service.run("flaky", failures=2)
    spent = service.run("flaky", failures=9, explicit=True)

    assert (run["state"], run["attempt"], run["result"], run["error"]) == ("succeeded", 3, 3, None)
    timeline = service.get(f"/v1/runs/{run['id']}/timeline")["items"]
    assert [entry["state"] for entry in timeline] == [
        *("queued", "running", "retrying", "running", "retrying", "running", "succeeded")
    ]
    lines = service.get(f"/v1/runs/{run['id']}/logs")["items"]
    assert [it["attempt"] for it in lines if it["message"].endswith("TimeoutError: slow")] == [1, 2]
    assert lines[-1]["message"] == f"attempt 3 starts on {run['worker']}"
    assert (spent["state"], spent["attempt"], spent["error"]["type"]) == ("failed", 3, "Retry")
    assert service.run("fail")["attempt"] == 1


def test_the_soft_limit_lets_a_job_clean_up_and_ends_its_process_group(launch, engine, gate):
    limit = {"soft_time_limit": 1}
    rule = {"name": "r", "on": "run.failed", "match": {"reason": "soft_*"}, "job": "echo"}
    service = launch.serve(job_options={"misbehave": limit, "nap": limit}, automations=[rule])

    run = service.run("misbehave", folder=gate.folder, how="grandchildren")
    napped = service.run("nap", seconds=600)

    for it in (run, napped):
        assert (it["reason"], it["error"]["type"]) == ("soft_time_limit", "SoftTimeLimit")
    assert service.messages(run["id"])[:2] == ["cleaning up", "finally"]
    assert service.messages(napped["id"])[0] == "awake"
    eventually(lambda: not any(map(is_alive, gate.await_pids(2))))
    firings = service.get("/v1/runs", origin="automation")["items"]
    assert [firing["parent_id"] for firing in firings] == [napped["id"], run["id"]]


@on_sqlite
def test_the_hard_limit_kills_what_the_signal_cannot_stop(launch, engine, gate):
    limits = {"soft_time_limit": 1, "hard_time_limit": 1.5}
    service = launch.serve(job_options={"misbehave": limits})

    runs = [service.run("misbehave", folder=gate.folder, how=how) for how in ("ignore", "c_code")]

    assert [(run["state"], run["reason"]) for run in runs] == [("failed", "hard_time_limit")] * 2
    assert "hard time limit of 1.5 s" in service.messages(runs[0]["id"])[-1]
    assert not any(map(is_alive, gate.await_pids(2)))
    assert service.run("add", a=1)["result"] == 2


def test_a_cancel_from_another_replica_signals_the_job_and_then_kills_it(launch, engine, gate):
    service = launch.serve("--no-worker")
    launch.worker(cancel_grace_seconds=2)

    polite = service.submit("misbehave", folder=gate.folder, how="grandchildren")
    gate.await_pids(2)
    assert cli("cancel", polite, "--url", service.url).returncode == 0
    assert service.finished(polite)["state"] == "canceled"
    deaf = service.submit("misbehave", folder=gate.folder, how="ignore")
    gate.await_pids(3)
    service.http.post(f"/v1/runs/{deaf}/cancel")

    assert service.finished(deaf)["state"] == "canceled"
    assert service.messages(polite)[0] == "finally"
    assert service.messages(deaf) == [
        "Canceled: the attempt did not stop when it was told to, and was killed"
    ]
    eventually(lambda: not any(map(is_alive, gate.pids)))


@on_sqlite
def test_a_cancel_that_reaches_the_child_before_the_job_begins_is_not_missed(launch, gate):
    service = launch.serve(cancel_grace_seconds=600)
    child = service.run("pid")["result"]
    os.kill(child, signal.SIGSTOP)
    run = service.submit("hold", folder=gate.folder)
    eventually(lambda: service.status(run)["state"] == "running")
    service.http.post(f"/v1/runs/{run}/cancel")
    status = Path(f"/proc/{child}/status")
    eventually(lambda: re.search(r"ShdPnd:\s+0*[1-9]", status.read_text()), "the signal")

    os.kill(child, signal.SIGCONT)

    assert service.finished(run)["state"] == "canceled"
    assert gate.pids == []


@on_sqlite
def test_shared_jobs_run_many_at_a_time_each_with_its_own_log(launch, engine):
    service = launch.serve(jobs=SHARED_JOBS)
    stuck = service.submit("meet", others=1000)

    runs = [service.finished(id) for id in [service.submit("meet", others=20) for _ in range(20)]]
    service.http.post(f"/v1/runs/{stuck}/cancel")

    assert len({run["result"] for run in runs}) == 1
    for run in runs:
        assert service.messages(run["id"]) == [f"{run['id']} arrives", f"{run['id']} leaves"]
    assert service.finished(stuck)["state"] == "canceled"
    assert service.run("meet", others=0)["result"] == runs[0]["result"]


@on_sqlite
def test_output_that_belongs_to_no_run_stays_out_of_the_services_log(launch):
    service = launch.serve(jobs=SHARED_JOBS)

    assert service.run("leak_from_a_thread", password="hunter2")["state"] == "succeeded"
    assert "hunter2" not in service.log


@on_sqlite
def test_shared_runs_share_the_fate_of_one_that_is_killed(launch):
    service = launch.serve(jobs=SHARED_JOBS)
    bystander = service.submit("meet", others=1000)
    eventually(lambda: service.messages(bystander))

    assert service.run("block_the_loop")["reason"] == "hard_time_limit"
    assert service.finished(bystander)["reason"] == "worker_lost"
    assert service.run("meet", others=0)["state"] == "succeeded"


def test_a_shared_run_keeps_its_outcome_through_odd_text_and_a_crash_just_after_it(launch):
    service = launch.serve(jobs=SHARED_JOBS)
    failed = service.run("fail_with_html")
    assert failed["error"]["message"] == "<b>raised</b>"
    assert service.messages(failed["id"])[0] == "<b>logged</b>"
    waiting = service.submit("wait_to_go")
    eventually(lambda: service.messages(waiting))

    assert service.run("let_go_and_crash")["reason"] == "worker_lost"
    assert service.finished(waiting)["state"] == "succeeded"
