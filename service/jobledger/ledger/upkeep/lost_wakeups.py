"""Works out again the wake-ups that held runs may need, after a damaged one is discarded.

A damaged wake-up or waiter does not say which run it was for, so this reads every waiting run.
Acting on a wake-up that was not needed does no harm.
"""

from collections.abc import AsyncIterator

from jobledger.ledger.core import paging
from jobledger.ledger.core.ledger import Ledger
from jobledger.ledger.core.listing import sweep, sweep_records
from jobledger.model.indexes import Index, Span
from jobledger.model.permits import read_permits
from jobledger.model.run import WAITING, Run
from jobledger.model.wakeups import (
    LimitsChanged,
    PermitReturned,
    Wakeup,
    caused_by,
    permit_name,
    read_wakeup,
)


async def lost_wakeups(ledger: Ledger) -> set[Wakeup]:
    """What each waiting run would ask for if it were new, and the return of unheld permits."""
    found = {wakeup async for wakeup in _of_permits(ledger)}
    for state in WAITING:
        async for entries in sweep(ledger, Index("state", state), Span(paging.SLICE)):
            for run in await ledger.readable(entry.id for entry in entries):
                found.update(map(read_wakeup, caused_by(None, run)))
    return found


async def _of_permits(ledger: Ledger) -> AsyncIterator[Wakeup]:
    async for records in sweep_records(ledger, "permits"):
        for record in records:
            permits = read_permits(record)
            yield LimitsChanged(permits.job)
            for name in permits.out:
                [run] = await ledger.set_aside.get_runs([name.partition(" ")[0]], ledger.clock())
                if run is None or (isinstance(run, Run) and permit_name(run) != name):
                    # It counts as used just now, so that `max_rate` holds whatever happened.
                    yield PermitReturned(permits.job, record.id, name, ledger.clock())
