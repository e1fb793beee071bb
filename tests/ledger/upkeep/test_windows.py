"""Each row of the retention table."""

from dataclasses import asdict

import pytest

from jobledger.ledger.core.workers import list_workers
from jobledger.ledger.insight.counting import count_runs
from jobledger.ledger.upkeep.prune import prune
from jobledger.model import lifecycle
from jobledger.model.run import Policy
from jobledger.model.times import DAY
from tests.inprocess import api_of, finish, start, submit
from tests.ledger.upkeep.history import (
    NOTHING,
    after_each,
    ago,
    event,
    event_ages,
    executed,
    guard_keys,
    heartbeat,
    put,
    reported,
    stored_runs,
    worker,
)
from tests.ports import samples
from tests.stores import on_sqlite

MICROSECOND = 1 / DAY


async def deleted(ledger, **options):
    """What a pass deletes, which a dry run must foretell."""
    foretold = await prune(ledger, dry_run=True, **options)
    done = await prune(ledger, **options)
    assert foretold.deleted == done.deleted
    assert foretold.complete and done.complete
    return {kind: count for kind, count in asdict(done.deleted).items() if count}


async def test_a_run_goes_at_the_end_of_its_ttl_and_its_guard_stays(api, ledger, clock):
    run = await submit(api, once="fix-1")
    await finish(ledger, *await start(ledger))
    clock.advance(days=90, seconds=-1e-6)
    assert await deleted(ledger) == {}
    clock.advance(seconds=1e-6)
    assert await deleted(ledger) == {"runs": 1}
    assert await stored_runs(ledger) == set()
    again = await api.post("/v1/runs", json={"job": "add", "params": {"a": 1}, "once": "fix-1"})
    assert (again.status_code, again.json()["guard"]["run_id"]) == (409, run["id"])


async def test_no_window_takes_an_unfinished_executed_run(new_ledger):
    ledger = await new_ledger(automation_run_retention_days=1, guard_retention_days=1)
    old = {"at": ago(500), "policy": Policy()}
    canceled = lifecycle.cancel(samples.queued("canceled", ago(500)), ago(499), "someone")
    await put(
        ledger,
        samples.queued("queued", once="key", **old),
        samples.queued("firing", origin="automation", **old),
        samples.running("running", **old),
        canceled,
    )
    assert await deleted(ledger, run_days=1, event_days=1) == {"runs": 1}
    assert await stored_runs(ledger) == {"queued", "firing", "running"}
    assert await guard_keys(ledger) == {"key"}


async def test_a_run_window_turned_on_later_spares_jobs_with_their_own_retention(new_ledger):
    off = await new_ledger(run_retention_days=0)
    await put(
        off,
        executed("old", 30),
        executed("young", 30 - MICROSECOND, took_days=50),
        executed("for-ever", 400, ttl=0),
        executed("for-a-year", 40, ttl=365),
    )
    assert await deleted(off) == {}
    assert await deleted(await new_ledger(run_retention_days=30)) == {"runs": 1}
    assert await stored_runs(off) == {"young", "for-ever", "for-a-year"}


async def test_run_days_takes_every_executed_run_and_no_reported_one(ledger):
    await put(
        ledger,
        executed("stamped", 8, ttl=90),
        executed("for-ever", 8, ttl=0),
        executed("firing", 8, origin="automation"),
        executed("young", 6, ttl=90, took_days=5),
        reported("reported", 8),
        event("e", 8),
    )
    assert await deleted(ledger, run_days=7) == {"runs": 3}
    assert await stored_runs(ledger) == {"young", "reported"}


async def test_a_reported_run_goes_with_its_latest_event(new_ledger):
    off = await new_ledger()
    await put(
        off,
        reported("old", 7),
        reported("abandoned", 9, "running"),
        reported("young", 7 - MICROSECOND),
        event("old", 7, run_id="old"),
        event("first", 20, run_id="young"),
        event("last", 7 - MICROSECOND, run_id="young"),
    )
    assert await deleted(off) == {}
    assert await deleted(await new_ledger(event_retention_days=7)) == {"runs": 2, "events": 2}
    assert await stored_runs(off) == {"young"}
    assert await event_ages(off) == [pytest.approx(7)]


async def test_event_days_overrides_the_event_window_and_no_other(new_ledger):
    ledger = await new_ledger(event_retention_days=1, automation_run_retention_days=30)
    await put(
        ledger,
        *(event(f"e{days}", days) for days in (0.3, 2, 4)),
        heartbeat("h", 0.5),
        executed("run", 10, ttl=90),
        executed("firing", 10, origin="automation"),
    )
    assert await deleted(ledger, event_days=3) == {"events": 1}
    assert await deleted(ledger, event_days=0.25) == {"events": 2}


async def test_heartbeats_and_offline_workers_go_after_a_day(ledger):
    await put(
        ledger,
        heartbeat("old", 1),
        heartbeat("young", 0.5),
        event("other", 3),
        worker("stopped", 2, "stopped"),
        worker("lost", 2, "lost"),
        worker("just-stopped", 0.5, "stopped"),
        worker("not-yet-declared-lost", 2),
    )
    assert await deleted(ledger) == {"heartbeats": 1, "workers": 2}
    assert await event_ages(ledger, "heartbeats") == [0.5]
    assert [it.name for it in await list_workers(ledger)] == [
        "not-yet-declared-lost",
        "just-stopped",
    ]


async def test_an_automation_run_goes_by_its_creation(new_ledger):
    off = await new_ledger()
    await put(
        off,
        executed("long", 1, took_days=199, origin="automation"),
        executed("old", 200, origin="automation"),
        executed("young", 4, origin="automation"),
        executed("not-a-firing", 10, ttl=90),
    )
    assert await deleted(off) == {}
    assert await deleted(await new_ledger(automation_run_retention_days=5)) == {"runs": 2}
    assert await stored_runs(off) == {"young", "not-a-firing"}


async def test_a_guard_goes_by_its_runs_finish_and_never_before_the_run(new_ledger):
    off = await new_ledger(run_retention_days=0)
    await put(
        off,
        executed("a", 10, ttl=1, once="run-expired"),
        executed("b", 40, once="run-leaves-in-this-pass"),
        executed("c", 50, ttl=90, once="run-is-kept"),
        executed("d", 9, ttl=1, took_days=20, once="finished-lately"),
    )
    on = await new_ledger(guard_retention_days=10, run_retention_days=30)
    assert await deleted(on) == {"runs": 3, "guards": 2}
    assert await guard_keys(on) == {"run-is-kept", "finished-lately"}


async def test_a_run_that_has_left_several_windows_counts_once(new_ledger):
    ledger = await new_ledger(automation_run_retention_days=5)
    await put(
        ledger,
        executed("expired-too", 10, ttl=1, origin="automation"),
        executed("both-windows", 10, origin="automation"),
        executed("one-window", 1, took_days=9, origin="automation"),
    )
    assert await deleted(ledger, run_days=5) == {"runs": 3}


async def test_a_run_that_gets_an_event_during_the_pass_is_kept(ledger, monkeypatch):
    run = reported("revived", 9, "running")
    await put(ledger, run)

    async def report_again(*_):
        await ledger.write(run, lifecycle.revise(run, last_event_at=ago(0)))

    after_each(monkeypatch, ledger, "get_runs", report_again)
    assert (await prune(ledger, event_days=7)).deleted.runs == 0
    assert (await ledger.get("revived")).last_event_at == ago(0)


@on_sqlite
async def test_pruning_a_run_fires_no_rule(new_ledger):
    rule = {"name": "alert", "on": "run.succeeded", "job": "echo"}
    ledger = await new_ledger(automations=[rule])
    await put(ledger, executed("old", 100))
    assert await deleted(ledger) == {"runs": 1}
    assert await stored_runs(ledger) == set()


@on_sqlite
async def test_a_window_longer_than_history_takes_nothing(ledger):
    await put(ledger, samples.event("in 1970", at=0))
    assert await deleted(ledger, event_days=1e308) == {}


async def test_only_guards_are_left_in_the_raw_store(new_ledger, address, clock):
    ledger = await new_ledger(event_retention_days=5, automation_run_retention_days=5)
    await put(
        ledger,
        executed("stamped", 0, ttl=90, once="key", labels={"a": "b"}),
        executed("unstamped", 0),
        executed("firing", 0, origin="automation"),
        reported("reported", 0),
        event("e", 0, run_id="reported"),
        heartbeat("h", 0),
        worker("w", 0, "stopped"),
    )
    logs = [samples.append(id, range(30), cap=20) for id in await stored_runs(ledger)]
    assert await ledger.store.append_logs(logs, clock()) == [True] * 4
    assert await samples.raw(address).leftovers(address) != []
    clock.advance(days=90)
    answer = await api_of(ledger).post("/v1/prune")
    counts = NOTHING | {"runs": 4, "events": 1, "heartbeats": 1, "workers": 1}
    assert (answer.json()["complete"], answer.json()["deleted"]) == (True, counts)
    assert await samples.raw(address).leftovers(address) == []
    assert await guard_keys(ledger) == {"key"}
    # The guard, the prune's audit entry, and how far trends have counted.
    clock.advance(days=1)
    await count_runs(ledger)
    assert (await ledger.store.inspect()).sizes["records"].rows == 3
