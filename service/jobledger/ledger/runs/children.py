"""Submits the child runs of one attempt, and counts the runs that are related to a run."""

import json
from collections import Counter
from dataclasses import dataclass

from msgspec.structs import replace

from jobledger.config.tokens import Caller
from jobledger.ledger.core import paging, rights, views
from jobledger.ledger.core.ledger import Ledger
from jobledger.ledger.core.listing import sweep
from jobledger.ledger.runs.accept import Condition, accept
from jobledger.ledger.runs.submit import Request, draft_request
from jobledger.model import text
from jobledger.model.ids import derived_id
from jobledger.model.indexes import Index
from jobledger.model.run import STATES, Run, expired
from jobledger.model.terms import child_term

_MOST_COUNTED = 100_000


class Children:
    """Submits the child runs of one attempt.

    Gives each submit of an attempt the id that the same submit of another attempt gets.
    """

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._checkpoint = text.NULL
        # How many children each job and parameters have got since that checkpoint.
        self._counts: Counter[str] = Counter()

    async def submit(self, parent: Run, request: Request, condition: Condition) -> Run:
        """Stores a child run, or finds the one that an earlier attempt stored.

        Calls must come one at a time. One that fails is not counted, so it can be repeated.
        """
        ledger = self._ledger
        if ledger.format == 1:
            # An upgrade may have ended a moment ago.
            await ledger.store_format.refresh()
        ledger.require_format("ctx.submit")
        job = ledger.deployment.catalog.get(request.job)
        request.preview = parent.preview
        draft = draft_request(
            *(ledger, job, request, "child", parent.created_by),
            parent_id=parent.id,
            askers=parent.askers,
        )
        if parent.checkpoint != self._checkpoint:
            self._checkpoint, self._counts = parent.checkpoint, Counter()
        asked = [job.name, request.params, text.parse_json(parent.checkpoint)]
        kind = text.digest(json.dumps(asked, sort_keys=True))
        # With `created_at`, since an idempotency key can give a later run the parent's id.
        id = derived_id("child", parent.id, str(parent.created_at), kind, str(self._counts[kind]))
        draft = replace(draft, id=id, fingerprint=kind, trace=draft.trace or parent.trace)
        child = await accept(ledger, draft, condition)
        self._counts[kind] += 1
        return child


@dataclass(slots=True)
class RelatedCounts(views.View):
    """Counts of a run's children and of the runs that it waits for."""

    children: dict[str, int]
    """The runs that this one submitted, by state. Only the newest 100,000 are counted."""
    after: dict[str, int]
    """The runs that this one was submitted `after`, by state. `gone` counts those that are."""


async def count_related(ledger: Ledger, caller: Caller, run_id: str) -> RelatedCounts:
    """Counts a run's children, and the runs in its `after`, by state."""
    run, now = await rights.get_run(ledger, caller, "read", run_id), ledger.clock()
    children = dict.fromkeys(map(str, STATES), 0)
    after, passed = children | {"gone": 0}, 0
    ids: list[str] = text.parse_json(run.after) or []
    async with paging.reading():
        if ledger.format > 1:
            async for entries in sweep(ledger, Index("term", child_term(run.id))):
                for entry in entries:
                    if caller.may("read", entry.job) and not expired(entry.expires_at, now):
                        children[entry.state] += 1
                if (passed := passed + len(entries)) >= _MOST_COUNTED:
                    break
        for first in range(0, len(ids), paging.SLICE):
            for it in await ledger.store.get_runs(ids[first : first + paging.SLICE], now):
                after[it.state if it and rights.allows(caller, "read", it) else "gone"] += 1
    return RelatedCounts(children, after)
