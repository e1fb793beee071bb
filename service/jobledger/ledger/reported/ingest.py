"""Stores events, and then folds them into their runs.

Duplicates are folded too, so a sender that repeats a batch makes up for a crash between the steps.
"""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import chain, compress
from operator import attrgetter
from typing import TypeVar

from msgspec.structs import replace

from jobledger.config.tokens import ANONYMOUS, Caller
from jobledger.ledger.core import paging, views
from jobledger.ledger.core.batching import overlapped
from jobledger.ledger.core.conflicts import Conflicts
from jobledger.ledger.core.ledger import Ledger
from jobledger.ledger.core.workers import update_worker
from jobledger.ledger.reported import celery_logs, reporters
from jobledger.ledger.reported.grouping import write_in_groups
from jobledger.model import limits
from jobledger.model.errors import Refusal
from jobledger.model.indexes import Span
from jobledger.model.reported import celery_events, celery_workers
from jobledger.model.reported.dialects import reread
from jobledger.model.reported.events import EventIndex
from jobledger.model.reported.facts import ParsedEvent
from jobledger.model.reported.report import fold
from jobledger.model.run import Policy, Run
from jobledger.model.times import later
from jobledger.model.unreadable import Unreadable

T = TypeVar("T")

_RUNS_PER_READ = 50


@dataclass(slots=True)
class Rejection(views.View):
    """An event of a batch that was not stored, and why."""

    index: int
    """The event's place in the batch, from 0."""
    detail: str
    code: str
    """Such as `job_not_allowed`, for an event that another token may be able to report."""

    @classmethod
    def of(cls, index: int, refusal: Refusal) -> "Rejection":
        return cls(index, str(refusal), refusal.code)


@dataclass(slots=True)
class Ingested(views.View):
    """What became of a batch of events."""

    accepted: int
    """Events that were new."""
    duplicates: int
    rejected: list[Rejection]
    run_ids: list[str]
    """The reported runs that the events are about, each once, in the order of the batch."""


async def ingest_celery(
    ledger: Ledger,
    sent: Sequence[object],
    *,
    caller: Caller = ANONYMOUS,
    suppress_rules: bool = False,
    received_at: int | None = None,
    monitored: bool = False,
) -> Ingested:
    """Ingests events as Celery emits them.

    `monitored` says that they came through the broker.
    """
    logged: list[celery_logs.LogEvent] = []

    def read(item: object, now: int) -> ParsedEvent | None:
        if celery_logs.is_log(item):
            logged.append(celery_logs.read(item))
            return None
        return None if celery_events.is_own(item) else celery_events.read(item, now)

    outcome = await ingest(
        ledger,
        sent,
        read,
        caller=caller,
        suppress_rules=suppress_rules,
        received_at=received_at,
        monitored=monitored,
    )
    if logged:
        create = partial(ingest_celery, ledger, caller=caller)
        new = await celery_logs.append(ledger, caller, logged, create)
        outcome.accepted += new
        outcome.duplicates += len(logged) - new
    return outcome


async def ingest(
    ledger: Ledger,
    sent: Sequence[T],
    read: Callable[[T, int], ParsedEvent | None],
    *,
    caller: Caller = ANONYMOUS,
    suppress_rules: bool = False,
    received_at: int | None = None,
    monitored: bool = False,
) -> Ingested:
    """Stores a batch of events, and updates their runs and workers.

    `read` takes an item and its time of arrival, and raises a Refusal to reject it.

    `suppress_rules` is for history: no rule fires, now or later, and no worker counts as online.
    """
    now = ledger.clock() if received_at is None else received_at
    outcome = Ingested(0, 0, [], [])

    async def ingest_slice(first: int) -> tuple[list[ParsedEvent], list[str]]:
        """Returns the stored events that tell of workers, and the ids of the runs."""
        nonlocal now
        numbered: list[tuple[int, ParsedEvent]] = []
        for index, item in enumerate(sent[first : first + limits.BATCH_ITEMS], first):
            try:
                parsed = read(item, now)
            except Refusal as refusal:
                outcome.rejected.append(Rejection.of(index, refusal))
                continue
            if parsed is not None:
                numbered.append((index, parsed))
                # Events that have no time of their own keep the order of their batch.
                now += parsed.event.timestamp is None
        of_workers, run_ids = list[ParsedEvent](), list[str]()
        while numbered:
            runs, count = await _read_runs(ledger, [it for _, it in numbered])
            part, numbered = numbered[:count], numbered[count:]
            if not caller.may_all("report"):
                part = await _allowed(ledger, caller, part, runs, outcome)
                runs = {id: runs[id] for _, it in part if (id := it.event.run_id) is not None}
            run_ids += await _store(ledger, part, runs, outcome, suppress_rules)
            of_workers += (it for _, it in part if it.event.type in celery_workers.TYPES)
        return of_workers, run_ids

    # Only a broker's backlog and an import are longer than one slice.
    slices = await overlapped(map(ingest_slice, range(0, len(sent), limits.BATCH_ITEMS)))
    if not suppress_rules:
        await _hear_workers(ledger, chain.from_iterable(events for events, _ in slices), monitored)
    outcome.rejected.sort(key=attrgetter("index"))
    outcome.run_ids = list(dict.fromkeys(chain.from_iterable(run_ids for _, run_ids in slices)))
    counter = ledger.metrics.events
    counter.labels("accepted").inc(outcome.accepted)
    counter.labels("duplicate").inc(outcome.duplicates)
    counter.labels("rejected").inc(len(outcome.rejected))
    return outcome


async def note(ledger: Ledger, run: Run | None, parsed: ParsedEvent) -> None:
    """Adds an event of the service's own to a reported run, or makes a new run of it."""
    [new] = await ledger.store.append_events([parsed.event])
    id = parsed.event.run_id or ""
    await _fold(ledger, id, run, [parsed] if new else [], [] if new else [parsed], False)


def fold_now(
    ledger: Ledger,
    run: Run | None,
    parsed_events: Sequence[ParsedEvent],
    *,
    suppress_rules: bool = False,
) -> tuple[Run, bool] | None:
    """`fold`, with this service's settings and time."""
    settings = ledger.settings
    return fold(
        run,
        parsed_events,
        suppress_rules=suppress_rules,
        policy=Policy(max_log_lines=settings.defaults.max_log_lines),
        # Version 0.1 would leave the lease on a finished run, and then take it for a waiting one.
        lease_until=later(ledger.clock(), settings.lease_seconds) if ledger.format > 1 else None,
    )


async def _read_runs(
    ledger: Ledger, parsed_events: Sequence[ParsedEvent]
) -> tuple[dict[str, Run | None], int]:
    """The runs of as many of the first events as fit in memory together, and how many those are."""
    named = [it.event.run_id for it in parsed_events]
    runs: dict[str, Run | None] = {id: None for id in named if id is not None}
    ids, room = list(runs), paging.PAGE_BYTES
    if len(ids) > _RUNS_PER_READ:
        # In a backlog most runs are new, and one call tells which: every body holds a brace.
        stored = set(await ledger.store.sift_runs(ids, ["{"]))
        ids = [id for id in ids if id in stored]
    for first in range(0, len(ids), _RUNS_PER_READ):
        if room <= 0:
            count = named.index(ids[first])
            return {id: runs[id] for id in named[:count] if id is not None}, count
        part = ids[first : first + _RUNS_PER_READ]
        found = await ledger.store.get_runs(part, ledger.clock())
        runs.update(zip(part, found, strict=True))
        room -= sum(len(it.params) + len(it.result) + len(it.report) for it in found if it)
    return runs, len(named)


async def _allowed(
    ledger: Ledger,
    caller: Caller,
    numbered: Sequence[tuple[int, ParsedEvent]],
    runs: dict[str, Run | None],
    outcome: Ingested,
) -> list[tuple[int, ParsedEvent]]:
    """Keeps the events that a caller with only some jobs may report, and rejects the rest."""
    allowed = await reporters.may_report(ledger, caller, [it for _, it in numbered], runs)
    for (index, _), is_allowed in zip(numbered, allowed, strict=True):
        if not is_allowed:
            outcome.rejected.append(Rejection.of(index, reporters.refusal(caller)))
    return list(compress(numbered, allowed))


async def _store(
    ledger: Ledger,
    numbered: Sequence[tuple[int, ParsedEvent]],
    runs: dict[str, Run | None],
    outcome: Ingested,
    suppress_rules: bool,
) -> list[str]:
    """Stores and folds the events. Returns those of their runs that exist afterwards."""
    executed = {id for id, run in runs.items() if run is not None and run.executed}
    parsed_events = []
    for index, parsed in numbered:
        if parsed.event.run_id in executed:
            detail = f"run {parsed.event.run_id} is executed by jobledger, and takes no events"
            outcome.rejected.append(Rejection(index, detail, "run_not_reported"))
        else:
            parsed_events.append(parsed)
    added = await ledger.store.append_events([parsed.event for parsed in parsed_events])
    outcome.accepted += sum(added)
    outcome.duplicates += len(added) - sum(added)
    sure: dict[str, list[ParsedEvent]] = {id: [] for id in runs if id not in executed}
    doubtful: dict[str, list[ParsedEvent]] = defaultdict(list)
    for parsed, new in zip(parsed_events, added, strict=True):
        event = parsed.event
        if event.run_id is not None:
            # The stored event may differ from a repeat that only its id or its arrival dates.
            as_stored = new or (event.id is None and event.time == event.timestamp)
            (sure if as_stored else doubtful)[event.run_id].append(parsed)

    folds = {
        id: folded
        for id, events in sure.items()
        if id not in doubtful
        and (folded := fold_now(ledger, runs[id], events, suppress_rules=suppress_rules))
    }
    there = {id for id in sure if runs[id] is not None}
    written = await write_in_groups(ledger, ((runs[id], *it) for id, it in folds.items()))

    async def fold_alone(id: str) -> None:
        events, exists = (sure[id], doubtful.get(id, ())), False
        # Its events are kept, and the other runs of the batch are not held up.
        with suppress(Unreadable):
            exists = await _fold(ledger, id, runs[id], *events, suppress_rules, folds.get(id))
        (there.add if exists else there.discard)(id)

    await asyncio.gather(*(fold_alone(id) for id in (*folds, *doubtful) if id not in written))
    return [id for id in sure if id in there or id in written]


async def _fold(
    ledger: Ledger,
    id: str,
    run: Run | None,
    parsed_events: Sequence[ParsedEvent],
    doubtful: Sequence[ParsedEvent],
    suppress_rules: bool,
    folded: tuple[Run, bool] | None = None,
) -> bool:
    """Whether the run exists afterwards. `folded` is the first fold, if that is done already."""
    if doubtful and fold(run, doubtful) is not None:
        parsed_events = [*parsed_events, *await _as_stored(ledger, id, doubtful)]
    spent: tuple[str, ...] = ()
    conflicts = Conflicts()
    while run is None or not run.executed:
        folded = folded or fold_now(ledger, run, parsed_events, suppress_rules=suppress_rules)
        if folded is None:
            return run is not None
        (after, fires), folded = folded, None
        if spent:
            after = replace(after, fired=tuple(dict.fromkeys((*after.fired, *spent))))
        # A late outcome may find that the guard was released, and is no longer this run's.
        repair = after.once is not None
        if await ledger.write(run, after, suppress_rules=not fires, repair=repair):
            return True
        await conflicts.retry(f"run {id}")
        stale, run = run, await ledger.find(id)
        if run == stale:
            spent += await _clear_way(ledger, after)
    return False


async def _as_stored(ledger: Ledger, id: str, repeats: Sequence[ParsedEvent]) -> list[ParsedEvent]:
    keys = {parsed.event.key for parsed in repeats}
    scan = partial(ledger.store.scan_events, EventIndex("run", id))
    found: list[ParsedEvent] = []
    async for events in paging.batches(scan, attrgetter("position"), Span(paging.SLICE)):
        found += [reread(event) for event in events if event.key in keys]
        if len(found) == len(keys):
            break
    return found


async def _clear_way(ledger: Ledger, run: Run) -> tuple[str, ...]:
    """Deals with what a deleted run of this id left. Returns the rules that fired for that one."""
    _, firings = await ledger.automations.fire_for_run(run)
    ids = [write.after.id for write in firings.runs]
    await ledger.store.purge([run.id, *ids], ledger.clock())
    earlier = await asyncio.gather(*map(ledger.find, ids))
    return tuple(firing.labels["automation"] for firing in earlier if firing is not None)


async def _hear_workers(ledger: Ledger, told: Iterable[ParsedEvent], monitored: bool) -> None:
    heard: dict[str, list[ParsedEvent]] = defaultdict(list)
    for parsed in told:
        if parsed.event.source == celery_events.SOURCE:
            heard[parsed.event.worker or ""].append(parsed)
    lease = ledger.settings.lease_seconds
    decide = partial(celery_workers.fold, lease_seconds=lease, monitored=monitored)

    async def hear(name: str) -> None:
        for parsed_events in celery_workers.stretches(heard[name]):
            await update_worker(ledger, name, partial(decide, parsed_events=parsed_events))

    await asyncio.gather(*map(hear, heard))
