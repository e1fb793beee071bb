"""Celery tasks that requests, reruns, schedules and rules send, as a real Redis receives them."""

import asyncio
import base64
import json
import secrets
from types import SimpleNamespace

import pytest
import redis

from jobledger.ledger.flow.schedule import Scheduler
from jobledger.ledger.reported.celery_outbox import CONFIRM_SECONDS, Outbox
from jobledger.ledger.upkeep.prune import prune
from jobledger.model.changes import Change, RecordWrite
from jobledger.model.errors import ConfigError
from jobledger.model.indexes import Span
from jobledger.model.reported import celery_sends
from jobledger.ports.engine import BrokerUnavailable
from tests.inprocess import api_of, finish, start, submit
from tests.servers.ports import HOST, ReservedPort
from tests.stores import on_sqlite

pytestmark = pytest.mark.servers


class Queue:
    def __init__(self, connection):
        self.name = f"shop-{secrets.token_hex(4)}"
        self._connection = connection

    def messages(self):
        """The id, task, args and kwargs of each, oldest first."""
        found = []
        for it in map(json.loads, reversed(self._connection.lrange(self.name, 0, -1))):
            args, kwargs, _ = json.loads(base64.b64decode(it["body"]))
            found.append((it["headers"]["id"], it["headers"]["task"], args, kwargs))
        return found


@pytest.fixture
def queue(redis_url):
    with redis.Redis.from_url(redis_url) as connection:
        yield (it := Queue(connection))
        connection.delete(it.name)


@pytest.fixture
def new_replica(new_ledger, redis_url):
    return lambda **it: new_ledger(**{"celery_events": redis_url, "celery_send": ["shop.*"]} | it)


@pytest.fixture
async def ledger(new_replica):
    return await new_replica()


async def publish(*ledgers):
    await asyncio.gather(*(Outbox(it, it.celery).run_pass() for it in ledgers))


async def send(api, queue, key=None, **fields):
    body = {"task": "shop.add", "args": [1, 2], "queue": queue.name} | fields
    answer = await api.post("/v1/celery/tasks", json=body, headers=key and {"Idempotency-Key": key})
    assert answer.status_code == 202, answer.text
    return answer.json()


async def report(api, id, *kinds, **fields):
    events = [{"type": f"task-{it}", "uuid": id, "hostname": "w@h", **fields} for it in kinds]
    assert not (await api.post("/v1/events/celery", json={"events": events})).json()["rejected"]
    return (await api.get(f"/v1/runs/{id}")).json()


async def test_a_task_shows_at_once_and_two_replicas_publish_it_once(new_replica, queue, clock):
    token = {"name": "ann", "secret": "a" * 16, "scopes": ["admin"]}
    ledger, other = await new_replica(tokens=[token]), await new_replica()
    api = api_of(ledger, headers={"Authorization": f"Bearer {token['secret']}"})

    run = await send(api, queue, "k", countdown=60, labels={"team": "a"})
    clock.advance(1)
    assert (await send(api, queue, "k", countdown=60, labels={"team": "a"})) == run
    await publish(ledger, other)
    await publish(other)

    assert (run["state"], run["created_by"], run["queue"]) == ("queued", "ann", queue.name)
    assert run["run_at"] == "2030-01-01T00:01:00Z"
    assert queue.messages() == [(run["id"], "shop.add", [1, 2], {})]
    # A worker without the optional line reports only reprs.
    done = await report(api, run["id"], "received", "succeeded", args="(1, ...", kwargs="{}")
    assert (done["params"], done["labels"]) == ({"args": [1, 2], "kwargs": {}}, {"team": "a"})
    assert (done["created_by"], "rerun" in done["actions"]) == ("ann", True)


@on_sqlite
async def test_a_task_waits_for_a_broker_that_is_down_unless_it_is_canceled(
    ledger, new_replica, api, queue
):
    kept, dropped = await send(api, queue), await send(api, queue)
    port = ReservedPort()
    with pytest.raises(BrokerUnavailable):
        await publish(await new_replica(celery_events=f"redis://{HOST}:{port.number}/0"))
    port.release()

    await api.post(f"/v1/runs/{dropped['id']}/cancel")
    await publish(ledger)

    assert [it[0] for it in queue.messages()] == [kept["id"]]
    assert not await ledger.store.scan_records("send", Span(1))


@on_sqlite
async def test_a_send_that_a_crash_cut_short_is_reported_and_never_repeated(
    ledger, api, queue, clock
):
    lost, arrived = await send(api, queue), await send(api, queue)
    for record in await ledger.store.scan_records("send", Span(2)):
        write = RecordWrite(record, celery_sends.begun(record, clock.now))
        assert await ledger.commit(Change(records=(write,)))
    await report(api, arrived["id"], "received")
    await publish(ledger)
    assert (await ledger.get(lost["id"])).state == "queued"

    clock.advance(CONFIRM_SECONDS)
    await publish(ledger)

    run = await ledger.get(lost["id"])
    assert (run.state, run.reason, queue.messages()) == ("failed", "unsent", [])
    assert (await ledger.get(arrived["id"])).state == "queued"
    assert (await report(api, lost["id"], "succeeded"))["state"] == "succeeded"


@on_sqlite
async def test_a_key_that_is_no_queue_fails_only_its_own_task(ledger, api, queue, redis_url):
    with redis.Redis.from_url(redis_url) as connection:
        connection.set(taken := f"{queue.name}-text", "a", ex=600)
    names = taken, "unacked_mutex", "celery-task-meta-1", f"{{{ledger.settings.store_prefix}}}:new"
    astray = [await send(api, SimpleNamespace(name=it)) for it in names]
    good = await send(api, queue)

    await publish(ledger)

    assert [it[0] for it in queue.messages()] == [good["id"]]
    assert [(await ledger.get(it["id"])).reason for it in astray] == ["unsent"] * 4
    metrics = (await api.get("/metrics")).text
    assert 'celery_sends_total{job_name="shop.add",outcome="sent"} 1.0' in metrics
    assert 'celery_sends_total{job_name="shop.add",outcome="unsent"} 4.0' in metrics


async def test_prune_takes_an_unsent_message_only_with_its_run(ledger, api, queue, clock):
    await send(api, queue)
    clock.advance(3 * 86_400)
    kept = await send(api, queue)

    assert (await prune(ledger, event_days=2)).deleted.runs == 1

    [record] = await ledger.store.scan_records("send", Span(2))
    assert celery_sends.read_unsent(record).run_id == kept["id"]


@on_sqlite
async def test_a_bad_request_is_refused_and_stores_nothing(api):
    for fields, status, said in (
        ({"task": "bank.pay"}, 422, "celery_send"),
        ({"task": "shop.\0"}, 422, "printable"),
        ({"args": ["x" * 140_000]}, 413, "limit"),
        ({"args": {}}, 422, "args"),
        ({"queue": ""}, 422, "queue"),
        ({"priority": 256}, 422, "priority"),
        ({"expires": -1}, 422, "expires"),
        ({"countdown": 5, "eta": "2031-01-01T00:00:00Z"}, 422, "only one"),
        ({"countdown": 5, "expires": 4}, 422, "expire before"),
    ):
        answer = await api.post("/v1/celery/tasks", json={"task": "shop.add"} | fields)
        assert answer.status_code == status, answer.text
        assert said in answer.json()["detail"]
    assert (await api.get("/v1/runs")).json()["items"] == []


@on_sqlite
async def test_sending_needs_the_right_to_run_that_task_and_a_family_hides_others(new_replica):
    token = {"name": "ann", "secret": "a" * 16, "scopes": ["read", "run"], "jobs": ["shop.add"]}
    api = api_of(await new_replica(tokens=[token]), headers={"Authorization": "Bearer " + "a" * 16})
    everyone = api_of(await new_replica())
    await report(everyone, "first", "received", name="shop.pay")
    await report(everyone, "next", "received", name="shop.add", root_id="first", parent_id="first")

    assert (await api.get("/v1/celery/tasks")).json()["items"] == ["shop.add"]
    assert (await api.post("/v1/celery/tasks", json={"task": "shop.add"})).status_code == 202
    assert (await api.post("/v1/celery/tasks", json={"task": "shop.pay"})).status_code == 403
    assert len((await everyone.get("/v1/runs/first/family")).json()["items"]) == 2
    assert (await api.get("/v1/runs/next/family")).json()["items"] == []
    assert (await api.get("/v1/runs/first/family")).status_code == 404


async def test_a_rerun_sends_the_task_once_more_and_without_its_family(ledger, api, queue):
    exact = {"arguments": '[[1],{"b":2}]', "group": "g"}
    fields = {"name": "shop.add", "queue": queue.name, "args": "(1,)", "jobledger": exact}
    await report(api, "old", "received", "failed", root_id="first", **fields)

    answers = [
        await api.post("/v1/runs/old/rerun", headers={"Idempotency-Key": "k"}) for _ in range(2)
    ]
    await publish(ledger)

    new, again = (it.json() for it in answers)
    assert (new, new["parent_id"], new["labels"]) == (again, "old", {})
    assert queue.messages() == [(new["id"], "shop.add", [1], {"b": 2})]
    assert (await report(api, "old", "started"))["rerun_id"] == new["id"]


@on_sqlite
async def test_a_refused_rerun_says_what_to_add(api):
    shown = {"args": "(1, 2)", "kwargs": "{}"}
    exact = shown | {"jobledger": {"arguments": "[[1,2],{}]"}}
    for id, fields, said in (
        ("plain", shown | {"name": "shop.add"}, "jobledger.integrations.celery.install(app)"),
        ("other", exact | {"name": "bank.pay", "queue": "q"}, "celery_send"),
        ("nowhere", exact | {"name": "shop.add"}, "task_send_sent_event"),
    ):
        assert "rerun" not in (await report(api, id, "received", "failed", **fields))["actions"]
        assert said in (await api.post(f"/v1/runs/{id}/rerun")).json()["detail"]


async def test_two_replicas_send_one_task_for_each_tick(new_replica, queue, clock, tmp_path):
    entry = {"task": "shop.add", "args": [1], "kwargs": {"b": 2}, "options": {"queue": queue.name}}
    path = tmp_path / "schedules.yaml"
    path.write_text(json.dumps({"sum": entry | {"schedule": {"interval": {"minutes": 1}}}}))
    replicas = [await new_replica(schedules=path) for _ in range(2)]
    schedulers = [Scheduler(it) for it in replicas]

    for _ in range(3):
        await asyncio.gather(*(it.run_pass() for it in schedulers))
        await publish(*replicas)
        clock.advance(60)

    assert [it[1:] for it in queue.messages()] == [("shop.add", [1], {"b": 2})] * 2
    [listed] = (await api_of(replicas[0]).get("/v1/schedules")).json()["items"]
    assert (listed["job"], listed["last_run_id"]) == ("shop.add", queue.messages()[-1][0])
    assert (await replicas[0].get(listed["last_run_id"])).created_by == "schedule:sum"


async def test_a_rule_sends_one_task_whose_failure_fires_no_rule(new_replica, queue):
    rule = {"name": "tell", "on": "run.failed", "task": "shop.alert"}
    rule |= {"params": {"run": "{run.id}"}, "options": {"queue": queue.name}}
    ledger = await new_replica(automations=[rule])
    api = api_of(ledger)
    failed = await submit(api)
    await finish(ledger, (await start(ledger))[0], "failed")
    await publish(ledger)
    [(id, *call)] = queue.messages()

    run = await report(api, id, "failed")
    await publish(ledger)

    assert call == ["shop.alert", [], {"run": failed["id"]}]
    assert (run["parent_id"], run["created_by"]) == (failed["id"], "automation:tell")
    assert len(queue.messages()) == 1
    [listed] = (await api.get("/v1/automations")).json()["items"]
    assert (listed["job"], listed["last_run_id"]) == ("shop.alert", id)


@on_sqlite
async def test_a_task_that_a_rules_task_sent_fires_only_webhooks(new_replica, queue):
    rule = {"name": "tell", "on": "run.failed", "task": "shop.alert"}
    hook = {"name": "hook", "on": "run.failed", "webhook": "http://127.0.0.1:1/"}
    ledger = await new_replica(automations=[rule | {"options": {"queue": queue.name}}, hook])
    api = api_of(ledger)
    await report(api, "first", "failed")
    await publish(ledger)
    [(id, *_)] = queue.messages()

    await report(api, "child", "received", "failed", root_id=id, parent_id=id)

    assert (await ledger.get("child")).fired == ("hook",)


@on_sqlite
async def test_a_rule_or_a_schedule_that_cannot_send_stops_the_start(new_replica, tmp_path):
    with pytest.raises(ConfigError, match="celery_send"):
        await new_replica(automations=[{"name": "a", "on": "run.failed", "task": "bank.pay"}])
    entry = {"task": "shop.add", "options": {"qeue": "a"}, "schedule": {"cron": "@daily"}}
    (path := tmp_path / "schedules.yaml").write_text(json.dumps({"sum": entry}))
    with pytest.raises(ConfigError, match='unknown key "qeue"'):
        await new_replica(schedules=path)


@on_sqlite
async def test_log_lines_that_overtake_their_task_are_kept_once(api):
    lines = {"uuid": "t", "name": "shop.add", "retries": 0, "skipped": 0}
    event = {"type": "jobledger-log", "id": "1", "hostname": "w@h"}
    good = event | {"logs": [lines | {"lines": [[1.5, "INFO", "shop", "a\0"]]}]}
    bad = event | {"logs": [lines | {"lines": [[-1, "INFO", "shop", "b"]]}]}

    for _ in range(2):
        answer = await api.post("/v1/events/celery", json={"events": [good, bad]})
        assert [it["index"] for it in answer.json()["rejected"]] == [1]

    assert (await api.get("/v1/runs/t")).json()["job"] == "shop.add"
    logs = (await api.get("/v1/runs/t/logs")).json()
    assert [it["message"] for it in logs["items"]] == ["a\\x00"]
