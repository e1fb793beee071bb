"""`max_running`, `max_rate` and `limit_by`, with the test as the worker and the sweep."""

import asyncio
import json
import random
from collections import Counter

import pytest

from jobledger.ledger.flow.limits import publish_limits
from jobledger.ledger.flow.rescue import rescue
from jobledger.ledger.runs.cancel import cancel
from jobledger.ledger.runs.delete import delete
from jobledger.ledger.runs.pause import pause, resume
from jobledger.ledger.runs.submit import Request, submit
from jobledger.model.errors import ConfigError
from jobledger.model.lifecycle import Outcome
from jobledger.model.text import parse_json
from jobledger.model.times import SECOND, later
from tests.callers import ANN
from tests.inprocess import finish
from tests.ledger.flow import keyed_jobs
from tests.ledger.flow.holding import add, end, ids, records, start_all, wake, with_options
from tests.stores import on_sqlite


async def test_runs_over_the_limit_wait_in_order_and_leave_no_record(new_ledger):
    ledger = await with_options(new_ledger, max_running=2)
    runs = [await add(ledger) for _ in range(5)]

    for expected in (runs[:2], runs[2:4], runs[4:]):
        started = await start_all(ledger)
        assert ids(started) == ids(expected)
        assert await start_all(ledger) == []
        for run in started:
            assert (await finish(ledger, run)).attempt == 1

    await wake(ledger)
    assert await records(ledger, "permits") == []


@on_sqlite
async def test_each_validated_value_has_the_limit_to_itself(new_ledger):
    ledger = await with_options(new_ledger, max_running=1, limit_by=["a", "b"])
    first, _, _, other = [await add(ledger, *it) for it in ((7,), ("7",), (7, 1), (7, 2))]

    assert ids(await start_all(ledger)) == ids([first, other])


@on_sqlite
async def test_equal_values_share_a_limit_however_they_are_written(new_ledger):
    def target(*shards):
        return {"scopes": {"eu": {"shards": shards}}}

    ledger = await new_ledger(jobs=[keyed_jobs.__file__])
    await publish_limits(ledger)
    # Two equal values and another. 0 and 8 collide in a set, which so keeps their order.
    cases = {
        "by_float": (None, 1, 1.5),
        "by_decimal": ("1.5", "1.50", "1.500000000000000000000000000001"),
        "by_time": ("2030-01-01T12:00Z", "2030-01-01T13:00+01:00", "2030-01-01T12:00+01:00"),
        "by_bytes": ("/w==", "/w==", "/g=="),
        "by_set": ([0, 8], [8, 0], [8]),
        "by_model": (target(0, 8), target(8, 0), target(8)),
        "by_object": (7, 7, 8),
    }
    for job, values in cases.items():
        for value in values:
            ledger.clock.advance(0.001)
            await submit(ledger, Request(job, {} if value is None else {"key": value}), ANN)

    started = [(run.job, parse_json(run.params).get("key")) for run in await start_all(ledger)]
    expected = [(job, it) for job, (first, _, other) in cases.items() for it in (first, other)]
    assert json.dumps(started) == json.dumps(expected)


@on_sqlite
async def test_a_held_run_of_higher_priority_gets_the_next_permit(new_ledger):
    ledger = await with_options(new_ledger, max_running=1)
    first, low, normal, high = [
        await add(ledger, priority=it) for it in ("low", "low", "normal", "high")
    ]

    for expected in (first, high, normal, low):
        [run] = await start_all(ledger)
        assert run.id == expected.id
        await finish(ledger, run)


@on_sqlite
@pytest.mark.parametrize("way", ["retry", "snooze", "pause", "cancel", "crash", "delete"])
async def test_every_way_to_stop_running_returns_the_permit(new_ledger, clock, way):
    ledger = await with_options(new_ledger, max_running=1)
    _, second = await add(ledger), await add(ledger)
    [first] = await start_all(ledger)

    if way == "crash":
        clock.advance(31)
        await rescue(ledger, clock())
    elif way == "delete":
        await delete(ledger, (await finish(ledger, first)).id, ANN)
    elif way in ("pause", "cancel"):
        await {"pause": pause, "cancel": cancel}[way](ledger, first.id, ANN)
        await end(ledger, first, Outcome("suspended"))
    else:
        await end(ledger, first, Outcome("snoozed" if way == "snooze" else "retry", delay=60))

    assert ids(await start_all(ledger)) == [second.id]


async def test_a_delayed_run_holds_no_permit_and_gets_one_when_it_is_due(new_ledger, clock):
    ledger = await with_options(new_ledger, max_running=1)
    delayed = await add(ledger, run_at=later(clock(), 60))
    prompt = await add(ledger)

    [run] = await start_all(ledger)
    assert run.id == prompt.id
    await finish(ledger, run)
    assert (await start_all(ledger), await records(ledger, "permits")) == ([], [])
    clock.advance(60)
    assert ids(await start_all(ledger)) == [delayed.id]


@on_sqlite
async def test_a_waiting_run_that_is_paused_gives_its_permit_to_the_next(new_ledger):
    ledger = await with_options(new_ledger, max_running=1)
    first, second = await add(ledger), await add(ledger)

    await pause(ledger, first.id, ANN)
    [run] = await start_all(ledger)
    await resume(ledger, first.id, ANN)
    assert (run.id, await start_all(ledger)) == (second.id, [])
    await finish(ledger, run)
    assert ids(await start_all(ledger)) == [first.id]


async def test_a_rate_counts_from_the_real_start_after_a_backlog(new_ledger, clock):
    ledger = await with_options(new_ledger, max_rate="2/m")
    runs = [await add(ledger) for _ in range(5)]
    # No worker is up for many periods.
    for _ in range(3):
        await wake(ledger)
        clock.advance(61)

    short, _still_running = await start_all(ledger)
    await finish(ledger, short)
    clock.advance(59)
    assert await start_all(ledger) == []
    clock.advance(1)
    assert ids(await start_all(ledger)) == ids(runs[2:4])


@on_sqlite
async def test_a_key_is_forgotten_one_period_after_its_last_start(new_ledger, clock):
    ledger = await with_options(new_ledger, max_rate="1/m")
    await add(ledger)
    await finish(ledger, *await start_all(ledger))

    await wake(ledger)
    assert len(await records(ledger, "permits")) == 1
    clock.advance(60)
    await wake(ledger)
    assert await records(ledger, "permits") == []


@on_sqlite
@pytest.mark.parametrize(
    ("options", "count"), [({"max_running": 1}, 1), ({"max_running": 5}, 5), ({}, 20)]
)
async def test_a_changed_limit_applies_to_runs_that_already_wait(new_ledger, options, count):
    old = await with_options(new_ledger, max_running=3)
    runs = [await add(old) for _ in range(20)]
    await wake(old)

    await with_options(new_ledger, **options)

    assert ids(await start_all(old)) == ids(runs[:count])


async def test_racing_replicas_never_pass_a_limit_and_strand_no_run(new_ledger, clock):
    options = {"max_running": 2, "max_rate": "3/s", "limit_by": "a"}
    replicas = [await with_options(new_ledger, **options) for _ in range(2)]
    ledger, rng = replicas[0], random.Random(1)
    await asyncio.gather(*(add(replicas[n % 2], n % 3 // 2) for n in range(18)))
    running, starts, left = [], {0: [], 1: []}, 18

    for _ in range(100):
        rng.shuffle(running)
        ending = [running.pop() for _ in range((len(running) + 1) // 2)]
        endings = [rng.choice(["succeeded", "succeeded", "snoozed"]) for _ in ending]
        left -= endings.count("succeeded")
        await asyncio.gather(
            wake(*replicas),
            *(
                end(rng.choice(replicas), run, Outcome(it))
                for run, it in zip(ending, endings, strict=True)
            ),
        )
        for run in await start_all(ledger):
            running.append(run)
            starts[parse_json(run.params)["a"]].append(clock())
        assert max(Counter(run.limit_key for run in running).values(), default=0) <= 2
        clock.advance(0.4)
        if not left:
            break

    assert left == 0
    for times in starts.values():
        assert all(
            fourth - first >= SECOND for first, fourth in zip(times, times[3:], strict=False)
        )


@on_sqlite
@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"max_running": 1, "limit_by": "aa"}, 'limit_by names "aa", which is no parameter'),
        ({"limit_by": "a"}, "set max_running or max_rate"),
        ({"retry_backoff": 60}, "raise retry_max_delay"),
    ],
)
async def test_options_that_do_not_fit_together_are_refused_by_name(new_ledger, options, cause):
    with pytest.raises(ConfigError, match=f'job "add": .*{cause}'):
        await with_options(new_ledger, **options)


@pytest.mark.parametrize(
    "line", ['max_rate = "10 a second"', 'max_rate = "0/s"', "max_running = 0", 'priority = "top"']
)
def test_a_bad_value_is_refused_by_name(load, line):
    with pytest.raises(ConfigError, match=f"jobs.add.{line.split()[0]}: "):
        load(config=f"[jobs.add]\n{line}\n")
