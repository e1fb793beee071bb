"""Cancels a run's children, and theirs, a page at a time. Wake-ups keep the place."""

import asyncio
from fnmatch import fnmatchcase

from msgspec.structs import replace

from jobledger.ledger.core.ledger import Ledger
from jobledger.model import lifecycle
from jobledger.model.indexes import Index, Span, Summary
from jobledger.model.run import FINISHED, Run
from jobledger.model.terms import child_term
from jobledger.model.wakeups import CancelFamily, wakeup_record

_AT_ONCE = 100
# Each makes a scan, and a store's time limit includes the wait for a connection.
_SCANS_AT_ONCE = 10


async def cancel_family(ledger: Ledger, wakeup: CancelFamily) -> None:
    """Cancels a run and one page of its children, and leaves wake-ups for the rest.

    A run is canceled before its children are listed, since it can then submit no more.
    """

    def decide(run: Run) -> Run | None:
        is_allowed = any(fnmatchcase(run.job, pattern) for pattern in wakeup.jobs)
        return lifecycle.cancel_unless_over(run, ledger.clock(), wakeup.by) if is_allowed else None

    async def cancel(run_id: str) -> None:
        await ledger.update(await ledger.find_readable(run_id), decide)

    async def go_on(rest: CancelFamily) -> None:
        await ledger.add(wakeup_record(rest, ledger.clock()))

    async def descend(child: Summary) -> None:
        if await ledger.store.scan_runs(Index("term", child_term(child.id)), Span(1)):
            await go_on(replace(wakeup, run_id=child.id, after=None))

    await cancel(wakeup.run_id)
    index = Index("term", child_term(wakeup.run_id))
    children = await ledger.store.scan_runs(index, Span(_AT_ONCE, wakeup.after))
    await asyncio.gather(*(cancel(it.id) for it in children if it.state not in FINISHED))
    for first in range(0, len(children), _SCANS_AT_ONCE):
        await asyncio.gather(*map(descend, children[first : first + _SCANS_AT_ONCE]))
    if len(children) == _AT_ONCE:
        await go_on(replace(wakeup, after=children[-1].position))
