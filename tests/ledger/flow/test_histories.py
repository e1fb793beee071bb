"""Random histories of held runs, on two replicas that race, lose answers and differ in time."""

import asyncio
import contextlib
import random
from collections import defaultdict
from functools import partial

import pytest
from msgspec.structs import replace

from jobledger.ledger.flow import dependencies
from jobledger.ledger.flow.rescue import rescue
from jobledger.ledger.flow.waking import Waker
from jobledger.ledger.runs import accept
from jobledger.ledger.runs.cancel import cancel
from jobledger.ledger.runs.pause import pause, resume
from jobledger.ledger.runs.submit import Request, submit
from jobledger.ledger.upkeep.prune import prune
from jobledger.model import lifecycle
from jobledger.model.errors import Conflict, StoreUnavailable
from jobledger.model.indexes import Index, Span, start_lanes
from jobledger.model.lifecycle import Outcome
from jobledger.model.permits import Permits
from jobledger.model.run import PRIORITIES, Claim
from jobledger.model.text import NULL, exact_json, parse_json
from jobledger.model.times import SECOND, later
from jobledger.worker.lease import Lease
from jobledger.worker.log_buffer import LogBuffer
from jobledger.worker.masking import NO_SECRETS
from tests.callers import ANN
from tests.ledger.flow.holding import records, wake, with_options
from tests.stores import on_sqlite

MAX_RUNNING, STARTS_A_SECOND = 2, 3
OPTIONS = {"max_running": MAX_RUNNING, "max_rate": f"{STARTS_A_SECOND}/s", "limit_by": "a"}
SKEW = SECOND // 20
ENDINGS = ["succeeded"] * 4 + ["retry", "error", "snoozed", "suspended", "interrupted"]


class History:
    def __init__(self, replicas, clock, seed):
        self.replicas, self.clock, self.dice = replicas, clock, random.Random(seed)
        self.ids, self.attempts, self.broken = [], [], set()
        self.starts, self.saved = defaultdict(list), defaultdict(dict)
        self.failures = 0
        replicas[1].clock = lambda: clock() - SKEW
        for ledger in replicas:
            ledger._commit = self._failing(ledger._commit)

    def _failing(self, commit):
        async def failing(change):
            if (luck := self.dice.random()) < self.failures / 2:
                raise StoreUnavailable("the request was lost")
            landed = await commit(change)
            if luck < self.failures:
                raise StoreUnavailable("the answer was lost")
            return landed

        return failing

    def moves(self):
        often = [self.submit, self.claim, self.end, self.save, self.sweep, self.sweep]
        return often * 3 + [self.pause, self.resume, self.cancel, self.lose]

    async def play(self, steps):
        moves = self.moves()
        await self._take_over(self.replicas[0])
        self.failures = 0.05
        for _ in range(steps):
            await asyncio.gather(*map(self._make, self.dice.choices(moves, k=4)))
            await self._check()
            if self.broken:
                return
            self.clock.advance(self.dice.choice([0, 0.001, 0.02, 0.4]))
        await self._drain()

    async def _take_over(self, ledger):
        """Begins with what chance seldom brings: a lost attempt saves after its successor has."""
        self.ids.append((await submit(ledger, Request("add", {"a": 0}), ANN)).id)
        await self.claim(ledger)
        await self.lose(ledger)
        self.clock.advance(1)
        await wake(ledger)
        await self.claim(ledger)
        assert [it.run.attempt for it in self.attempts] == [1, 2]
        await self.save(ledger)

    async def _make(self, move):
        with contextlib.suppress(StoreUnavailable, Conflict):
            await move(self.dice.choice(self.replicas))

    async def submit(self, ledger):
        dice, now = self.dice, ledger.clock()
        request = Request(
            "add",
            {"a": dice.choice([1, 1, 1, 2, 3 + len(self.ids)])},
            run_at=dice.choice([None, None, None, later(now, 1)]),
            priority=dice.choice(PRIORITIES),
            after=dice.sample(self.ids[-6:], min(len(self.ids), dice.choice([0, 0, 1, 3]))),
            after_failure=dice.choice(["cancel", "run"]),
            start_by=dice.choice([None] * 7 + [later(now, 2)]),
        )
        self.ids.append((await submit(ledger, request, ANN)).id)

    async def claim(self, ledger):
        claim = Claim("w", now := ledger.clock(), later(now, 30))
        for run in await ledger.store.claim(start_lanes("default", shared=False), 5, claim):
            lease = Lease(ledger, run, LogBuffer(ledger, run, NO_SECRETS), bool)
            if not await self.executes(ledger, lease):
                continue
            self.attempts.append(lease)
            self.starts[run.limit_key].append(now)
            good = {"succeeded"} | ({"failed", "canceled"} if run.after_failure == "run" else set())
            for id in parse_json(run.after) or ():
                if (await ledger.get(id)).state not in good:
                    self.broken.add("a run started before what it waits for")

    async def executes(self, ledger, lease):
        """Whether the worker goes on with a run that it has claimed."""
        return True

    async def end(self, ledger, ending=None):
        if self.attempts:
            lease = self.attempts.pop(self.dice.randrange(len(self.attempts)))
            outcome = Outcome(ending or self.dice.choice(ENDINGS), delay=self.dice.choice([0, 0.5]))
            await lease.write(lambda it: lifecycle.settle(it, outcome, ledger.clock(), "w", 0))

    async def save(self, ledger):
        """Every attempt saves, also one that has lost its run and does not know."""
        for lease in self.attempts[::-1]:
            step = exact_json(lease.run.attempt)
            await lease.write(lambda it, step=step: lifecycle.save(it, step, NULL, it.due_at, None))
            self._check_checkpoint(await ledger.get(lease.run.id))

    async def sweep(self, ledger):
        await Waker(ledger).run_pass()

    async def pause(self, ledger):
        await pause(ledger, self.dice.choice(self.ids[-10:]), ANN)

    async def resume(self, ledger):
        await resume(ledger, self.dice.choice(self.ids[-10:]), ANN)

    async def cancel(self, ledger):
        await cancel(ledger, self.dice.choice(self.ids[-10:]), ANN)

    async def lose(self, ledger):
        await rescue(ledger, later(ledger.clock(), 60))

    async def _runs(self):
        store = self.replicas[0].store
        entries = await store.scan_runs(Index("created"), Span(1000))
        return await store.get_runs([it.id for it in entries], self.clock())

    async def _check(self):
        runs = await self._runs()
        running = [run.limit_key for run in runs if run.state == "running"]
        if any(running.count(key) > MAX_RUNNING for key in running):
            self.broken.add("max_running was exceeded")
        for times in map(sorted, self.starts.values()):
            pairs = zip(times, times[STARTS_A_SECOND:], strict=False)
            if any(last - first < SECOND - SKEW for first, last in pairs):
                self.broken.add("max_rate was exceeded")
        for run in runs:
            self._check_checkpoint(run)
        return [run for run in runs if not run.finished]

    def _check_checkpoint(self, run):
        seen = self.saved[run.id]
        seen[run.revision] = parse_json(run.checkpoint) or 0
        if (in_order := [seen[it] for it in sorted(seen)]) != sorted(in_order):
            self.broken.add("a checkpoint went back")

    async def _drain(self):
        """No fault strikes now, and only the sweep touches a held run."""
        ledger, self.failures, idle = self.replicas[0], 0, 0
        await self.lose(ledger)
        self.attempts.clear()
        for run in await self._check():
            await resume(ledger, run.id, ANN)
        while idle < 4:
            self.clock.advance(1.1)
            await self.sweep(ledger)
            await self.claim(ledger)
            left = await self._check()
            idle = 0 if self.attempts or await records(ledger, "wakeup") else idle + 1
            while self.attempts:
                await self.end(ledger, "succeeded")
        if left:
            self.broken.add("a held run was never woken")
        if await records(ledger, "permits"):
            self.broken.add("an idle key left a record")
        await prune(ledger)
        if await records(ledger, "waiter"):
            self.broken.add("a prune left a waiter")


async def broken_promises(new_ledger, clock, seed, steps):
    options = OPTIONS | {"retry_lost": True, "retry_max_delay": 0.5}
    history = History([await with_options(new_ledger, **options) for _ in "ab"], clock, seed)
    await history.play(steps)
    assert history.broken or sum(map(len, history.starts.values())) > steps / 10
    return history.broken


@pytest.mark.slow
async def test_holds_keep_their_promises(new_ledger, clock, address):
    # The emulator takes tens of milliseconds for a call.
    steps = 15 if address.kind == "azure" else 80
    assert await broken_promises(new_ledger, clock, 1, steps) == set()


async def _not_waiting(_, caller, draft):
    return replace(draft, awaiting=None)


async def _done(*_):
    return True


async def _write_whoever_owns_the_run(self, decide):
    await self._ledger.update(self.run, lambda it: decide(it) if it.state == "running" else None)


@on_sqlite
@pytest.mark.slow
@pytest.mark.parametrize(
    ("promise", "sabotage"),
    [
        ("max_running was exceeded", (Permits, "room_to_run", lambda *_: 9)),
        ("max_rate was exceeded", (Permits, "room_in_rate", lambda *_: 9)),
        ("a run started before what it waits for", (accept, "with_awaiting", _not_waiting)),
        ("a held run was never woken", (dependencies, "end_waits", _done)),
        ("a checkpoint went back", (Lease, "write", _write_whoever_owns_the_run)),
    ],
)
async def test_the_checks_fail_without_a_safeguard(
    new_ledger, clock, monkeypatch, promise, sabotage
):
    monkeypatch.setattr(*sabotage)
    # The replicas really race, so one seed does not always give one history.
    for seed in range(10):
        fresh = partial(new_ledger, store_prefix=f"seed_{seed}")
        if promise in (broken := await broken_promises(fresh, clock, seed, 60)):
            break
    assert promise in broken
