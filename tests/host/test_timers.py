"""When the service prunes, and the settings that say so."""

import logging
import os

import pytest

from jobledger.config.settings import load_settings
from jobledger.host.upkeep import Pruner, loops
from jobledger.model.errors import ConfigError, StoreUnavailable
from tests.ledger.upkeep.history import after_each, executed, put, stored_runs
from tests.stores import on_sqlite

TASKOWL = [
    "event_retention_days",
    "automation_run_retention_days",
    "retention_check_seconds",
    "retention_batch_size",
]


@on_sqlite
async def test_an_interval_prunes_at_start_and_then_at_its_pace(ledger, clock):
    await put(ledger, executed("first", 100))
    pruner = Pruner(ledger)
    await pruner.run_pass()
    await put(ledger, executed("second", 100))
    clock.advance(seconds=3599)
    await pruner.run_pass()
    assert (await stored_runs(ledger), pruner.pause()) == ({"second"}, 1)
    clock.advance(seconds=1)
    await pruner.run_pass()
    assert await stored_runs(ledger) == set()


@on_sqlite
async def test_a_cron_prunes_only_at_its_ticks_and_makes_up_for_a_failure(
    new_ledger, clock, monkeypatch
):
    ledger = await new_ledger(retention_cron="30 3 * * *")
    await put(ledger, executed("old", 100))
    pruner = Pruner(ledger)
    clock.advance(seconds=3.5 * 3600 - 1)
    await pruner.run_pass()
    assert await stored_runs(ledger) == {"old"}

    async def fail(*_):
        raise StoreUnavailable("down")

    clock.advance(seconds=1)
    with monkeypatch.context() as patch, pytest.raises(StoreUnavailable):
        after_each(patch, ledger, "scan_runs", fail)
        await pruner.run_pass()
    clock.advance(seconds=5)
    await pruner.run_pass()
    assert await stored_runs(ledger) == set()


@on_sqlite
@pytest.mark.parametrize(
    ("settings", "count", "line"),
    [
        ({}, 3, "pruning every 3600 s"),
        ({"retention_check_seconds": 0, "backfill_seconds": 0}, 1, "the prune timer is off"),
        ({"retention_check_seconds": 0, "retention_cron": "0 3 * * *"}, 3, "by cron 0 3 * * *"),
    ],
)
async def test_the_start_says_what_is_on_and_off(new_ledger, caplog, settings, count, line):
    ledger = await new_ledger(event_retention_days=0.5, **settings)
    with caplog.at_level(logging.INFO):
        assert len([loop.close() for loop in loops(ledger)]) == count
    assert caplog.messages[0] == (
        "retention windows on: run_retention_days=90, event_retention_days=0.5, "
        "heartbeat_retention_days=1, audit_retention_days=365; "
        "off: automation_run_retention_days, guard_retention_days"
    )
    assert line in caplog.messages[1]


@pytest.mark.parametrize("name", TASKOWL)
def test_taskowls_names_beat_the_file_and_yield_to_the_prefix(name, tmp_path, monkeypatch):
    (config := tmp_path / "jobledger.toml").write_text(f"{name} = 5")
    for variable, value in ((name.upper(), 7), (f"JOBLEDGER_{name.upper()}", 9)):
        monkeypatch.setenv(variable, str(value))
        assert getattr(load_settings(config=config), name) == value


@pytest.mark.parametrize("value", ["-1", "soon", "nan"])
def test_a_bad_window_is_refused_by_name(value, monkeypatch):
    monkeypatch.setenv("EVENT_RETENTION_DAYS", value)
    with pytest.raises(ConfigError, match="event_retention_days"):
        load_settings(config=os.devnull)
