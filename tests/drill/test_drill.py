import sys

import pytest

from tests import processes
from tests.drill import faults
from tests.drill.course import drill
from tests.drill.world import KINDS
from tests.inprocess import ROOT

pytestmark = [pytest.mark.servers, pytest.mark.timeout(900)]


@pytest.mark.parametrize("kind", KINDS)
def test_the_promises_hold_through_one_round_of_faults(kind, tmp_path):
    runs = 40 if kind == "azure" else 300

    outcome = drill(kind, tmp_path, seed=1, runs=runs, rounds=1, workers=2)

    assert outcome.violations == []
    assert outcome.counts["accepted"] >= runs
    assert len(outcome.faults) == len(faults.of(kind))


@pytest.mark.parametrize(
    ("removed", "broken"),
    [("fencing", "a finished run changed"), ("guard", "a guarded job was executed twice")],
)
def test_the_checker_fails_without_a_safeguard(removed, broken, tmp_path, monkeypatch):
    monkeypatch.setattr(
        processes, "COMMAND", [sys.executable, "-m", "tests.drill.sabotage", removed]
    )
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    fault = faults.freeze_a_worker if removed == "fencing" else faults.freeze_a_replica

    outcome = drill("redis", tmp_path, seed=1, runs=40, rounds=1, workers=1, only=[fault])

    assert broken in {promise for promise, _ in outcome.violations}
