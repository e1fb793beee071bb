"""Random histories in which every run needs approval, and the job's source keeps changing."""

from collections import defaultdict
from functools import partial

import pytest

from jobledger.config.tokens import Caller, Grant
from jobledger.ledger.flow import approvals as flow
from jobledger.ledger.runs import actions, approve
from jobledger.ledger.runs.submit import Request, rerun, submit
from jobledger.model import approvals, holds, lifecycle
from jobledger.model.errors import Forbidden
from tests.ledger.flow.holding import with_options
from tests.ledger.flow.test_histories import OPTIONS, History
from tests.stores import on_sqlite

pytestmark = pytest.mark.slow

RIGHTS = Grant(frozenset({"read", "run"}), approves=("*",))
# The histories submit as the first. The last never asks for a run.
ANN, BOB, CAT = PEOPLE = [Caller.named(it, RIGHTS) for it in ("ann", "bob", "cat")]
UNAPPROVED = "a run started with a source that no other person had approved"


class ApprovalHistory(History):
    def __init__(self, replicas, clock, seed):
        super().__init__(replicas, clock, seed)
        self.source = replicas[0].deployment.catalog.get("add").source_digest
        self.askers = defaultdict(lambda: {ANN})
        # For each run, the sources that were shown to someone else who then sent an approval.
        self.consents = defaultdict(set)
        self.stale = []

    def moves(self):
        return super().moves() + [self.approve] * 5 + [self.reject, self.rerun, self.deploy]

    async def _take_over(self, ledger):
        self.ids.append((await submit(ledger, Request("add", {"a": 0}), ANN)).id)

    async def approve(self, ledger):
        """Someone approves what they see now, or what they saw a while ago."""
        waiting = [it for it in await self._runs() if it.awaits_approval]
        if choices := waiting + self.stale[-2:]:
            self.stale.append(seen := self.dice.choice(choices))
            await self._approve(ledger, seen, self.dice.choice(PEOPLE))

    async def _approve(self, ledger, seen, who):
        if who not in self.askers[seen.id]:
            self.consents[seen.id].add(seen.approval.source)
        try:
            await approve.approve(ledger, seen.id, who, approvals.digest_of(seen, seen.approval))
        except Forbidden:
            assert who in self.askers[seen.id]

    async def reject(self, ledger):
        await approve.reject(ledger, self.dice.choice(self.ids[-10:]), BOB)

    async def rerun(self, ledger):
        old = self.dice.choice(self.ids[-10:])
        self.ids.append((await rerun(ledger, old, BOB)).id)

    async def deploy(self, ledger):
        self.source = self.dice.choice([ledger.deployment.catalog.get("add").source_digest, "new"])

    async def _runs(self):
        runs = await super()._runs()
        for run in runs:
            # Here, since the answer to a rerun may be lost.
            if run.parent_id is not None:
                self.askers[run.id] = {ANN, BOB}
        return runs

    async def executes(self, ledger, lease):
        job, source, now = ledger.deployment.catalog.get("add"), self.source, ledger.clock()
        if fields := await flow.source_holds(ledger, job, lease.run, source):
            await lease.write(lambda it: lifecycle.hand_back(it, now, now, **fields))
        elif source not in self.consents[lease.run.id]:
            self.broken.add(UNAPPROVED)
        return not fields

    async def _drain(self):
        self.sweep = self._approve_all_and_sweep
        await super()._drain()

    async def _approve_all_and_sweep(self, ledger):
        for run in await self._runs():
            if run.awaits_approval:
                await self._approve(ledger, run, CAT)
        await super().sweep(ledger)


async def broken_promises(new_ledger, clock, seed, steps):
    options = OPTIONS | {"retry_lost": True, "retry_max_delay": 0.5, "approval": True}
    replicas = [await with_options(new_ledger, **options) for _ in "ab"]
    history = ApprovalHistory(replicas, clock, seed)
    await history.play(steps)
    assert history.broken or sum(map(len, history.starts.values())) > steps / 20
    return history.broken


async def test_an_unapproved_run_never_starts_and_an_approved_one_does(new_ledger, clock, address):
    # The emulator takes tens of milliseconds for a call.
    steps = 12 if address.kind == "azure" else 60
    assert await broken_promises(new_ledger, clock, 1, steps) == set()


async def _any_source(*_):
    return {}


@on_sqlite
@pytest.mark.parametrize(
    "sabotage",
    [
        (holds, "APPROVAL", None),
        (flow, "source_holds", _any_source),
        (actions, "against_own_approval", lambda *_: None),
    ],
    ids=lambda it: it[1],
)
async def test_the_check_fails_without_a_safeguard(new_ledger, clock, monkeypatch, sabotage):
    monkeypatch.setattr(*sabotage)
    # The replicas really race, so one seed does not always give one history.
    for seed in range(10):
        fresh = partial(new_ledger, store_prefix=f"seed_{seed}")
        if UNAPPROVED in (broken := await broken_promises(fresh, clock, seed, 40)):
            break
    assert UNAPPROVED in broken
