"""Runs the fault drill or the soak on each store, and exits with 1 if a promise was broken."""

import argparse
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from tests.drill import soak
from tests.drill.course import drill
from tests.drill.world import KINDS

parser = argparse.ArgumentParser("python -m tests.drill", description=__doc__)
parser.add_argument("--store", choices=KINDS, action="append", help="default: all")
parser.add_argument("--seed", type=int, default=1)
parser.add_argument("--runs", type=int, help="default: 10000, and 300 on Azurite")
parser.add_argument("--rounds", type=int, default=3, help="how often each fault strikes")
parser.add_argument("--soak", type=float, metavar="MINUTES", help="steady load, and no faults")
parser.add_argument("--open-transaction", action="store_true", help="beside the soak")
asked = parser.parse_args()
kinds = asked.store or (soak.KINDS if asked.soak else KINDS)
if asked.soak and not set(kinds) <= set(soak.KINDS):
    parser.error(f"--soak is for {' and '.join(soak.KINDS)}")
if asked.open_transaction and not (asked.soak and kinds == ["postgres"]):
    parser.error("--open-transaction needs --soak and --store postgres")
show = partial(print, flush=True)


def run_soak(kind, folder):
    seconds, is_open = asked.soak * 60, asked.open_transaction
    return soak.soak(kind, folder, seconds=seconds, open_transaction=is_open, show=show)


def run_drill(kind, folder):
    runs = asked.runs or (300 if kind == "azure" else 10_000)
    outcome = drill(kind, folder, seed=asked.seed, runs=runs, rounds=asked.rounds, show=show)
    for name, counts in (("runs", outcome.counts), ("faults", outcome.faults)):
        show(f"{name}:", ", ".join(f"{count} {what}" for what, count in counts.items()))
    show(f"seed {asked.seed}, {outcome.faults.total()} faults")
    return outcome.violations


broken = False
for kind in kinds:
    folder, start = Path(tempfile.mkdtemp(prefix=f"drill-{kind}-")), time.monotonic()
    show(f"{kind}: logs in {folder}")
    violations = (run_soak if asked.soak else run_drill)(kind, folder)
    show(f"{kind}: {len(violations)} violations in {time.monotonic() - start:.0f} s")
    for promise, evidence in violations[:20]:
        show(f"  {promise}: {evidence}")
    broken |= bool(violations)
sys.exit(broken)
