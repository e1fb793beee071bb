"""Takes a run-once key for work that is executed elsewhere, and records that run as started."""

from msgspec.structs import replace

from jobledger.config.tokens import Caller
from jobledger.ledger.core import rights
from jobledger.ledger.core.conflicts import Conflicts
from jobledger.ledger.core.ledger import Ledger
from jobledger.ledger.reported.ingest import fold_now
from jobledger.ledger.reported.reporters import may_use_id
from jobledger.ledger.runs.accept import already_ran
from jobledger.ledger.runs.submit import check_once
from jobledger.model import approvals
from jobledger.model.errors import Conflict
from jobledger.model.guards import Guard, guard_key, read_guard
from jobledger.model.reported.facts import ParsedEvent


async def take(ledger: Ledger, key: str, start: ParsedEvent, caller: Caller) -> Guard:
    """Writes the guard and the run in one change. A repeat for the same run finds its guard."""
    ledger.require_format("a guard for a reported run")
    rights.require(caller, "run", start.event.job or "")
    check_once(key)
    folded = fold_now(ledger, None, [start])
    assert folded is not None
    askers, conflicts = approvals.distinct([caller.identity]), Conflicts()
    run = replace(folded[0], once=key, created_by=caller.name, askers=askers)
    while True:
        # The run is read first: if it is there, its guard is then visible too.
        existing = await ledger.find(run.id)
        record = await ledger.record(guard_key(key))
        guard = read_guard(record) if record else None
        if guard is not None and not guard.released:
            is_repeat = guard.run_id == run.id and caller.may("run", guard.job)
            if not is_repeat or guard.outcome is not None:
                raise already_ran(caller, guard)
            # Only now, so that a refused request leaves no event.
            await ledger.store.append_events([start.event])
            return guard
        if existing is not None or not await may_use_id(ledger, caller, "run", run.id):
            detail = f"there is a run {run.id} already: take the guard with a new run_id"
            raise Conflict("run_exists", detail, run_id=run.id)
        taking = replace(run, releases=guard.releases if guard else ())
        if not await ledger.write(None, taking, released=guard):
            # An expired run may still hold the id.
            await ledger.store.purge([run.id], ledger.clock())
            await conflicts.retry(f'the guard "{key}"')
