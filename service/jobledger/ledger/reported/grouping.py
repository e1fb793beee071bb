"""Writes reported runs several to a change, which then share one follow-up record for trends."""

import asyncio
from collections.abc import Iterable

from jobledger.ledger.core.ledger import Ledger
from jobledger.model import effects, limits
from jobledger.model.changes import Change, RunWrite
from jobledger.model.run import Run

# A run without terms takes at most 12 of a change's rows.
GROUP_RUNS = 8
_MOST_BYTES = limits.RUN_BYTES_PER_CHANGE // GROUP_RUNS // 2


async def write_in_groups(
    ledger: Ledger, folded: Iterable[tuple[Run | None, Run, bool]]
) -> set[str]:
    """Takes each run as it was, as it is to be, and whether it may fire rules.

    Returns the ids that it wrote. It leaves those that need more than their own write, and a
    whole group if one of its runs has changed meanwhile.
    """
    # Apart, since a store that is nearly full refuses only new runs.
    new, known = list[RunWrite](), list[RunWrite]()
    for before, after, fires in folded:
        if not _is_small(after) or (before is not None and not _is_small(before)):
            continue
        change = effects.change(before, after)
        if not change.records and not (fires and ledger.automations.pending(after)):
            (new if before is None else known).extend(change.runs)
    groups = [
        tuple(writes[first : first + GROUP_RUNS])
        for writes in (new, known)
        for first in range(0, len(writes), GROUP_RUNS)
    ]
    landed = await asyncio.gather(*(ledger.commit(Change(group)) for group in groups))
    return {it.after.id for group, won in zip(groups, landed, strict=True) if won for it in group}


def _is_small(run: Run) -> bool:
    """Whether it has no terms, no runtime to backfill and no large values."""
    if run.labels or run.parent_id or run.error or run.state == "failed" or run.runtime:
        return False
    return len(run.params) + len(run.result) + len(run.report) <= _MOST_BYTES
