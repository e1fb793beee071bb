"""The `jobledger` command without some safeguards, to show that the checker can fail.

python -m tests.drill.sabotage SAFEGUARD,SAFEGUARD ARGUMENT...
"""

import asyncio
import sys

from msgspec.structs import replace

from jobledger.cli.main import main
from jobledger.ledger.core import drafts, logs
from jobledger.ledger.core.ledger import Ledger
from jobledger.ledger.core.pauses import Pauses
from jobledger.ledger.flow import dependencies
from jobledger.ledger.runs import accept
from jobledger.model import effects, holds, lifecycle
from jobledger.worker import attempt
from jobledger.worker.attempt import Attempt
from jobledger.worker.lease import Lease


def fencing():
    appends = logs.appends

    async def write_whoever_owns_the_run(self, decide, *, suppress_rules=False):
        self.run = await self._ledger.update(self.run, decide, suppress_rules=suppress_rules)

    Lease.write = write_whoever_owns_the_run
    logs.appends = lambda run, lines, skipped=0, owner=None: appends(run, lines, skipped)


def guard():
    effects.guard_of = lambda run: None


def checkpoints():
    lifecycle.save = lambda run, *_: lifecycle.revise(run)


def limits():
    drafts.limit_key = lambda job, params: None
    # Or a worker brings each run under its limit when it meets it.
    drafts._scheme = lambda job: ""


def dependence():
    with_awaiting = accept.with_awaiting

    async def wait_unless_urgent(ledger, caller, run):
        if run.priority == "high":
            return replace(run, awaiting=None)
        return await with_awaiting(ledger, caller, run)

    async def tell_nobody(ledger, wakeups):
        pass

    accept.with_awaiting = wait_unless_urgent
    dependencies.end_waits = tell_nobody


def suspension():
    Attempt.suspend = lambda self: self.cancel()


def pauses():
    Pauses.of = lambda self, kind, name: None
    lifecycle.pause = lambda run, asked: lifecycle.revise(run)


def approval():
    # A run that waits for approval then has no hold, and is in its start lane.
    holds.APPROVAL = None

    async def hold_nothing(ledger, job, run, source):
        return {}

    attempt.source_holds = hold_nothing


def commit():
    write = Ledger.write

    async def answer_without_waiting(self, before, after, **options):
        writing = asyncio.ensure_future(write(self, before, after, **options))
        if before is None and not (await asyncio.wait([writing], timeout=0.3))[0]:
            return after
        return await writing

    Ledger.write = answer_without_waiting


for name in sys.argv.pop(1).split(","):
    globals()[name]()
main()
