"""Finds the runs that hold secrets, and warns of those that are in clear or cannot be opened."""

from collections import Counter
from collections.abc import AsyncIterator, Sequence

from jobledger.ledger.core import paging
from jobledger.ledger.core.ledger import Ledger
from jobledger.ledger.core.listing import sweep
from jobledger.model import search
from jobledger.model.indexes import Index, Summary
from jobledger.model.run import Run
from jobledger.model.sealing import key_ids
from jobledger.model.upgrades import UPGRADE_COMMAND

_NEWEST_RUNS = 1000


async def among(ledger: Ledger, entries: Sequence[Summary]) -> AsyncIterator[Run]:
    """Those of the entries' runs that hold a secret. Most others are not read."""
    ids = list(await ledger.store.sift_runs([it.id for it in entries], search.SECRET_CLUES))
    for first in range(0, len(ids), paging.SLICE):
        for run in await ledger.store.get_runs(ids[first : first + paging.SLICE], ledger.clock()):
            if run is not None and key_ids(run):
                yield run


async def findings(ledger: Ledger, *, read_all: bool) -> AsyncIterator[tuple[str, str, str]]:
    """For `doctor`: each finding's code, its message, and its name for `acknowledged_warnings`."""
    counts, jobs, examined, known = Counter[str | None](), set(), 0, ledger.keyring.ids
    async for entries in sweep(ledger, Index("created")):
        async for run in among(ledger, entries):
            counts.update(keys := key_ids(run))
            if None in keys:
                jobs.add(run.job)
        if (examined := examined + len(entries)) >= _NEWEST_RUNS and not read_all:
            break
    if clear := counts.pop(None, 0):
        steps = [f"run `{UPGRADE_COMMAND}`"] if ledger.format == 1 else []
        steps += [] if known else ["set secret_keys"]
        message = (
            f"runs ({clear:,} or more, of {', '.join(sorted(jobs)[:5])}) have secrets in clear in "
            f"the store and its backups: {', '.join([*steps, 'run `jobledger reseal`'])}"
        )
        yield "secrets_in_clear", message, ""
    # Without any key this may be an operator's laptop, which says nothing about the workers.
    for key_id in sorted(filter(None, counts.keys() - known)) if known else ():
        message = (
            f"runs ({counts[key_id]:,} or more) are sealed with the key {key_id}, which is not in "
            "secret_keys, so they cannot start or be rerun: add it, and run `jobledger reseal`"
        )
        yield "secret_key_missing", message, f"secret_key_missing:{key_id}"
