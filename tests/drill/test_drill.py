import sys

import pytest

from tests import processes
from tests.drill import faults, soak
from tests.drill.course import drill
from tests.drill.world import KINDS
from tests.inprocess import ROOT
from tests.processes import PATIENCE

pytestmark = pytest.mark.timeout(900)


@pytest.mark.servers
@pytest.mark.parametrize("kind", KINDS)
def test_the_promises_hold_through_one_round_of_faults(kind, tmp_path):
    runs = 40 if kind == "azure" else 300

    outcome = drill(kind, tmp_path, seed=1, runs=runs, rounds=1, workers=2)

    assert outcome.violations == []
    assert outcome.counts["accepted"] >= runs
    assert len(outcome.faults) == len(faults.of(kind)) + len(faults.PAUSED)


def crowd_the_limits_after_a_deploy(world, clients, dice):
    """With enough runs that some overlap, if they may, whatever else takes the two slots."""
    faults.deploy_a_worker(world, clients, dice)
    # Past `clients.submit`, so that nobody decides on it.
    request = {"job": "gated", "priority": "high"}
    clients.accepted[id := clients.call("POST", "/v1/runs", json=request).json()["id"]] = request
    clients.look(id, wait=PATIENCE / 2)
    limited = {"job": "limited", "params": {"group": 0, "seconds": 0.6}, "priority": "low"}
    clients.submit("crowd", [limited] * 8 + [{"job": "rated", "params": {"group": 0}}] * 8)


def stall_writes_briefly(world, clients, dice):
    faults.stall_writes(world, clients, dice, seconds=1.5)


# Each drill has its faults, and lacks several safeguards, whose loss breaks promises of their own.
SABOTAGE = {
    "writes": (
        [faults.freeze_a_worker, faults.deploy_a_worker, faults.pause_a_run, stall_writes_briefly],
        {
            "fencing": {"a finished run changed"},
            "suspension": {"a deploy cost a run its attempt"},
            "guard": {"a guarded job was executed twice"},
            "commit": {"a run was accepted before it was stored"},
            "pauses": {
                "a paused queue started a run",
                "a paused job started a run",
                "a paused run went on",
            },
        },
    ),
    "holds": (
        [crowd_the_limits_after_a_deploy],
        {
            "checkpoints": {"a checkpoint went back"},
            "limits": {"a limit was exceeded", "a rate was exceeded"},
            "dependence": {"a run started before what it waits for", "a held run is never woken"},
            "approval": {"a run started without approval"},
        },
    ),
}


@pytest.mark.servers
@pytest.mark.parametrize("name", SABOTAGE)
def test_the_checker_fails_without_the_safeguards(name, tmp_path, monkeypatch):
    only, broken = SABOTAGE[name]
    command = [sys.executable, "-m", "tests.drill.sabotage", ",".join(broken)]
    monkeypatch.setattr(processes, "COMMAND", command)
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    if "pauses" in broken:
        monkeypatch.setattr(faults, "TEMPT_SECONDS", PATIENCE / 2)

    outcome = drill("redis", tmp_path, seed=1, runs=40, rounds=1, workers=1, only=only, patience=6)

    assert set().union(*broken.values()) <= {promise for promise, _ in outcome.violations}


def test_a_soak_fails_on_steady_growth_but_not_on_a_warm_up_or_a_spike():
    level = soak.Sample(
        0, 200, 0, serve_mb=80, worker_mb=80, children_mb=200, store_mb=0, claim_ms=1
    )
    samples = [level._replace(store_mb=min(n, 5) * 10, worker_mb=80 + n) for n in range(20)]
    samples[18] = samples[18]._replace(claim_ms=50)

    assert [it for it, _ in soak.audit_levels(samples)] == ["worker_mb does not level off"]
