import asyncio
import base64
import hashlib
import hmac
import json
import threading
import time
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from jobledger import Context, Retry
from jobledger.ledger.core.workers import mark_silent_workers, update_worker
from jobledger.ledger.flow.rescue import rescue
from jobledger.ledger.runs.children import Children
from jobledger.ledger.runs.submit import Request
from jobledger.model.times import later
from jobledger.model.workers import WorkerStatus
from tests.inprocess import all_pages, api_of, finish, start, submit
from tests.ledger.flow.test_previews import Always
from tests.processes import eventually
from tests.stores import on_sqlite


def rule(name="alert", on="run.failed", **rest):
    return {"name": name, "on": on} | (rest if "webhook" in rest else {"job": "echo"} | rest)


async def firings(api):
    return await all_pages(api, "/v1/runs", origin="automation")


async def fail(ledger, api, *arguments, **fields):
    run = await submit(api, *arguments, **fields)
    [started] = [it for it in await start(ledger) if it.id == run["id"]]
    return await finish(ledger, started, "error")


async def test_a_rule_fires_once_when_two_replicas_end_the_same_run(new_ledger, api, clock):
    rules = [rule(params={"value": "{run.job} {run.id} {reason} {other}"})]
    replicas = [await new_ledger(automations=rules) for _ in range(2)]
    run = await submit(api)
    await start(replicas[0])
    clock.advance(30)

    await asyncio.gather(*(rescue(replica, clock()) for replica in replicas))

    [firing] = await firings(api)
    assert (firing["parent_id"], firing["created_by"]) == (run["id"], "automation:alert")
    assert firing["params"] == {"value": f"add {run['id']} worker_lost {{other}}"}
    failed_too = await finish(replicas[0], *await start(replicas[0]), "error")
    assert (failed_too.id, failed_too.expires_at) == (firing["id"], None)
    assert len(await firings(api)) == 1


@on_sqlite
async def test_a_rule_matches_by_job_reason_origin_and_label(new_ledger, api):
    matches = {
        "job": {"job": "ec*"},
        "label": {"labels": {"team": "da?a"}, "origin": "api"},
        "reason": {"reason": "worker_lost"},
        "origin": {"origin": "schedule"},
    }
    ledger = await new_ledger(automations=[rule(name, match=it) for name, it in matches.items()])

    echo = await fail(ledger, api, "echo")
    labelled = await fail(ledger, api, "add", labels={"team": "data"})
    await fail(ledger, api, "add", labels={"team": "web"})

    found = {(it["labels"]["automation"], it["parent_id"]) for it in await firings(api)}
    assert found == {("job", echo.id), ("label", labelled.id)}


@on_sqlite
async def test_a_child_of_a_firing_fires_only_webhooks(new_ledger, api):
    ledger = await new_ledger(automations=[rule(), rule("hook", webhook="http://127.0.0.1:1/")])
    await fail(ledger, api)
    [firing] = [it for it in await start(ledger) if it.job == "echo"]
    await Children(ledger).submit(firing, Request("add", {"a": 1}), Always())
    [child] = await start(ledger)

    assert (await finish(ledger, child, "error")).fired == ("hook",)


async def test_a_cooldown_holds_across_replicas(new_ledger, api, clock):
    replicas = [await new_ledger(automations=[rule(cooldown_seconds=60)]) for _ in range(2)]
    for _ in range(4):
        await submit(api)
    runs = await start(replicas[0])

    await asyncio.gather(*(finish(replicas[n % 2], run, "error") for n, run in enumerate(runs)))
    clock.advance(59)
    await fail(replicas[0], api)
    assert len(await firings(api)) == 1
    clock.advance(1)
    await fail(replicas[1], api)

    assert len(await firings(api)) == 2
    [shown] = (await api_of(replicas[0]).get("/v1/automations")).json()["items"]
    assert shown["last_fired_at"] == "2030-01-01T00:01:00Z"


async def test_more_rules_than_one_change_holds_all_fire(new_ledger, api):
    ledger = await new_ledger(automations=[rule(f"r{n}", cooldown_seconds=1) for n in range(11)])

    await fail(ledger, api, once="k")

    assert len({firing["created_by"] for firing in await firings(api)}) == 11


@on_sqlite
async def test_a_firing_that_cannot_run_is_recorded_and_blocks_nothing(new_ledger, api):
    busy = {"job": "hold_exclusive", "params": {"folder": "x"}}
    ledger = await new_ledger(automations=[rule("first", **busy), rule("second", **busy)])

    assert (await fail(ledger, api)).state == "failed"

    by_rule = {it["labels"]["automation"]: it for it in await firings(api)}
    assert (by_rule["first"]["state"], by_rule["second"]["state"]) == ("queued", "canceled")
    assert by_rule["second"]["error"]["type"] == "job_busy"


@pytest.mark.parametrize(("on", "state"), [("run.failed", "queued"), ("run.queued", "canceled")])
async def test_a_rule_can_rerun_an_exclusive_job_once_its_run_has_ended(new_ledger, on, state):
    params = {"folder": "x"}
    ledger = await new_ledger(automations=[rule(on=on, job="hold_exclusive", params=params)])
    api, again = api_of(ledger), {"job": "hold_exclusive", "params": params}

    await fail(ledger, api, "hold_exclusive", params)

    assert [firing["state"] for firing in await firings(api)] == [state]
    for firing in await start(ledger):
        assert (await api.post("/v1/runs", json=again)).json()["code"] == "job_busy"
        await finish(ledger, firing)
    assert (await api.post("/v1/runs", json=again)).status_code == 202


@on_sqlite
async def test_a_new_rule_does_not_fire_for_an_old_run_that_is_deleted(new_ledger, ledger, api):
    old = await fail(ledger, api)

    await api_of(await new_ledger(automations=[rule()])).delete(f"/v1/runs/{old.id}")

    assert await all_pages(api, "/v1/runs") == []


async def test_a_worker_that_falls_silent_fires_once(new_ledger, api, clock):
    rules = [rule(on="worker.offline", match={"reason": "lost"}, params={"value": "{worker}"})]
    replicas = [await new_ledger(automations=rules) for _ in range(2)]
    status = WorkerStatus("w1", "jobledger", clock(), clock(), later(clock(), 30))
    await update_worker(replicas[0], "w1", lambda _: status)
    clock.advance(30)

    for _ in range(2):
        await asyncio.gather(*map(mark_silent_workers, replicas))

    assert [firing["params"] for firing in await firings(api)] == [{"value": "w1"}]


@pytest.fixture
def receiver():
    """Answers with each of `statuses` in turn, and keeps the requests."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            server.requests.append((self.headers, body))
            self.send_response(server.statuses.pop(0))
            self.send_header("Retry-After", server.retry_after)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.url = [], f"http://127.0.0.1:{server.server_port}/private-path"
        server.retry_after = ""
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def test_a_webhook_backs_off_for_over_a_day_and_heeds_retry_after(load, receiver):
    job = load(automations=[rule(webhook=receiver.url)]).catalog.get("webhook:alert")

    def delay(attempt=1, retry_after=""):
        receiver.statuses, receiver.retry_after = [429], retry_after
        with pytest.raises(Retry) as raised:
            job.function(Context(attempt=attempt))
        return raised.value.delay

    assert sum(map(delay, range(1, job.options.max_retries + 1))) > 86_400
    assert (delay(1, "120"), delay(1, "9" * 400)) == (120, 86_400)
    assert 7000 < delay(1, formatdate(time.time() + 7200, usegmt=True)) <= 7200
    assert all(5 <= delay(1, header) <= 6.25 for header in ("1", "soon", "-3", formatdate(0)))


@pytest.mark.slow
@on_sqlite
def test_a_webhook_is_signed_retried_under_one_id_and_holds_no_secret(launch, receiver):
    key = b"a key of thirty-two bytes, truly"
    hook = rule(webhook=receiver.url, secret=f"whsec_{base64.b64encode(key).decode()}")
    service = launch.serve(
        automations=[hook], job_options={"webhook:alert": {"retry_max_delay": 0}}
    )
    receiver.statuses, receiver.retry_after = [503, 204, 404], "1"

    failed = service.run("leak", password="hunter2", fail=True)
    delivered = service.finished(service.get("/v1/runs", origin="automation")["items"][0]["id"])
    service.run("fail", message="<!channel>")
    refused = service.finished(service.get("/v1/runs", origin="automation")["items"][0]["id"])

    assert (delivered["state"], delivered["attempt"]) == ("succeeded", 2)
    sent_at = [int(headers["webhook-timestamp"]) for headers, _ in receiver.requests]
    assert sent_at[1] > sent_at[0]
    assert (refused["error"]["message"], refused["attempt"]) == ("127.0.0.1 answered 404", 1)
    for headers, body in receiver.requests[:2]:
        signed = f"{delivered['id']}.{headers['webhook-timestamp']}.".encode() + body
        signature = base64.b64encode(hmac.digest(key, signed, hashlib.sha256)).decode()
        assert headers["webhook-id"] == delivered["id"]
        assert headers["webhook-signature"] == f"v1,{signature}"
        payload = json.loads(body)
        assert (payload["type"], payload["data"]) == ("run.failed", failed | {"actions": []})
        assert (
            payload["text"] == f"leak failed: ValueError: refused ********** (run {failed['id']})"
        )
    assert "&lt;!channel&gt;" in json.loads(receiver.requests[2][1])["text"]
    paths = ("/v1/runs", "/v1/automations", "/v1/jobs", f"/v1/runs/{delivered['id']}/logs")
    assert "private-path" not in service.log + "".join(service.http.get(p).text for p in paths)


@pytest.mark.slow
@on_sqlite
def test_a_rule_can_fire_when_a_run_starts(launch, gate):
    service = launch.serve(automations=[rule(on="run.running")])

    run_id = service.submit("hold", folder=gate.folder)

    [firing] = eventually(lambda: service.get("/v1/runs", origin="automation")["items"])
    assert firing["parent_id"] == run_id
