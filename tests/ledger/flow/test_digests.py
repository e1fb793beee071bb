"""Grouped alerts: cooldowns for each group, digests, counts, and recoveries."""

import asyncio
import json
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from msgspec.structs import replace
from pydantic import ValidationError

from jobledger.config.automations import Rule
from jobledger.config.settings import Settings
from jobledger.host.formats import refuse_new_features
from jobledger.ledger.core.workers import update_worker
from jobledger.ledger.flow import pauses
from jobledger.ledger.upkeep.prune import prune
from jobledger.model import alerts, lifecycle
from jobledger.model.changes import Change
from jobledger.model.errors import Refusal
from jobledger.model.ids import new_id
from jobledger.model.indexes import Span
from jobledger.model.workers import WorkerStatus
from tests.callers import ANN
from tests.inprocess import all_pages, api_of, finish, start, submit
from tests.ledger.core.test_automations import receiver, rule  # noqa: F401
from tests.ledger.flow.holding import records, wake
from tests.processes import cli, eventually
from tests.stores import on_sqlite

# No worker runs in the tests that use it, so nothing is sent.
HOOK = "http://127.0.0.1:9/alerts"
GROUPED = {"cooldown_seconds": 60, "group_by": ["job", "error"]}


def ended(job="sync", error="KeyError", **fields):
    """The event of a run that failed with that type of error, or succeeded if it is None."""
    id = new_id(time.time_ns() // 1000)
    data = {"error": {"type": error, "message": "no row 7"}} if error else {}
    kind = "run.failed" if error else "run.succeeded"
    return {"id": id, "run_id": id, "type": kind, "job": job, "data": data} | fields


async def report(ledger, *events):
    ledger.clock.advance(0.001)
    answer = await api_of(ledger).post("/v1/events", json={"events": events})
    assert answer.is_success, answer.text


async def sent(ledger):
    """The parameters of the firings, oldest first."""
    firings = await all_pages(api_of(ledger), "/v1/runs", origin="automation")
    return [it["params"] for it in reversed(firings)]


async def shown(ledger):
    return (await api_of(ledger).get("/v1/automations")).json()["items"][0]


async def after(seconds, *replicas):
    replicas[0].clock.advance(seconds)
    await wake(*replicas)


async def test_each_group_gets_one_message_and_one_digest_over_two_replicas(new_ledger):
    settings = {"automations": [rule(webhook=HOOK, **GROUPED)], "public_url": "https://a.test/j/"}
    replicas = one, two = [await new_ledger(**settings) for _ in range(2)]
    storm = [ended() for _ in range(55)] + [ended(error="OSError") for _ in range(5)]

    await asyncio.gather(report(one, *storm[::2]), report(two, *storm[1::2], ended("mail")))
    await wake(*replicas)
    await report(one, last := ended())
    await after(59, *replicas)
    firsts = await sent(one)
    await after(30, *replicas)
    await after(600, *replicas)

    assert [it["url"] for it in firsts] == [
        f"https://a.test/j/#/runs/{it['data']['id']}" for it in firsts
    ]
    small, large = sorted((await sent(one))[3:], key=lambda it: it["suppressed"])
    assert (len(firsts), small["data"]["count"], large["data"]["count"]) == (3, 4, 55)
    run = (await api_of(one).get(f"/v1/runs/{last['id']}")).json()
    assert large["data"]["group"] == {"job": "sync", "error": run["error_group"]}
    assert (large["type"], large["text"]) == (
        "digest",
        f"55 more followed. The last: sync failed: KeyError: no row 7 (run {run['id']}) "
        f"https://a.test/j/#/runs?error_group={run['error_group']}",
    )
    assert ((await shown(two))["suppressed"], await records(one, "digest")) == (59, [])
    counted = "jobledger_automation_suppressed_total", {"rule": "alert"}
    assert sum(it.metrics.registry.get_sample_value(*counted) for it in replicas) == 59


@on_sqlite
async def test_failures_during_a_cooldown_never_conflict(new_ledger, monkeypatch):
    ledger = await new_ledger(automations=[rule(**GROUPED)])
    for _ in range(50):
        await submit(api_of(ledger))
    first, *others = await start(ledger)
    await finish(ledger, first, "error")
    commit, outcomes = ledger.store.commit, []

    async def watched(changes, now):
        outcomes.extend(applied := await commit(changes, now))
        return applied

    monkeypatch.setattr(ledger.store, "commit", watched)
    await asyncio.gather(*(finish(ledger, run, "error") for run in others))

    assert outcomes == [True] * 49


@on_sqlite
async def test_a_cooldown_without_groups_tells_its_count_in_the_next_message(new_ledger):
    plain = rule("plain", params={"value": "{count} {run.job}"}, cooldown_seconds=60)
    ledger = await new_ledger(automations=[rule(webhook=HOOK, cooldown_seconds=60), plain])

    for failures in (4, 2, 1, 1):
        await report(ledger, *(ended() for _ in range(failures)))
        await after(100, ledger)

    messages = [it for it in await sent(ledger) if "text" in it]
    assert [it.get("suppressed") for it in messages] == [None, 3, 1, None]
    assert list(messages[0]) == ["type", "timestamp", "text", "data"]
    assert messages[1]["text"].endswith("). 3 more suppressed since the last message")
    assert [it for it in await sent(ledger) if "text" not in it] == [{"value": "{count} sync"}] * 4


@on_sqlite
async def test_groups_past_the_limit_share_a_cooldown_and_all_records_are_pruned(
    new_ledger, ledger, clock
):
    grouped = rule(params={"value": "{alert.suppressed}"}, **GROUPED)
    firing = await new_ledger(automations=[grouped, rule("back", "job.recovered")])

    await report(firing, *(ended(f"job{n}") for n in range(200)))
    await after(100, firing)

    counts = [int(it["value"]) for it in await sent(firing)]
    assert len(await records(firing, "cooldown")) == counts.count(0) <= alerts.GROUP_SLOTS + 1
    assert counts.count(0) + sum(counts) == 200
    await report(firing, ended(), ended())
    await wake(firing)
    kinds = "cooldown", "suppressed", "digest", "failing"
    clock.advance(days=101)
    await prune(firing)
    assert [len(await records(ledger, kind)) for kind in kinds] == [1, 1, 1, 0]
    await prune(ledger)
    assert [len(await records(ledger, kind)) for kind in kinds] == [0, 0, 0, 0]


@on_sqlite
async def test_a_paused_rule_counts_its_triggers_and_holds_back_its_digest(new_ledger):
    whole = rule(params={"value": "{alert.suppressed}"}, cooldown_seconds=60, group_by=[])
    ledger = await new_ledger(automations=[whole])
    await report(ledger, ended("a"), ended("b"), ended("c"))

    await pauses.pause(ledger, "automation", "alert", ANN)
    await report(ledger, ended())
    await after(100, ledger)
    assert (await sent(ledger), (await shown(ledger))["suppressed"]) == ([{"value": "0"}], 3)
    await pauses.resume(ledger, "automation", "alert", ANN)
    await after(100, ledger)

    assert await sent(ledger) == [{"value": "0"}, {"value": "2"}]


async def test_a_job_recovers_once_at_its_first_success_after_a_failure(new_ledger, clock):
    back = rule(on="job.recovered", match={"error": "Key*"}, params={"value": "{alert.text}"})
    ledger = await new_ledger(automations=[back])
    earlier = ended(error=None, timestamp=clock() / 1e6 - 60)

    for event in (ended(error=None), ended("mail", "OSError"), ended(), ended(), earlier):
        await report(ledger, event)
    await report(ledger, ended("mail", None))
    assert await sent(ledger) == []
    await report(ledger, ended(error=None), ended(error=None))

    [firing] = await sent(ledger)
    assert firing["value"].startswith("sync recovered (run ")


@on_sqlite
async def test_the_late_success_of_a_run_that_was_given_up_is_a_recovery(new_ledger, clock):
    ledger = await new_ledger(automations=[rule(on="job.recovered")])
    await report(ledger, started := ended(error=None, type="run.started"))
    success = started | {"id": "end", "type": "run.succeeded", "timestamp": clock() / 1e6 + 1}
    clock.advance(60)
    await ledger.update(
        await ledger.get(started["run_id"]),
        lambda run: replace(lifecycle.revise(run), state="failed", finished_at=clock()),
    )

    await report(ledger, success)

    assert len(await sent(ledger)) == 1


@on_sqlite
async def test_workers_that_go_offline_are_grouped(new_ledger, clock):
    value = {"value": "{alert.suppressed} {worker}"}
    offline = rule(on="worker.offline", params=value, cooldown_seconds=60, group_by=["reason"])
    ledger = await new_ledger(automations=[offline])

    for name in "abc":
        clock.advance(1)
        online = WorkerStatus(name, "jobledger", clock(), clock(), clock())
        for status in (online, replace(online, departure="stopped")):
            await update_worker(ledger, name, lambda _, status=status: status)
    await after(100, ledger)

    assert await sent(ledger) == [{"value": "0 a"}, {"value": "2 c"}]


@on_sqlite
async def test_a_rule_matches_by_queue_error_and_duration(new_ledger, clock):
    matches = {
        "queue": {"queue": "def*"},
        "other-queue": {"queue": "mail"},
        "error": {"error": "ValueError: *oo*"},
        "other-error": {"error": "*timeout*"},
        "slow": {"min_seconds": 10},
        "slower": {"min_seconds": 10.5},
    }
    rules = [rule(name, match=it, params={"value": name}) for name, it in matches.items()]
    ledger = await new_ledger(automations=rules)
    await submit(api_of(ledger))
    [run] = await start(ledger)
    clock.advance(10)

    await finish(ledger, run, "error")

    assert {it["value"] for it in await sent(ledger)} == {"queue", "error", "slow"}


@on_sqlite
async def test_the_list_of_rules_masks_secrets_and_knows_the_last_firing(new_ledger):
    ledger = await new_ledger(automations=[rule(job="leak", params={"password": "hunter2"})])
    assert (await shown(ledger))["last_fired_at"] is None

    await report(ledger, ended())

    it, [firing] = await shown(ledger), await start(ledger)
    assert (it["params"], it["suppressed"]) == ({"password": "**********"}, 0)
    assert (it["last_run_id"], it["last_fired_at"]) == (firing.id, "2030-01-01T00:00:00.001000Z")


@on_sqlite
async def test_format_1_keeps_plain_cooldowns_and_refuses_the_rest(format_1, new_ledger, clock):
    ledger = await new_ledger(automations=[rule(cooldown_seconds=60)])
    refuse_new_features(ledger)

    await report(ledger, ended(), ended())

    assert (len(await sent(ledger)), (await shown(ledger))["suppressed"]) == (1, None)
    [cooldown] = await records(ledger, "cooldown")
    assert (int(bytes(cooldown.body)), await records(ledger, "wakeup")) == (clock() + 60e6, [])
    for new in (GROUPED, {"on": "job.recovered"}, {"match": {"min_seconds": 0}}):
        with pytest.raises(Refusal, match=r'in automation "alert".*jobledger upgrade'):
            refuse_new_features(await new_ledger(automations=[rule(**new)]))


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        ({"group_by": ["job"]}, "set cooldown_seconds too"),
        (GROUPED | {"group_by": ["jobs"]}, 'labels.NAME, not "jobs"'),
        (GROUPED | {"on": "run.succeeded"}, "run.failed can group by error"),
        (GROUPED | {"on": "worker.offline"}, "only by worker and reason"),
        ({"on": "run.running", "match": {"min_seconds": 1}}, "needs a finished run"),
    ],
)
def test_a_rule_that_cannot_work_is_refused(options, advice):
    with pytest.raises(ValidationError, match=advice):
        Rule(**rule(**options))


def test_a_public_url_needs_its_scheme():
    with pytest.raises(ValidationError, match="such as https://"):
        Settings(public_url="jobs.example.com")


async def end_cooldowns(address):
    """Makes the digests due, so that the test need not guess how long its storm takes."""
    store = await address.open()
    waiting = await store.scan_records("digest", Span(10))
    due = tuple(alerts.rewrite(it.key, it, 1, it.body) for it in waiting)
    await store.commit([Change(records=due)], 1)
    await store.close()


@pytest.mark.slow
@on_sqlite
def test_a_storm_gives_three_messages_and_two_digests_though_a_replica_is_killed(
    launch,
    address,
    receiver,  # noqa: F811
):
    receiver.statuses = [204] * 10
    launch.settings["automations"] = [
        rule(webhook=receiver.url, **GROUPED | {"cooldown_seconds": 3600})
    ]
    doomed, survivor = launch.serve(no_worker=True), launch.serve()
    storm = [ended(error="KeyError" if n % 4 else "OSError") for n in range(2000)]
    storm.insert(1500, ended("mail"))
    batches = [{"events": storm[n : n + 100]} for n in range(0, len(storm), 100)]

    def send(batch):
        try:
            answer = doomed.http.post("/v1/events", json=batch)
        except httpx.TransportError:
            answer = survivor.http.post("/v1/events", json=batch)
        answer.raise_for_status()

    def suppressed():
        return survivor.get("/v1/automations")["items"][0]["suppressed"]

    with ThreadPoolExecutor(2) as senders:
        sending = senders.map(send, batches)
        eventually(lambda: suppressed() > 300, "the storm to be under way")
        doomed.kill()
        list(sending)
    eventually(lambda: suppressed() >= 1998 and len(receiver.requests) >= 3, "the counts")
    asyncio.run(end_cooldowns(address))
    eventually(lambda: len(receiver.requests) >= 5, "the digests")

    bodies = [json.loads(body) for _, body in receiver.requests]
    assert sorted((it["data"]["job"], it["data"]["error"]["type"]) for it in bodies[:3]) == [
        ("mail", "KeyError"),
        ("sync", "KeyError"),
        ("sync", "OSError"),
    ]
    assert sorted(it["data"]["count"] for it in bodies[3:]) == [499, 1499]
    assert len(survivor.get("/v1/runs", origin="automation")["items"]) == 5
    assert cli("automations", "--url", survivor.url).stdout.split()[-1] == "1998"
