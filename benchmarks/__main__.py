"""Runs jobledger and its peers in turn on the same servers, and prints a Markdown table."""

import argparse
import contextlib
import sys
import tempfile
import time
from pathlib import Path

from benchmarks import (
    asking,
    executing,
    growing,
    holding,
    installing,
    rerunning,
    routing,
    saving,
    submitting,
    transactions,
    watching,
    wrapping,
)
from benchmarks.lab import Lab
from benchmarks.results import HEADING

BENCHMARKS = {
    benchmark.__name__: benchmark
    for benchmark in (
        wrapping.wrapper,
        *(executing.shared, executing.plain, executing.baseline, executing.latency),
        submitting.submit,
        *(watching.ingest, watching.broker, watching.history, growing.scale, growing.pruning),
        *(routing.routing, saving.save, transactions.transaction, growing.search),
        *(asking.questions, asking.memory, rerunning.bulk, installing.install),
        *(holding.held, holding.limited, holding.fan_in, submitting.jwt),
    )
}

parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
parser.add_argument("names", nargs="*", metavar="NAME", help=f"of: {', '.join(BENCHMARKS)}")
parser.add_argument("--rounds", type=int, default=3)
parser.add_argument("--large", action="store_true", help="histories of 1,000,000, not 100,000")
parser.add_argument("--scale", type=float, default=1, help="multiplies every size")
asked = parser.parse_args()
if unknown := set(asked.names) - BENCHMARKS.keys():
    parser.error(f"unknown benchmark {min(unknown)}: choose from {', '.join(BENCHMARKS)}")

print(HEADING)
start = time.monotonic()
for name in asked.names or BENCHMARKS:
    with tempfile.TemporaryDirectory(prefix="bench-") as folder, contextlib.ExitStack() as stack:
        lab = Lab(Path(folder), stack, asked.scale, asked.large)
        for row in BENCHMARKS[name](lab, asked.rounds):
            print(row, flush=True)
    print(f"{name} ended after {time.monotonic() - start:.0f} s", file=sys.stderr)
