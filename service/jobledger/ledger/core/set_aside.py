"""Keeps records that cannot be decoded out of the way of those that can.

A store returns `Unreadable` in such a record's place. Here it is logged, counted and left out of
the answer, so that batches, lists and sweeps carry on. Nothing is written: the record stays as it
is until an operator repairs or discards it.
"""

import logging
from collections.abc import Awaitable, Callable, Sequence
from functools import cache, partial
from typing import Any, Protocol, TypeVar, cast, get_args

from msgspec import Raw, json
from msgspec.structs import replace

from jobledger.model import limits
from jobledger.model.alerts import Digest
from jobledger.model.audit import AuditEntry
from jobledger.model.changes import Record, RecordKind
from jobledger.model.guards import Guard, Lock
from jobledger.model.indexes import EXPIRE, Index, Span, Summary, Tally, summary
from jobledger.model.logs import LogLine, LogPage
from jobledger.model.monitors import MonitorState
from jobledger.model.pauses import PauseOf
from jobledger.model.permits import Limits, Permits
from jobledger.model.reported.celery_sends import Unsent
from jobledger.model.reported.events import Event, EventIndex
from jobledger.model.reported.report import report_of
from jobledger.model.run import STATES, Claim, Origin, Run
from jobledger.model.schedule_state import ScheduleState
from jobledger.model.text import NULL
from jobledger.model.times import SECOND, Clock
from jobledger.model.trends.endings import FollowUp
from jobledger.model.trends.progress import Progress
from jobledger.model.trends.rollups import STEPS, Rollup
from jobledger.model.unreadable import DECODE_ERRORS, Unreadable
from jobledger.model.waiters import Waiter
from jobledger.model.wakeups import Wakeup
from jobledger.model.workers import WorkerStatus
from jobledger.ports.store import Store

log = logging.getLogger("jobledger.store")

T = TypeVar("T")

# What the body of each kind of small record must be. That of any other kind need only be JSON.
BODY_TYPES: dict[RecordKind, Any] = {
    "guard": Guard,
    "lock": Lock,
    "worker": WorkerStatus,
    "schedule": ScheduleState,
    "limits": Limits,
    "permits": Permits,
    "waiter": Waiter,
    "wakeup": Wakeup,
    "counting": Progress,
    "receipt": set[str],
    "ending": FollowUp,
    "deletion": FollowUp,
    **dict.fromkeys(STEPS, Rollup),
    "pause": PauseOf,
    "monitor": MonitorState,
    "digest": Digest,
    "audit": AuditEntry,
    "send": Unsent,
}
LOST_LINE = "[this line is damaged in the store, and cannot be shown]"

# Sweeps pass over an unreadable run for this long, and then see whether it was repaired.
_RECHECK = 60 * SECOND
_REMEMBERED = 10_000


class ReadableStore(Store, Protocol):
    """A store whose answers hold nothing unreadable.

    `get_runs` gives None for an unreadable run. Where None would be taken for "gone" or "free",
    use `Ledger.find`, which raises, or `SetAside.get_runs`.
    """

    async def get_runs(self, ids: Sequence[str], now: int) -> list[Run | None]: ...

    async def claim(self, lanes: Sequence[str], limit: int, claim: Claim) -> list[Run]: ...

    async def scan_runs(self, index: Index, span: Span) -> list[Summary]: ...

    async def scan_events(self, index: EventIndex, span: Span) -> list[Event]: ...


class SetAside:
    """Remembers the unreadable records that this process has met. Its `store` omits them."""

    def __init__(self, store: Store, clock: Clock, count: Callable[[str], None] | None = None):
        self._store = store
        self._clock = clock
        self._count = count
        # By kind and id, each with the time when it was last met.
        self._met: dict[tuple[str, str], tuple[Unreadable, int]] = {}
        self.store = cast(ReadableStore, _Readable(store, self, clock))

    @property
    def found(self) -> list[Unreadable]:
        """The unreadable records met so far.

        An unreadable run is named once, without its index entries.
        """
        return [
            it
            for (kind, id), (it, _) in self._met.items()
            if kind != "index entry" or ("run", id) not in self._met
        ]

    @property
    def lost(self) -> list[Unreadable]:
        """What its readers went without. An index entry is made up for by reading its run."""
        return [it for it in self.found if it.kind != "index entry"]

    def note(self, it: Unreadable) -> Unreadable:
        if self._met.pop((it.kind, it.id), None) is None and self._count:
            log.error("%s", it)
        self._met[it.kind, it.id] = it, self._clock()
        if len(self._met) > _REMEMBERED:
            del self._met[next(iter(self._met))]
        if self._count:
            self._count(it.kind)
        return it

    def met_lately(self, run_id: str) -> bool:
        met = self._met.get(("run", run_id))
        return met is not None and self._clock() < met[1] + _RECHECK

    async def get_runs(self, ids: Sequence[str], now: int) -> list[Run | Unreadable | None]:
        return [run and self.check_run(run) for run in await self._store.get_runs(ids, now)]

    def check_run(self, run: Run | Unreadable) -> Run | Unreadable:
        if isinstance(run, Unreadable):
            return self.note(run)
        if run.report != NULL:
            try:
                report_of(run)
            except DECODE_ERRORS as error:
                return self.note(Unreadable("run", run.id, error, run.created_at, run.revision))
        if self._met:
            self._met.pop(("run", run.id), None)
        return run

    def check_record(self, record: Record) -> Record | Unreadable:
        try:
            _decoder(record.kind).decode(record.body)
        except DECODE_ERRORS as error:
            cause = error if len(record.body) else "it is damaged"
            return self.note(Unreadable(*record.key, cause, record.time, record.revision))
        return record


class _Readable:
    """Wraps a store as a `ReadableStore`."""

    def __init__(self, store: Store, aside: SetAside, clock: Clock) -> None:
        self._store = store
        self._aside = aside
        self._clock = clock

    def __getattr__(self, name: str) -> Any:
        return getattr(self._store, name)

    async def get_runs(self, ids: Sequence[str], now: int) -> list[Run | None]:
        return [it if isinstance(it, Run) else None for it in await self._aside.get_runs(ids, now)]

    async def claim(self, lanes: Sequence[str], limit: int, claim: Claim) -> list[Run]:
        """Tries again if only unreadable runs were taken, since others may wait behind them."""
        met: set[str] = set()
        while True:
            taken = await self._store.claim(lanes, limit, claim)
            runs = [it for it in map(self._aside.check_run, taken) if isinstance(it, Run)]
            if runs or met.issuperset(it.id for it in taken):
                return runs
            met.update(it.id for it in taken)

    async def scan_runs(self, index: Index, span: Span) -> list[Summary]:
        """A lane is read without its unreadable runs, so that they cannot fill its head."""
        is_work = index.kind == "due" and index.key != EXPIRE

        async def keep(page: Sequence[Summary | Unreadable]) -> list[Summary]:
            entries = [it if isinstance(it, Summary) else await self._rebuilt(it) for it in page]
            return [it for it in entries if it and not (is_work and self._aside.met_lately(it.id))]

        return await _filled(partial(self._store.scan_runs, index), span, keep)

    async def scan_events(self, index: EventIndex, span: Span) -> list[Event]:
        async def keep(page: Sequence[Event | Unreadable]) -> list[Event]:
            for it in page:
                if isinstance(it, Unreadable):
                    self._aside.note(it)
            return [it for it in page if isinstance(it, Event)]

        return await _filled(partial(self._store.scan_events, index), span, keep)

    async def scan_records(self, kind: RecordKind, span: Span) -> list[Record]:
        async def keep(page: Sequence[Record]) -> list[Record]:
            return [it for it in map(self._aside.check_record, page) if isinstance(it, Record)]

        return await _filled(partial(self._store.scan_records, kind), span, keep)

    async def read_logs(self, run_id: str, after: int, limit: int, now: int) -> LogPage:
        """Puts a notice in the place of each line that the store could not decode."""
        page = await self._store.read_logs(run_id, after, limit, now)
        numbers = range(max(after, page.dropped) + 1, page.last + 1)[:limit]
        if len(page.lines) >= len(numbers):
            return page
        lines = dict(page.lines)
        first = next(number for number in numbers if number not in lines)
        self._aside.note(Unreadable("log", run_id, f"line {first} is damaged"))
        notice = LogLine(page.lines[0][1].time if lines else 0, "ERROR", "jobledger", LOST_LINE, 0)
        return replace(page, lines=tuple((n, lines.get(n, notice)) for n in numbers))

    async def tally(self) -> dict[Tally, int]:
        origins, counts = get_args(Origin), await self._store.tally()
        return {it: n for it, n in counts.items() if it.state in STATES and it.origin in origins}

    async def _rebuilt(self, entry: Unreadable) -> Summary | None:
        """An index entry only repeats fields of its run, which may well be whole."""
        self._aside.note(entry)
        [run] = await self.get_runs([entry.id], self._clock())
        return summary(run, entry.time) if run else None


@cache
def _decoder(kind: RecordKind) -> json.Decoder[Any]:
    return json.Decoder(BODY_TYPES.get(kind, Raw))


async def _filled(
    scan: Callable[[Span], Awaitable[Sequence[Any]]],
    span: Span,
    keep: Callable[[Sequence[Any]], Awaitable[list[T]]],
) -> list[T]:
    """Reads on past what `keep` leaves out, since a short page would mean the end of the index."""
    wanted, found = span.limit, []
    while True:
        page = await scan(span)
        found += await keep(page)
        if len(page) < span.limit or len(found) >= wanted:
            return found[:wanted]
        span = replace(span, after=page[-1].position, limit=min(2 * span.limit, limits.BATCH_ITEMS))
