"""Submits the child runs of one attempt, and counts the runs that are related to a run."""

import json
from collections import Counter, defaultdict
from collections.abc import Sequence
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
    """Submits one attempt's child runs, under the ids that any other attempt would give them."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._checkpoint: Sequence[object] = ()
        # How many children each job and parameters have got since that checkpoint.
        self._counts: Counter[str] = Counter()
        # By fingerprint, the ids of earlier attempts' children that `_search` has gone past.
        self._passed: defaultdict[str | None, list[str]] = defaultdict(list)

    async def submit(self, parent: Run, request: Request, condition: Condition) -> Run:
        """Stores a child run, or finds the one that an earlier attempt stored.

        Calls must come one at a time. One that fails is not counted, so it can be repeated.
        """
        ledger = self._ledger
        await ledger.store_format.confirm("ctx.submit")
        job = ledger.deployment.catalog.get(request.job)
        request.preview = parent.preview
        draft = draft_request(
            *(ledger, job, request, "child", parent.created_by),
            parent_id=parent.id,
            askers=parent.askers,
        )
        draft = replace(draft, trace=draft.trace or parent.trace)
        # An id is a digest, so no secret may enter it: a short one could be guessed.
        is_masked = parent.masked_checkpoint != text.NULL
        checkpoint = ("secret", parent.secret_saves) if is_masked else (parent.checkpoint,)
        if checkpoint != self._checkpoint:
            self._checkpoint, self._counts, self._passed = checkpoint, Counter(), defaultdict(list)
        saved = checkpoint if is_masked else (text.parse_json(parent.checkpoint),)
        kind = fingerprint = _digest(job.name, request.params, *saved)
        if draft.masked_params != text.NULL:
            kind = _digest(job.name, None, *saved)
            if (earlier := await self._search(parent, kind, fingerprint)) is not None:
                return earlier
        draft = replace(draft, id=self._next_id(parent, kind), fingerprint=fingerprint)
        child = await accept(ledger, draft, condition)
        self._counts[kind] += 1
        return child

    def _next_id(self, parent: Run, kind: str) -> str:
        # With `created_at`, since an idempotency key can give a later run the parent's id.
        return derived_id("child", parent.id, str(parent.created_at), kind, str(self._counts[kind]))

    async def _search(self, parent: Run, kind: str, fingerprint: str) -> Run | None:
        """Finds an earlier attempt's child that has secrets, and reads each such child once.

        Those of one job are simply numbered, and only their sealed fingerprints tell them apart.
        """
        ledger, passed = self._ledger, self._passed[fingerprint]
        while not passed and (run := await ledger.find(self._next_id(parent, kind))) is not None:
            self._passed[ledger.keyring.opened(run).fingerprint].append(run.id)
            self._counts[kind] += 1
        if not passed:
            return None
        found = await ledger.find(passed[0])
        del passed[0]
        return found


def _digest(*asked: object) -> str:
    return text.digest(json.dumps(asked, sort_keys=True))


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
