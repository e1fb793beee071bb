"""One real Celery app with `install(app)`, one worker and two replicas, for each broker."""

import contextlib
import gc
import json
import os
import secrets
import signal
import subprocess
import uuid
from datetime import UTC, datetime
from decimal import Decimal
from types import SimpleNamespace

import pytest
from celery import chord, group

from jobledger import Client
from jobledger.model.reported.celery_calls import HIDDEN
from tests.inprocess import ROOT
from tests.ledger.reported import celery_rig
from tests.ledger.reported.installed_app import make_app
from tests.processes import PATIENCE, Launcher, cli, eventually
from tests.stores import Address

pytestmark = [pytest.mark.slow, pytest.mark.servers]


@pytest.fixture(scope="module", params=["redis", "rabbitmq"])
def bank(request, redis_url, tmp_path_factory):
    url, folder = request.getfixturevalue(f"{request.param}_url"), tmp_path_factory.mktemp("bank")
    queue = f"bank-{secrets.token_hex(4)}"
    with contextlib.ExitStack() as stack:
        launcher = Launcher(Address("sqlite", f"sqlite:///{folder}/db"), folder)
        stack.callback(launcher.close)
        launcher.settings = {"celery_events": url, "celery_send": "bank.*"}
        replicas = [launcher.serve("--no-worker") for _ in range(2)]
        command = [celery_rig.PYTHON, "-m", "celery", "-A", "tests.ledger.reported.installed_app"]
        command += ["worker", "-c", "2", "-l", "INFO", "-n", queue, "--without-mingle"]
        env = os.environ | {"BROKER_URL": url, "RESULTS_URL": redis_url, "QUEUE": queue}
        log = folder / "celery.log"
        output = stack.enter_context(log.open("wb"))
        worker = subprocess.Popen(
            command, cwd=ROOT, env=env, stdout=output, stderr=output, start_new_session=True
        )
        stack.callback(lambda: print(log.read_text()))
        stack.callback(worker.wait, PATIENCE)
        stack.callback(os.killpg, worker.pid, signal.SIGKILL)
        for replica in replicas:
            replica.await_log("receiving Celery events\n")
        eventually(lambda: " ready." in log.read_text(), "the worker")
        app = stack.enter_context(contextlib.closing(make_app(url, queue, redis_url)))
        # A result unsubscribes as it is collected, which needs Redis.
        stack.callback(gc.collect)
        yield SimpleNamespace(
            kind=request.param,
            app=app,
            queue=queue,
            replica=replicas[0],
            client=stack.enter_context(Client(replicas[0].url)),
            task=lambda name: app.tasks[f"bank.{name}"],
        )


def reaches(replica, run_id, state, **fields):
    """Also waits for the arguments and the start, which the other replica may store later."""

    def described():
        run = celery_rig.reaches(replica, run_id, state, **fields)
        return run["params"] and (state != "succeeded" or run["started_at"]) and run

    return eventually(described, "the task's arguments and start")


def refusal_of_rerun(bank, run_id):
    assert "rerun" not in bank.replica.status(run_id)["actions"]
    answer = bank.replica.http.post(f"/v1/runs/{run_id}/rerun")
    assert (answer.status_code, answer.json()["code"]) == (409, "inexact_arguments")
    return answer.json()["detail"]


def test_a_log_is_live_capped_and_kept_once(bank, tmp_path):
    id = bank.task("talk").delay(str(tmp_path / "gate"), 1500).id
    reaches(bank.replica, id, "running")
    [line] = eventually(lambda: list(bank.client.logs(id)))
    assert (line.level, line.message, line.attempt) == ("INFO", "waiting for the gate", 1)

    (tmp_path / "gate").touch()
    eventually(lambda: "done" in [it.message for it in bank.client.logs(id, after=1490)])
    lines = list(bank.client.logs(id))

    assert [it.message for it in lines] == [*(f"line {n}" for n in range(1001, 1500)), "done"]
    assert (lines[0].logger, lines[-1].seq) == ("bank.books", 1502)


def test_each_line_has_its_attempt(bank):
    id = bank.task("flaky").delay().id
    reaches(bank.replica, id, "succeeded", attempt=2)

    eventually(lambda: len(list(bank.client.logs(id))) == 2)
    assert {(it.attempt, it.message) for it in bank.client.logs(id)} == {(1, "try 0"), (2, "try 1")}


def test_a_rerun_gets_the_exact_arguments_in_their_types(bank):
    values = "é'\n" * 2000, 2**70, datetime.now(UTC), Decimal("1.10"), uuid.uuid4()
    id = bank.task("echo").delay(*values, deep={"a": {"b": {"c": {"d": [None]}}}}).id
    old = reaches(bank.replica, id, "succeeded", queue=bank.queue)
    assert old["params"]["args"][:2] == list(values[:2])
    assert old["params"]["kwargs"] == {"deep": {"a": {"b": {"c": {"d": [None]}}}}}
    assert "rerun" in old["actions"]

    new = reaches(bank.replica, bank.client.rerun(id).id, "succeeded", parent_id=id)

    assert new["result"] == old["result"] == "'str,int,datetime,Decimal,UUID,dict'"
    assert (new["params"], new["queue"]) == (old["params"], bank.queue)
    assert bank.client.get(id).rerun_id == new["id"]


@pytest.mark.parametrize("sent_event", [False, True])
def test_hidden_arguments_are_nowhere_in_the_record_and_are_never_replayed(bank, sent_event):
    bank.app.conf.task_send_sent_event = sent_event
    pay, echo = bank.task("pay"), bank.task("echo")
    sent = [
        pay.delay(7, "s3cret-1", password="s3cret-2", note="gift"),
        pay.delay(order=7, card="s3cret-1"),
        echo.apply_async(["s3cret-3"], argsrepr="(<private>,)"),
    ]
    runs = [reaches(bank.replica, it.id, "succeeded") for it in sent]
    bank.app.conf.task_send_sent_event = False

    assert [it["params"] for it in runs] == [
        {"args": [7, HIDDEN], "kwargs": {"password": HIDDEN, "note": "gift"}},
        {"args": [], "kwargs": {"order": 7, "card": HIDDEN}},
        {"args": "(<private>,)", "kwargs": "{}"},
    ]
    assert runs[0]["result"] == "8"
    for it in sent:
        eventually(lambda id=it.id: len(list(bank.client.events(run_id=id))) == 3 + sent_event)
        assert "s3cret" not in json.dumps(bank.replica.get("/v1/events", run_id=it.id))
        assert "kept out" in refusal_of_rerun(bank, it.id)


def test_a_retry_keeps_the_senders_own_repr(bank):
    id = bank.task("flaky").apply_async(["s3cret"], argsrepr="(<private>,)").id

    reaches(bank.replica, id, "succeeded", attempt=2)
    eventually(lambda: len(list(bank.client.events(run_id=id))) == 6)

    assert bank.replica.status(id)["params"] == {"args": "(<private>,)", "kwargs": "{}"}
    assert "s3cret" not in json.dumps(bank.replica.get("/v1/events", run_id=id))
    assert "kept out" in refusal_of_rerun(bank, id)


def test_arguments_that_are_not_known_exactly_are_never_replayed(bank):
    echo = bank.task("echo")
    sent = {
        "not sent as JSON": echo.apply_async([{1: 2}], serializer="yaml"),
        "128 KiB": echo.delay("x" * 200_000),
        "shadow": echo.apply_async([1], shadow="bank.add"),
    }
    for cause, it in sent.items():
        reaches(bank.replica, it.id, "succeeded")
        assert cause in refusal_of_rerun(bank, it.id)


def test_a_bulk_rerun_sends_each_task_once(bank, tmp_path):
    books = tmp_path / "missing" / "books"
    for entry in range(5):
        reaches(bank.replica, bank.task("book").delay(str(books), entry).id, "failed")
    books.parent.mkdir()

    bulk = bank.client.bulk("rerun", job="bank.book", state="failed")

    assert bank.client.wait(bulk.id, PATIENCE).state == "succeeded"
    eventually(lambda: len(list(bank.client.runs(q=str(books), state="succeeded"))) == 5)
    assert sorted(books.read_text().split()) == list("01234")


def test_a_sent_task_has_its_delay_expiry_and_priority(bank, tmp_path):
    send, books = bank.client.send_task, str(tmp_path / "books")
    delayed = send("bank.book", [books], {"entry": 1}, queue=bank.queue, countdown=0.5, priority=6)
    expired = send("bank.book", [books, 2], queue=bank.queue, expires=0)
    assert (delayed.state, delayed.job) == ("queued", "bank.book")

    reaches(bank.replica, delayed.id, "succeeded", result="6", params=delayed.params)
    assert bank.client.get(delayed.id).started_at >= delayed.run_at
    assert reaches(bank.replica, expired.id, "canceled")["error"]["type"] == "Expired"
    assert (tmp_path / "books").read_text() == "1\n"

    astray = send("bank.add", [1, 2], queue=f"{bank.queue}-typo")
    if bank.kind == "rabbitmq":
        error = reaches(bank.replica, astray.id, "failed", reason="unsent")["error"]
        assert f'no queue "{bank.queue}-typo"' in error["message"]
    else:
        assert bank.client.cancel(astray.id).state == "canceled"


def test_chains_groups_and_chords_are_families(bank):
    add, total = bank.task("add"), bank.task("total")

    def steps(run_id, count):
        def whole():
            items = bank.client.family(run_id).items
            return items if [it.state for it in items] == ["succeeded"] * count else None

        reaches(bank.replica, run_id, "succeeded")
        return [(it.step, it.job, bool(it.group_id)) for it in eventually(whole, "the family")]

    last = (add.s(1, 2) | add.s(3) | add.s(4)).delay()
    for it in (last, last.parent.parent):
        assert steps(it.id, 3) == [(n, "bank.add", False) for n in (1, 2, 3)]

    members = group(add.s(n, n) for n in range(3)).delay()
    assert steps(members[1].id, 3) == [(1, "bank.add", True)] * 3

    last = chord([add.s(n, n) for n in range(3)], total.s() | add.s(1)).delay()
    expected = [*[(1, "bank.add", True)] * 3, (2, "bank.total", False), (3, "bank.add", False)]
    assert steps(last.id, 5) == expected
    assert all(steps(it.id, 5) == expected for it in bank.client.family(last.id).items)

    alone = reaches(bank.replica, add.delay(1, 1).id, "succeeded")
    assert bank.client.family(alone["id"]).items == []


@pytest.mark.parametrize("bank", ["redis"], indirect=True)
def test_the_commands_send_a_task_with_its_log_and_show_a_family(bank):
    env = {"JOBLEDGER_URL": bank.replica.url}
    sent = cli("send", "bank.flaky", "--queue", bank.queue, "--expires", "600", "-f", env=env)
    assert (sent.returncode, "try 1" in sent.stdout) == (0, True)

    last = (bank.task("add").s(1, 2) | bank.task("add").s(3)).delay()
    reaches(bank.replica, last.id, "succeeded")
    rows = [it.split()[:3] for it in cli("family", last.id, env=env).stdout.splitlines()[1:]]
    assert rows == [[last.parent.id, "1", "bank.add"], [last.id, "2", "bank.add"]]
