"""Lists and searches runs, newest first."""

from collections import Counter
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from functools import partial
from operator import attrgetter
from typing import Literal

from jobledger.config.tokens import Caller, Scope
from jobledger.ledger.core import paging, rights, waits
from jobledger.ledger.core.ledger import Ledger
from jobledger.ledger.core.paging import PageRequest
from jobledger.model import codec, limits, search, terms, text
from jobledger.model.builtin import BULK_JOB
from jobledger.model.changes import Record, RecordKind
from jobledger.model.error_groups import error_group
from jobledger.model.indexes import Index, Span, Summary
from jobledger.model.run import FINISHED, STATES, WAITING, Run, State, expired

Order = Literal["created", "finished"]

_EVERYTHING = Span(limits.BATCH_ITEMS)
# What a run takes from the scan budget if it is read and does not fit.
_WASTED_READ_COST = 4
_POSITION = attrgetter("position")
# How many jobs' indexes a list merges at most, and how many of them it reads at a time.
_MOST_JOBS_MERGED = 100
_JOBS_AT_ONCE = 5


@dataclass(frozen=True, slots=True)
class Filter:
    """Which runs a list shows. A field that is empty allows any."""

    states: frozenset[State] = frozenset()
    job: str | None = None
    origin: str | None = None
    labels: tuple[tuple[str, str], ...] = ()
    parent_id: str | None = None
    queue: str | None = None
    worker: str | None = None
    waiting_for: waits.WaitKind | None = None
    # Text in the id, job, parameters, result or error.
    q: str | None = None
    error_group: str | None = None
    preview: bool | None = None

    def may_fit(self, entry: Run | Summary) -> bool:
        """The tests that an index entry is enough for."""
        return (
            (not self.states or entry.state in self.states)
            and self.job in (None, entry.job)
            and self.origin in (None, entry.origin)
            and self.queue in (None, entry.queue)
            and (self.waiting_for is None or entry.state in WAITING)
            and (self.error_group is None or entry.state == "failed")
            and (not self.labels or all(entry.labels.get(k) == v for k, v in self.labels))
        )

    def fits(self, run: Run, ledger: Ledger) -> bool:
        if self.waiting_for is not None:
            wait = waits.waiting_for(run, ledger.clock(), ledger.pauses)
            if wait is None or wait.kind != self.waiting_for:
                return False
        return (
            self.may_fit(run)
            and self.parent_id in (None, run.parent_id)
            and self.worker in (None, run.worker)
            and self.preview in (None, run.preview)
            and (self.error_group is None or self.error_group == error_group(run))
            and (not self.q or search.mentions(run, self.q))
        )


@dataclass(slots=True)
class Found:
    """A page of runs, and how far the search for them got."""

    items: list[Run]
    next_cursor: str | None
    # How many index entries it passed, and the time of the last, unless the list ends here.
    scanned: int
    scanned_to: int | None


class _Visible:
    """The part of a list that a caller may see, and the fastest way to it."""

    def __init__(self, caller: Caller, scopes: Sequence[Scope]) -> None:
        self._caller = caller
        self._scopes = scopes
        self._is_all = any(map(caller.may_all, scopes))
        self._of_job: dict[str, bool] = {BULK_JOB: True}

    def entries(self, entries: Sequence[Summary]) -> Sequence[Summary]:
        """Keeps bulk runs too, since an index entry does not say whose they are."""
        return entries if self._is_all else [it for it in entries if self._has_job(it.job)]

    def has(self, run: Run, wanted: Filter) -> bool:
        if (wanted.q or wanted.labels) and not rights.allows(self._caller, "read", run):
            # Otherwise a count of matches would give away the values that it may not read.
            return rights.submitted(self._caller, run) and run.parent_id is None
        return self._is_all or any(rights.allows(self._caller, it, run) for it in self._scopes)

    async def job_indexes(
        self, ledger: Ledger, wanted: Filter, usual: Sequence[Index]
    ) -> list[Index] | None:
        """The indexes of the caller's jobs, if merging them reads fewer entries than `usual`."""
        if wanted.job is not None and not self._has_job(wanted.job):
            # Not read, since a cursor in an empty page would show that the job has runs.
            return []
        if self._is_all or usual[0].kind not in ("created", "state"):
            return None
        states = {it.key for it in usual} if usual[0].kind == "state" else STATES
        own, in_usual = Counter[str](), 0
        for tally, count in (await ledger.store.tally()).items():
            in_usual += count * (tally.state in states)
            if self._has_job(tally.job):
                own[tally.job] += count
        is_cheaper = len(own) <= _MOST_JOBS_MERGED and len(own) * own.total() < in_usual
        return [Index("job", job) for job in own] if is_cheaper else None

    def _has_job(self, job: str) -> bool:
        if job not in self._of_job:
            self._of_job[job] = any(self._caller.may(scope, job) for scope in self._scopes)
        return self._of_job[job]


async def list_runs(
    ledger: Ledger,
    caller: Caller,
    wanted: Filter,
    order: Order,
    asked: PageRequest,
    scopes: Sequence[Scope] = ("read",),
) -> Found:
    """Lists one page of the runs on which the caller has one of the scopes.

    It filters index entries, and reads only the runs that may fit. The page ends when it is
    full, or when `paging.SCAN_BUDGET` is spent.
    """
    now, after = ledger.clock(), paging.decode_cursor(order, asked.cursor)
    indexes = _indexes(wanted, order, has_terms=ledger.indexes_built)
    visible = _Visible(caller, scopes)
    by_job = await visible.job_indexes(ledger, wanted, indexes)
    scans = [partial(ledger.store.scan_runs, it) for it in (indexes if by_job is None else by_job)]
    scan = paging.merged(scans, _POSITION, _JOBS_AT_ONCE if by_job else 1)
    runs: list[Run] = []
    room, budget, scanned = paging.PAGE_BYTES, paging.SCAN_BUDGET, 0
    # One more than is wanted shows whether the list goes on.
    size = min(asked.limit + 1, limits.BATCH_ITEMS)

    def ending_with(last: Summary) -> Found:
        passed = scanned + len(visible.entries(entries[: entries.index(last) + 1]))
        return Found(runs, paging.encode_cursor(order, last.position), passed, last.time)

    async with paging.reading():
        while asked.since <= asked.until:
            entries = await scan(Span(size, after, asked.since, asked.until))
            candidates = await _candidates(ledger, wanted, seen := visible.entries(entries), now)
            for first in range(0, len(candidates), paging.SLICE):
                part = candidates[first : first + paging.SLICE]
                read = await ledger.store.get_runs([entry.id for entry in part], now)
                for entry, run in zip(part, read, strict=True):
                    if run is None or not (wanted.fits(run, ledger) and visible.has(run, wanted)):
                        budget -= _WASTED_READ_COST
                        continue
                    runs.append(run)
                    room -= len(codec.encode(run))
                    is_last = entry is candidates[-1] and len(entries) < size
                    if (len(runs) == asked.limit or room <= 0) and not is_last:
                        return ending_with(entry)
                if budget <= 0 and part[-1] is not candidates[-1]:
                    return ending_with(part[-1])
            if len(entries) < size:
                return Found(runs, None, scanned + len(seen), None)
            if (budget := budget - size * len(by_job or [scan])) <= 0:
                return ending_with(entries[-1])
            after, scanned = entries[-1].position, scanned + len(seen)
            size = min(size * 4, limits.BATCH_ITEMS)
    return Found([], None, 0, None)


async def _candidates(
    ledger: Ledger, wanted: Filter, entries: Sequence[Summary], now: int
) -> list[Summary]:
    """The entries whose runs are worth reading."""
    kept = [it for it in entries if not expired(it.expires_at, now) and wanted.may_fit(it)]
    if kept and wanted.q and (words := search.clues(wanted.q)):
        passed = set(await ledger.store.sift_runs([it.id for it in kept], words))
        return [it for it in kept if it.id in passed]
    return kept


def sweep(
    ledger: Ledger, index: Index, span: Span = _EVERYTHING
) -> AsyncIterator[Sequence[Summary]]:
    """Every entry of an index, in batches. It moves on whether or not the caller removes them."""
    return paging.batches(partial(ledger.store.scan_runs, index), _POSITION, span)


def sweep_records(
    ledger: Ledger, kind: RecordKind, span: Span = _EVERYTHING
) -> AsyncIterator[Sequence[Record]]:
    return paging.batches(partial(ledger.store.scan_records, kind), _POSITION, span)


def _indexes(wanted: Filter, order: Order, *, has_terms: bool) -> list[Index]:
    """The indexes that together hold the wanted runs, and the fewest others."""
    if order == "finished":
        return [Index("finished")]
    if has_terms and wanted.parent_id is not None:
        term = terms.child_term if wanted.origin == "child" else terms.parent_term
        return [Index("term", term(wanted.parent_id))]
    if has_terms and wanted.error_group is not None:
        return [Index("term", terms.error_term(wanted.error_group))]
    if has_terms and wanted.waiting_for == "approval":
        return [Index("term", terms.AWAITS_APPROVAL)]
    # Unfinished runs are few, so their state narrows a list more than a label or a job does.
    states = WAITING if wanted.waiting_for else wanted.states
    is_few = bool(states) and not states & FINISHED
    if has_terms and wanted.labels and not is_few:
        return [
            Index("term", terms.label_term(*wanted.labels[0])),
            Index("term", terms.MORE_LABELS),
        ]
    if is_few or (states and wanted.job is None):
        # In the order of a run's life, so that one that moves on meanwhile is still met.
        return [Index("state", state) for state in STATES if state in states]
    return [Index("created") if wanted.job is None else Index("job", text.name(wanted.job))]
