"""Runs the fault drill on each store, and exits with 1 if a promise was broken."""

import argparse
import sys
import tempfile
import time
from pathlib import Path

from tests.drill.course import drill
from tests.drill.world import KINDS

parser = argparse.ArgumentParser("python -m tests.drill", description=__doc__)
parser.add_argument("--store", choices=KINDS, action="append", help="default: all")
parser.add_argument("--seed", type=int, default=1)
parser.add_argument("--runs", type=int, help="default: 10000, and 300 on Azurite")
parser.add_argument("--rounds", type=int, default=3, help="how often each fault strikes")
asked = parser.parse_args()

broken = False
for kind in asked.store or KINDS:
    folder, start = Path(tempfile.mkdtemp(prefix=f"drill-{kind}-")), time.monotonic()
    runs = asked.runs or (300 if kind == "azure" else 10_000)
    outcome = drill(kind, folder, seed=asked.seed, runs=runs, rounds=asked.rounds)
    counts = ", ".join(f"{count} {name}" for name, count in outcome.counts.items())
    print(
        f"{kind}, seed {asked.seed}: {counts}; {outcome.faults.total()} faults in "
        f"{time.monotonic() - start:.0f} s; {len(outcome.violations)} violations; logs in {folder}",
        flush=True,
    )
    for promise, evidence in outcome.violations[:20]:
        print(f"  {promise}: {evidence}")
    broken |= bool(outcome.violations)
sys.exit(broken)
