"""Reruns, cancels or deletes every run that a filter selects, or counts what that would do.

The request is stored as a run of its own, which `worker/bulk_runner.py` executes batch by batch.
"""

import asyncio
import time
from collections import Counter
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Literal, NamedTuple

from msgspec import Raw
from pydantic import TypeAdapter

from jobledger.config.tokens import Caller
from jobledger.ledger.core import audit, listing
from jobledger.ledger.core.ledger import Ledger
from jobledger.ledger.core.paging import PageRequest
from jobledger.ledger.core.views import View, moment
from jobledger.ledger.runs import actions, cancel, delete, submit
from jobledger.ledger.runs.accept import accept, with_key
from jobledger.model import approvals, text
from jobledger.model.builtin import BULK_JOB, SERVICE_QUEUE
from jobledger.model.errors import Conflict, Forbidden, Invalid, Refusal
from jobledger.model.ids import derived_id, new_id
from jobledger.model.run import FINISHED, STATES, Policy, Run
from jobledger.model.times import MAX_TIME, from_datetime

Action = Literal["rerun", "cancel", "delete"]

BATCH_RUNS = 500
_COUNT_SECONDS = 10
_LOG_LINES = 10_000
# Canceling a reported run may open a connection to Celery's broker.
_REPORTED_AT_ONCE = 4


@dataclass(frozen=True, slots=True)
class Plan:
    """What to do, to which runs, and with whose rights. It is the bulk run's parameters."""

    action: Action
    filter: listing.Filter
    author: Caller
    order: listing.Order = "created"
    since: datetime | None = None
    until: datetime | None = None
    # The time of the count that the author confirmed, if there was one.
    as_of: datetime | None = None

    @property
    def bounds(self) -> tuple[int, int]:
        since = from_datetime(self.since) if self.since else 0
        return since, from_datetime(self.until) if self.until else MAX_TIME


_PLAN = TypeAdapter(Plan)


@dataclass(slots=True)
class BulkCount(View):
    count: int
    """How many runs it would act on."""
    skipped: dict[str, int]
    """How many more fit the filter and would be skipped, by the code of the reason."""
    as_of: datetime
    """Send it with the request itself, which then leaves out the runs that came later."""
    next_cursor: str | None
    """Set if the count ran out of time. Send it as `cursor`, with `as_of`, and add the counts."""


class Skip(NamedTuple):
    code: str
    detail: str


class Selection:
    """The runs that a plan applies to: those that fit its filter, and existed at `cutoff`."""

    def __init__(self, ledger: Ledger, plan: Plan, cutoff: int) -> None:
        self._ledger = ledger
        self._plan = plan
        self._cutoff = cutoff
        self._filter = plan.filter
        if plan.action == "cancel" and not plan.filter.states:
            self._filter = replace(plan.filter, states=frozenset(STATES) - FINISHED)

    async def batch(self, cursor: str | None) -> tuple[list[Run], str | None]:
        """The next runs, newest first, and the cursor after them. That is None at the end."""
        since, until = self._plan.bounds
        asked = PageRequest(BATCH_RUNS, cursor, since, min(until, self._cutoff))
        page = await listing.list_runs(
            self._ledger, self._plan.author, self._filter, self._plan.order, asked, ("read", "run")
        )
        return list(filter(self._was_there, page.items)), page.next_cursor

    async def count(self, cursor: str | None = None, seconds: float = _COUNT_SECONDS) -> BulkCount:
        deadline, count, skipped = time.monotonic() + seconds, 0, Counter[str]()
        while True:
            runs, cursor = await self.batch(cursor)
            for run in runs:
                if (obstacle := self._obstacle(run)) is None:
                    count += 1
                else:
                    skipped[obstacle.code] += 1
            if cursor is None or time.monotonic() >= deadline:
                return BulkCount(count, dict(skipped), moment(self._cutoff), cursor)

    def check(self, run: Run) -> None:
        """Raises unless the action may be applied to this version of the run."""
        if not (self._filter.fits(run, self._ledger) and self._was_there(run)):
            raise Conflict("run_changed", f"run {run.id} has changed, and no longer fits")
        actions.refuse(self._obstacle(run), run)

    def _obstacle(self, run: Run) -> actions.Obstacle | None:
        return actions.against_bulk(self._ledger, self._plan.author, self._plan.action, run)

    def _was_there(self, run: Run) -> bool:
        """Whether the run existed at the cutoff and, after a count, was in a state that fits."""
        if run.created_at > self._cutoff:
            return False
        if self._plan.as_of is None:
            return True
        if run.finished_at is not None:
            return run.finished_at <= self._cutoff
        earlier = [it.state for it in run.timeline if it.time <= self._cutoff]
        return not (earlier and self._filter.states) or earlier[-1] in self._filter.states


async def count(ledger: Ledger, plan: Plan, cursor: str | None = None) -> BulkCount:
    """Counts what `start` would do now, and changes nothing."""
    _check(ledger, plan)
    return await Selection(ledger, plan, _cutoff(plan, ledger.clock())).count(cursor)


async def start(ledger: Ledger, plan: Plan, idempotency_key: str | None = None) -> Run:
    """Stores the run that carries out the plan."""
    _check(ledger, plan)
    now, days = ledger.clock(), ledger.settings.run_retention_days
    run = Run(
        *(new_id(now), BULK_JOB, "api", now),
        queue=SERVICE_QUEUE,
        policy=Policy(
            retry_lost=True,
            retry_max_delay=1,
            max_log_lines=_LOG_LINES,
            retention_days=days or None,
        ),
        params=_as_params(plan),
        created_by=plan.author.name,
        askers=approvals.distinct([plan.author.identity]),
    )
    run, noted = with_key(run, plan.author, idempotency_key), None
    if plan.action == "delete":
        asked = text.parse_json(run.params)
        detail = {name: it for name, it in asked.items() if name not in ("action", "author")}
        by, job = plan.author.signature, plan.filter.job
        # A job's team reads its entries, and nothing of a foreign job is deleted.
        job = job if job is not None and plan.author.may("admin", job) else None
        noted = audit.entry(ledger, by, "run.bulk_delete", run.id, job=job, detail=detail)
    return await accept(ledger, run, noted=noted)


class Execution:
    """Applies a bulk run's action to single runs, through the use cases that a request calls."""

    def __init__(self, ledger: Ledger, bulk: Run) -> None:
        self.plan = _PLAN.validate_json(bytes(bulk.params))
        self.selection = Selection(ledger, self.plan, _cutoff(self.plan, bulk.created_at))
        self._ledger = ledger
        self._id = bulk.id
        self._reported = asyncio.Semaphore(_REPORTED_AT_ONCE)

    def is_own(self, run: Run) -> bool:
        """Whether it is the bulk run or one of its reruns, which a slow clock may date earlier."""
        return run.id == self._id or (
            run.parent_id is not None and run.id == self._rerun_id(run.parent_id)
        )

    async def apply(self, run: Run) -> Skip | None:
        """Acts on one run, or says why not. Repeating it acts no second time."""
        ledger, author, check = self._ledger, self.plan.author, self.selection.check
        try:
            if self.plan.action == "delete":
                await delete.hide(ledger, run, check)
            elif self.plan.action == "rerun":
                await self._rerun(run)
            elif run.executed:
                await cancel.cancel_found(ledger, run, author, check)
            else:
                async with self._reported:
                    await cancel.cancel_found(ledger, run, author, check)
        except Refusal as refusal:
            return Skip(refusal.code, str(refusal))
        return None

    async def end_batch(self, applied: list[Run]) -> None:
        if self.plan.action == "delete":
            await self._ledger.store.purge([run.id for run in applied], self._ledger.clock())

    async def _rerun(self, old: Run) -> None:
        # An attempt that was lost before its checkpoint may have made it already.
        if old.rerun_id != (id := self._rerun_id(old.id)):
            self.selection.check(old)
            run = submit.draft_rerun(self._ledger, old, self.plan.author, id=id)
            mark = submit.RerunMark(self._ledger, old, run, self.selection.check)
            await accept(self._ledger, run, mark, self.plan.author)

    def _rerun_id(self, run_id: str) -> str:
        return derived_id("bulk", self._id, run_id)


def _check(ledger: Ledger, plan: Plan) -> None:
    if plan.action == "delete" and "admin" not in plan.author.scopes:
        raise Forbidden("scope_missing", 'deleting runs takes a token with the scope "admin"')
    ledger.require_format("a bulk action")
    since, until = plan.bounds
    if since > until:
        raise Invalid("invalid_request", "filter.since is after filter.until: swap them")


def _cutoff(plan: Plan, now: int) -> int:
    return now if plan.as_of is None else min(from_datetime(plan.as_of), now)


def _as_params(plan: Plan) -> Raw:
    """The plan as JSON. Sets are sorted, so a repeated request has the same fingerprint."""

    def stable(value: object) -> object:
        if isinstance(value, dict):
            return {name: stable(it) for name, it in value.items()}
        if isinstance(value, tuple):
            return [stable(it) for it in value]
        if isinstance(value, datetime):
            return value.isoformat()
        return sorted(value) if isinstance(value, frozenset) else value

    return text.exact_json(stable(_PLAN.dump_python(plan, exclude_defaults=True)))
