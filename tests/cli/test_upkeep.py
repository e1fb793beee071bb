"""`jobledger prune` and `jobledger doctor`, and the timer of a real service."""

import contextlib
import json
import os
import pty
import subprocess

import pytest

from jobledger.ledger.core.ledger import system_clock
from jobledger.ledger.upkeep.prune import prune
from tests.ledger.upkeep import history
from tests.ledger.upkeep.history import NOTHING, event, event_ages, executed, put, stored_runs
from tests.ports import samples
from tests.processes import COMMAND, PATIENCE, cli, eventually
from tests.stores import on_sqlite

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def _history_ends_today(monkeypatch):
    monkeypatch.setattr(history, "NOW", system_clock())


async def test_prune_makes_one_pass_on_the_store(ledger, address):
    await put(ledger, executed("old", 9, ttl=90), executed("young", 4, ttl=90))
    await put(ledger, event("old", 4), event("young", 1))
    ledger.clock.now = history.NOW
    cutoff = (await prune(ledger, dry_run=True, event_days=3, run_days=7)).cutoff
    days = "--days", 3, "--run-days", 7
    done = cli("prune", *days, "--cutoff", cutoff, "--json", env=address.env)
    assert (done.returncode, done.stderr) == (0, "")
    deleted = NOTHING | {"runs": 1, "events": 1}
    report = {"dry_run": False, "complete": True, "deleted": deleted}
    assert json.loads(done.stdout)["cutoff"] == cutoff
    assert json.loads(done.stdout).items() >= report.items()
    assert (await stored_runs(ledger), await event_ages(ledger)) == ({"young"}, [1])


@on_sqlite
async def test_a_dry_run_shows_the_windows_and_what_would_go(ledger, address):
    await put(ledger, event("old", 4))
    lines = cli("prune", "--dry-run", "--days", 3, env=address.env).stdout.splitlines()
    assert "event_retention_days=3" in lines[0]
    assert [line.split() for line in lines[1:4]] == [
        ["kind", "would", "delete"],
        ["runs", "0"],
        ["events", "1"],
    ]
    assert await event_ages(ledger) == [4]


@on_sqlite
@pytest.mark.parametrize(("flag", "days"), [("--days", "0"), ("--run-days", "nan")])
def test_days_must_be_above_zero(address, flag, days):
    done = cli("prune", flag, days, env=address.env)
    assert done.returncode == 2 and "above 0" in done.stderr


@on_sqlite
async def test_a_terminal_gets_a_progress_bar(ledger, address):
    await put(ledger, *(event(f"e{n}", 4) for n in range(42)))
    ours, theirs = pty.openpty()
    env, shown = os.environ | address.env | {"TERM": "xterm"}, b""
    with subprocess.Popen([*COMMAND, "prune", "--days", "3"], env=env, stderr=theirs):
        os.close(theirs)
        # Linux ends a terminal with an error.
        with contextlib.suppress(OSError):
            while chunk := os.read(ours, 4096):
                shown += chunk
    os.close(ours)
    assert b"pruning" in shown and b"42/42" in shown


@on_sqlite
async def test_a_killed_prune_is_finished_by_the_next(ledger, address):
    await put(ledger, *(executed(f"r{n}", 100) for n in range(3000)))
    env = os.environ | address.env | {"RETENTION_BATCH_SIZE": "1"}
    with subprocess.Popen([*COMMAND, "prune"], env=env) as process:
        while sum((await ledger.store.tally()).values()) == 3000:
            assert process.poll() is None
        process.kill()
        process.wait(PATIENCE)
    left = sum((await ledger.store.tally()).values())
    assert json.loads(cli("prune", "--json", env=address.env).stdout)["deleted"]["runs"] == left
    assert await samples.raw(address).leftovers(address) == []


@on_sqlite
async def test_doctors_exit_status_says_whether_all_is_well(ledger, address):
    await put(ledger, *(event(f"e{n}", 2) for n in range(40)))
    ill = cli("doctor", env=address.env)
    assert ill.returncode == 1
    assert "warning: events (40) grow without bound: set event_retention_days" in ill.stdout
    [row] = [line for line in ill.stdout.splitlines() if line.startswith("events")]
    assert row.split()[1] == "40" and " off " in row and row.endswith("in a year")
    well = cli("doctor", "--json", env=address.env | {"EVENT_RETENTION_DAYS": "30"})
    assert (well.returncode, json.loads(well.stdout)["warnings"]) == (0, [])


@on_sqlite
def test_a_service_prunes_by_itself(launch):
    service = launch.serve(run_retention_days=1 / 86_400, retention_check_seconds=0.05)
    service.submit("chatter", lines=3)
    service.await_log("pruned runs=1")
    eventually(lambda: service.get("/v1/stats")["storage"]["items"][0]["rows"] == 0)
    assert 'jobledger_pruned_total{kind="runs"} 1.0' in service.http.get("/metrics").text
