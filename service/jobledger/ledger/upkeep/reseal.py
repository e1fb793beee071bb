"""Seals every stored secret with the first of `secret_keys`, so that the others can be removed.

It also seals what was stored before there was a key. It runs beside live traffic, and one that is
killed can be run again.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

from jobledger.ledger.core import audit
from jobledger.ledger.core.ledger import Ledger
from jobledger.ledger.core.listing import sweep
from jobledger.ledger.core.views import View
from jobledger.ledger.insight.secret_runs import among
from jobledger.model.changes import Change
from jobledger.model.errors import ConfigError, Conflict
from jobledger.model.indexes import Index
from jobledger.model.run import Run
from jobledger.model.sealing import key_ids
from jobledger.model.timeline import revise

IN_CLEAR = "none"


@dataclass(slots=True)
class Resealed(View):
    """The report of `reseal`."""

    dry_run: bool
    keys: list[str]
    """The ids of the keys in `secret_keys`, in their order."""
    found: dict[str, int] = field(default_factory=dict)
    """How many runs needed each key when they were read. `none` counts those in clear."""
    resealed: int = 0
    left: int = 0
    """Runs that are still in clear or under another key than the first."""


async def reseal(
    ledger: Ledger, *, dry_run: bool = False, progress: Callable[[int], None] = lambda _: None
) -> Resealed:
    """Goes once through all runs. A dry run only counts them by key."""
    report, noted = Resealed(dry_run, list(ledger.keyring.ids)), Change()
    current = set(report.keys[:1])
    if not dry_run:
        ledger.require_format("sealing secrets")
        if not current:
            raise ConfigError("there is no key to seal with: set secret_keys")
        noted = audit.entry(ledger, audit.local_user(), "store.reseal", report.keys[0])

    def decide(run: Run) -> Run | None:
        return None if key_ids(run) <= current else revise(ledger.keyring.resealed(run))

    async def rewrite(run: Run) -> bool:
        try:
            await ledger.update(run, decide, suppress_rules=True)
        except Conflict:
            return False
        return True

    async with audit.recording(ledger, noted) as outcome:
        examined = 0
        async for entries in sweep(ledger, Index("created")):
            async for run in among(ledger, entries):
                for name in (key_id or IN_CLEAR for key_id in key_ids(run)):
                    report.found[name] = report.found.get(name, 0) + 1
                if not key_ids(run) <= current:
                    is_done = not dry_run and await rewrite(run)
                    report.resealed += is_done
                    report.left += not is_done
            progress(examined := examined + len(entries))
        outcome |= {"resealed": report.resealed, "left": report.left}
    return report
