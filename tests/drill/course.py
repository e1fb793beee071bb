"""The course of one drill."""

import contextlib
import random
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from tests.drill import checker, faults
from tests.drill.clients import PATIENCE, Clients
from tests.drill.world import World

# The load is spread over about as long as the faults take.
_SECONDS_A_FAULT = 3
# A drill with more runs than this is large.
_SMALL = 10_000
# The largest drills have longer pauses between faults, or would spend most of their time in them.
_RUNS_A_CALM_SECOND = 25_000


class Shape(NamedTuple):
    # Of `Clients`.
    shared: int
    groups: int
    # Of each worker.
    concurrency: int
    # The longest time between two faults.
    calm_seconds: float


_SMALL_SHAPE = Shape(shared=2, groups=3, concurrency=2, calm_seconds=0.9)
_LARGE_SHAPE = Shape(shared=236, groups=12, concurrency=4, calm_seconds=9)


class Outcome(NamedTuple):
    violations: list
    counts: Counter
    faults: Counter


def drill(
    kind, folder, *, seed, runs, rounds, workers=3, only=None, patience=PATIENCE / 2, show=print
):
    """Each fault of the store, or of `only`, strikes at least `rounds` times in a seeded order."""
    dice, struck, possible = random.Random(seed), Counter(), only or faults.of(kind)
    shape, start = _LARGE_SHAPE if runs > _SMALL else _SMALL_SHAPE, time.monotonic()
    calm_seconds = max(shape.calm_seconds, runs / _RUNS_A_CALM_SECOND)

    def tell(news):
        show(f"{time.monotonic() - start:4.0f} s: {news}")

    with contextlib.ExitStack() as stack:
        world = World(kind, folder, stack)
        world.launcher.settings["concurrency"] = shape.concurrency
        world.start(workers)
        clients = Clients(world, seed, shared=shape.shared, groups=shape.groups)
        with ThreadPoolExecutor(1) as thread:
            least = rounds * len(possible)
            loading = thread.submit(clients.load, runs, least * _SECONDS_A_FAULT)
            for number, (fault, paused) in enumerate(_in_turns(possible, dice)):
                if number >= least and (only or loading.done()):
                    break
                names = [fault.__name__, *[f"pause_a_{paused}"] * bool(paused)]
                tell(f"{len(clients.accepted)} accepted; {' in '.join(names)}")
                with (
                    faults.pause_of(paused, world, clients) if paused else contextlib.nullcontext()
                ):
                    fault(world, clients, dice)
                struck.update(names)
                time.sleep(dice.uniform(1 / 3, 1) * calm_seconds)
            loading.result()
        _let_it_settle(clients, patience)
        tell("checking")
        (held, twice), deeds = checker.read_runs(clients), world.deeds()
        violations = [
            *clients.violations,
            *(("a run is listed twice", id) for id in twice),
            *checker.audit_runs(held, clients, deeds),
            *checker.audit_checkpoints(deeds),
            *checker.audit_order(held, clients, deeds),
            *checker.audit_rates(held),
            *checker.audit_approvals(clients, deeds),
            *checker.audit_pauses(held, clients, deeds),
            *checker.audit_events(held, clients),
            *checker.audit_counts(held, clients),
        ]
        tell(f"{len(violations)} violations so far; pruning")
        violations += [*checker.audit_prune(world, clients), *checker.audit_logs(world)]
    return Outcome(violations, _count(held, clients), struck)


def _in_turns(possible, dice):
    """Yields each fault once a round, for ever, with the kind of pause that it strikes in."""
    while True:
        pauses = [*faults.PAUSED, *[None] * (len(possible) - len(faults.PAUSED))]
        yield from zip(*(dice.sample(it, len(it)) for it in (possible, pauses)), strict=False)


def _count(held, clients):
    submitted = [run for run in held.values() if run["origin"] == "api"]
    jobs = Counter(run["job"] for run in submitted)
    return Counter(
        accepted=len(clients.accepted),
        shared=jobs["brief"] + jobs["brief_repeatable"],
        guarded=sum("once" in request for request in clients.accepted.values()),
        limited=jobs["limited"] + jobs["rated"],
        checkpointed=jobs["stepping"],
        dependent=sum("after" in request for request in clients.accepted.values()),
        approved=jobs["gated"] - len(clients.rejected),
        rejected=len(clients.rejected),
        lost=sum(run["reason"] == "worker_lost" for run in submitted),
        repeated=sum(run["attempt"] > 1 for run in submitted),
        reported=len(clients.reported),
    )


def _let_it_settle(clients, patience):
    """Waits for as long as runs keep finishing."""
    least, since = None, time.monotonic()
    while time.monotonic() - since < patience:
        states = clients.call("GET", "/v1/stats").json()["states"]
        if not (left := states["queued"] + states["running"] + states["retrying"]):
            return
        if least is None or left < least:
            least, since = left, time.monotonic()
        time.sleep(0.5)
