"""How a pass proceeds: in batches, beside others, within a budget, and over HTTP."""

import asyncio
from collections import Counter
from dataclasses import asdict

import pytest

from jobledger.ledger.upkeep.prune import prune
from jobledger.model.errors import StoreUnavailable
from tests.inprocess import api_of, submit
from tests.ledger.upkeep.history import (
    NOTHING,
    after_each,
    event,
    event_ages,
    executed,
    guard_keys,
    metric,
    put,
    reported,
    stored_runs,
)
from tests.ports import samples
from tests.stores import on_sqlite

EVERYTHING = NOTHING | {"runs": 14, "events": 7, "guards": 7}


@pytest.fixture
def settings():
    return {"retention_batch_size": 3, "event_retention_days": 5, "guard_retention_days": 5}


@pytest.fixture
async def ledger(new_ledger, settings):
    """Holds EVERYTHING, all of it due."""
    ledger = await new_ledger(**settings)
    for n in range(7):
        await put(
            ledger,
            executed(f"run-{n}", 10, ttl=1, once=f"key-{n}"),
            reported(f"reported-{n}", 10),
            event(f"event-{n}", 10, run_id=f"reported-{n}"),
        )
    return ledger


async def assert_empty(ledger, address):
    assert await samples.raw(address).leftovers(address) == []
    assert await guard_keys(ledger) == set()


async def test_a_dry_run_deletes_nothing(api, ledger, address):
    before = sorted(await samples.raw(address).leftovers(address))
    answer = await api.post("/v1/prune", json={"dry_run": True})
    assert (
        answer.json().items() >= {"dry_run": True, "complete": True, "deleted": EVERYTHING}.items()
    )
    assert sorted(await samples.raw(address).leftovers(address)) == before
    assert len(await guard_keys(ledger)) == 7
    assert metric(ledger, "pruned_total", kind="runs") is None


async def test_it_deletes_in_batches_and_requests_are_served_between(api, ledger, monkeypatch):
    left = []

    async def request(*_):
        await submit(api)
        old = [id for id in await stored_runs(ledger) if id.startswith(("run-", "reported-"))]
        left.append(len(old) + len(await event_ages(ledger)))

    for method in ("purge", "prune_events"):
        after_each(monkeypatch, ledger, method, request)
    assert asdict((await prune(ledger)).deleted) == EVERYTHING
    assert left == [18, 15, 14, 11, 8, 7, 4, 1, 0]
    assert metric(ledger, "pruned_total", kind="runs") == 14
    assert metric(ledger, "last_sweep_timestamp_seconds", sweep="prune") == ledger.clock() / 1e6


async def test_overlapping_passes_delete_each_record_once(ledger, new_ledger, settings, address):
    replicas = [ledger, await new_ledger(**settings), await new_ledger(**settings)]
    passes = await asyncio.gather(*map(prune, replicas))
    assert sum((Counter(asdict(it.deleted)) for it in passes), Counter()) == +Counter(EVERYTHING)
    await assert_empty(ledger, address)


async def test_passes_that_each_die_after_one_write_still_finish(ledger, address, monkeypatch):
    async def die(*_):
        raise StoreUnavailable("killed")

    for method in ("commit", "purge", "prune_events"):
        after_each(monkeypatch, ledger, method, die)
    deaths = 0
    while isinstance((await asyncio.gather(prune(ledger), return_exceptions=True))[0], Exception):
        deaths += 1
        assert deaths < 50
    # One for trends, and three batches each of purges, expiries, their purges, events and guards.
    assert deaths == 16
    await assert_empty(ledger, address)


async def test_over_http_a_pass_stops_at_its_budget_while_more_remains(
    api, ledger, address, clock, monkeypatch
):
    async def take_long(*_):
        clock.advance(seconds=20)

    for method in ("scan_runs", "scan_records"):
        after_each(monkeypatch, ledger, method, take_long)
    answers = [(await api.post("/v1/prune", json={})).json() for _ in range(12)]
    assert [it["complete"] for it in answers] == [False] * 11 + [True]
    assert [sum(it["deleted"].values()) for it in answers] == [3, 3, 1] * 4
    await assert_empty(ledger, address)


@on_sqlite
async def test_a_large_batch_cannot_overrun_the_budget(new_ledger, clock, monkeypatch):
    ledger = await new_ledger()
    await put(ledger, *(event(f"e{n}", 8) for n in range(1500)))

    async def take_long(*_):
        clock.advance(seconds=20)

    after_each(monkeypatch, ledger, "prune_events", take_long)
    answer = (await api_of(ledger).post("/v1/prune", json={"event_days": 7})).json()
    assert (answer["complete"], answer["deleted"]["events"]) == (False, 1000)


@on_sqlite
async def test_what_a_pass_must_skip_cannot_use_up_its_budget(new_ledger, clock, monkeypatch):
    ledger = await new_ledger()
    await put(ledger, executed("behind", 9, ttl=90), *(reported(f"r{n}", 8) for n in range(2100)))

    async def take_long(*_):
        clock.advance(seconds=20)

    after_each(monkeypatch, ledger, "scan_runs", take_long)
    answer = (await api_of(ledger).post("/v1/prune", json={"run_days": 7})).json()
    assert (answer["complete"], answer["deleted"]["runs"]) == (True, 1)


@on_sqlite
async def test_a_window_that_is_off_costs_no_call(new_ledger):
    ledger = await new_ledger(
        run_retention_days=0,
        heartbeat_retention_days=0,
        audit_retention_days=0,
        **{f"trend_{it}_days": 0 for it in ("minute", "hour", "day")},
    )

    def calls():
        samples = next(ledger.metrics.store_seconds.collect()).samples
        return Counter(
            {it.labels["operation"]: it.value for it in samples if it.name.endswith("_count")}
        )

    at_start = calls()
    await prune(ledger)
    # The runs whose TTL has ended; the roster of schedules and trends' progress; and the unused
    # records of monitors, unsent tasks, waiters and, in four kinds, rules. None has a window.
    assert calls() - at_start == {"scan_runs": 1, "get_records": 2, "scan_records": 7}


@on_sqlite
@pytest.mark.parametrize(
    "body",
    [
        {"event_days": 0},
        {"run_days": 0},
        {"run_days": -1},
        {"run_days": True},
        {"event_days": "soon"},
        {"dry_run": "maybe"},
        {"dryrun": True},
    ],
    ids=str,
)
async def test_a_mistaken_request_names_its_field_and_deletes_nothing(api, ledger, body):
    answer = await api.post("/v1/prune", json=body)
    assert answer.status_code == 422
    assert [it["field"] for it in answer.json()["errors"]] == list(body)
    assert len(await stored_runs(ledger)) == 14


@on_sqlite
@pytest.mark.parametrize("path", ["/v1/prune", "/v1/backfill"])
async def test_upkeep_needs_the_admin_scope(new_ledger, path):
    tokens = [
        {"name": "user", "secret": "u" * 32, "scopes": ["read", "run", "report"]},
        {"name": "admin", "secret": "a" * 32, "scopes": ["admin"]},
    ]
    api = api_of(await new_ledger(tokens=tokens))
    for secret, status in (("u" * 32, 403), ("a" * 32, 200)):
        answer = await api.post(path, headers={"Authorization": f"Bearer {secret}"})
        assert answer.status_code == status
