"""Reads and writes runs and small records for every use case."""

import time
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from contextlib import asynccontextmanager
from functools import cached_property

from jobledger.config.deployment import Deployment
from jobledger.ledger.core import adapters, migrations, paging, store_urls
from jobledger.ledger.core.arrivals import await_arrival
from jobledger.ledger.core.automations import Automations
from jobledger.ledger.core.batching import Batcher
from jobledger.ledger.core.celery_broker import open_monitor
from jobledger.ledger.core.celery_state import CeleryState
from jobledger.ledger.core.conflicts import Conflicts
from jobledger.ledger.core.formats import StoreFormat
from jobledger.ledger.core.hints import WakeupHints
from jobledger.ledger.core.keyring import Keyring
from jobledger.ledger.core.metrics import Metrics
from jobledger.ledger.core.pauses import Pauses
from jobledger.ledger.core.set_aside import BODY_TYPES, SetAside
from jobledger.ledger.core.watching import Watchers
from jobledger.model import effects, lifecycle, wakeups
from jobledger.model.changes import Change, Record, RecordKey, RecordWrite, RunWrite
from jobledger.model.errors import NotFound
from jobledger.model.guards import Guard
from jobledger.model.ids import is_id
from jobledger.model.indexes import Span
from jobledger.model.logs import LogAppend
from jobledger.model.rows import CHANGE_ROWS, rows_of
from jobledger.model.run import Run
from jobledger.model.text import storable
from jobledger.model.times import Clock
from jobledger.model.trends.endings import Ending, first_endings, followed_up
from jobledger.model.trends.progress import PROGRESS_KEY, read_progress
from jobledger.model.unreadable import Unreadable
from jobledger.model.upgrades import format_2_feature, in_format_2
from jobledger.ports.celery_client import CeleryClient
from jobledger.ports.inbox import ID_PREFIX
from jobledger.ports.schema import FORMAT_VERSION
from jobledger.ports.store import OpenStore, Store


def system_clock() -> int:
    return time.time_ns() // 1000


class Ledger:
    """The use cases' access to the store.

    It batches calls, and adds to each write of a run its guard, lock, wake-ups and rule firings.
    """

    def __init__(self, store: Store, deployment: Deployment, clock: Clock = system_clock) -> None:
        self.deployment = deployment
        self.settings = deployment.settings
        self.clock = clock
        self.keyring = Keyring(self.settings.secret_keys)
        self.metrics = Metrics(deployment.catalog.jobs)
        self.store_format = StoreFormat(self.metrics.timed(store), clock, self.metrics)
        # Its answers may hold `Unreadable`. Those of `store` do not.
        self.raw_store = self.store_format.guarded()
        self.set_aside = SetAside(
            self.raw_store, clock, lambda kind: self.metrics.unreadable.labels(kind).inc()
        )
        self.store = self.set_aside.store
        self.watchers = Watchers(max(0.25, min(store.idle_poll_seconds, 1)))
        self.celery_state = CeleryState()
        self.wakeups = WakeupHints(clock)
        self.pauses = Pauses(self.store, self.store_format, clock, self.metrics)
        self._find: Batcher[str, Run | Unreadable | None] = Batcher(
            lambda ids: self.set_aside.get_runs(ids, self.clock()), paging.SLICE
        )
        # Unlike `record`, it also returns a record that is damaged.
        self.raw_record: Batcher[RecordKey, Record | None] = Batcher(
            lambda keys: self.store.get_records(keys)
        )
        self._has_wakeups: Batcher[None, bool] = Batcher(self._look_for_wakeups)
        self.automations = Automations(
            deployment, self.record, self.pauses, self.store_format, clock
        )
        for rule in deployment.rules:
            self.metrics.suppressed.labels(rule.name)
        self._commit: Batcher[Change, bool] = Batcher(
            lambda changes: self.store.commit(changes, self.clock())
        )
        self._append: Batcher[LogAppend, bool] = Batcher(
            lambda appends: self.store.append_logs(appends, self.clock())
        )

    @cached_property
    def celery(self) -> CeleryClient | None:
        """The client of the monitored Celery app. None if this replica monitors none."""
        return monitor.client if (monitor := open_monitor(self.settings)) else None

    @property
    def format(self) -> int:
        """The store's format. It can rise while the process runs."""
        return self.store_format.number

    @property
    def indexes_built(self) -> bool:
        """Whether every run is in the indexes of format 2. Until then, a filter must scan."""
        return self.store_format.indexes_built

    def require_format(self, what: str) -> None:
        """Refuses `what`, such as "pausing a run", unless the store has the newest format."""
        self.store_format.require(what)

    async def find(self, run_id: str) -> Run | None:
        """Reads a run, or None if there is none. Raises `Unreadable` if it is damaged."""
        if isinstance(run := await self._find(run_id), Unreadable):
            raise run
        return run

    async def find_readable(self, run_id: str) -> Run | None:
        """Reads a run, or None if there is none or it is damaged. It is for sweeps."""
        return run if isinstance(run := await self._find(run_id), Run) else None

    async def readable(self, run_ids: Iterable[str]) -> list[Run]:
        """Those of these runs that exist and are not damaged, in order."""
        return [run for run in await self._find.all(run_ids) if isinstance(run, Run)]

    async def record(self, key: RecordKey) -> Record | None:
        """Reads a small record, or None if there is none.

        Raises `Unreadable` if the record's body is not of the type that its kind must have.
        """
        return self._checked(await self.raw_record(key))

    async def records(self, *keys: RecordKey) -> list[Record | None]:
        """`record` for several keys, in one call to the store."""
        return list(map(self._checked, await self.raw_record.all(keys)))

    def _checked(self, record: Record | None) -> Record | None:
        if record is not None and record.kind in BODY_TYPES:
            checked = self.set_aside.check_record(record)
            if isinstance(checked, Unreadable):
                raise checked
        return record

    async def has_wakeups(self) -> bool:
        """Whether any wake-up waits for the sweep."""
        return await self._has_wakeups(None)

    async def _look_for_wakeups(self, askers: Sequence[None]) -> list[bool]:
        # PostgreSQL would step over the entry of every wake-up since its last vacuum.
        unswept = Span(1, since=self.wakeups.swept_until)
        return [bool(await self.store.scan_records("wakeup", unswept))] * len(askers)

    async def get(self, run_id: str) -> Run:
        """Reads a run that a caller has named, or raises `NotFound`."""
        run = await self.find(run_id) if is_id(run_id) else None
        if run is None and is_id(run_id) and run_id.startswith(ID_PREFIX):
            await await_arrival(self.store, run_id)
            run = await self.find(run_id)
        if run is None:
            raise run_not_found(run_id)
        return run

    async def commit(self, change: Change) -> bool:
        """Applies a change atomically. False if one of its conditions failed."""
        return await self._apply(change) is not None

    async def add(self, record: Record) -> bool:
        """Creates a small record, unless its key is taken."""
        return await self.commit(Change(records=(RecordWrite(None, record),)))

    async def remove(self, record: Record) -> bool:
        """Deletes a small record, unless it has changed or is gone."""
        return await self.commit(Change(records=(RecordWrite(record, None),)))

    async def _apply(self, change: Change) -> Change | None:
        """Commits `change` with its runs in the store's format, and returns it as it was stored."""
        # So that the format is not one that was read long ago.
        if not (store_format := self.store_format).is_trusted():
            await store_format.check_writable()
        if store_format.number == 1:
            await self._refuse_format_2(change)
        # Not `else`: that check may have found the store upgraded.
        if store_format.number > 1 and change.runs:
            change, deletions = self._in_format_2(change)
            if deletions:
                change += await self._news_for_trends(deletions)
        if change.records:
            now = self.clock()
            change = Change(change.runs, tuple([wakeups.dated(it, now) for it in change.records]))
        if not await self._commit(change):
            return None
        for write in change.runs:
            self.metrics.transition(write.before, write.after)
            self.watchers.notify(write.after.id)
            if write.after.alarm_at is not None:
                self.wakeups.expect(write.after.alarm_at)
        for record in change.records:
            if record.before is None and record.after and record.after.kind == "wakeup":
                self.wakeups.written()
        return change

    def _in_format_2(self, change: Change) -> tuple[Change, list[Record]]:
        """`change` with its runs' error groups, sealed secrets and endings; and its deletions."""
        runs, records, endings, deletions, now = [], change.records, [], [], self.clock()
        for write in change.runs:
            after = in_format_2(write.before, write.after)
            if self.keyring.ids:
                after = self.keyring.sealed(after)
            if after is not write.after:
                write = RunWrite(write.before, after)
            write, follow_up = followed_up(write, now)
            runs.append(write)
            if follow_up is None:
                continue
            if isinstance(follow_up, Ending):
                endings.append(follow_up)
            elif follow_up.kind == "deletion":
                deletions.append(follow_up)
            else:
                records += (RecordWrite(None, follow_up),)
        if endings:
            records += (RecordWrite(None, first_endings(endings, now)),)
        return Change(tuple(runs), records), deletions

    async def _news_for_trends(self, deletions: Sequence[Record]) -> Change:
        """Deleting a run that was counted long ago concerns no trend."""
        settled = read_progress(await self.record(PROGRESS_KEY)).settled
        return Change(records=tuple(RecordWrite(None, it) for it in deletions if it.time > settled))

    async def _refuse_format_2(self, change: Change) -> None:
        """Keeps out of a format-1 store all that the older release would strip or misread."""
        for feature in filter(None, (format_2_feature(write.after) for write in change.runs)):
            await self.store_format.confirm(feature)

    async def append_log(self, append: LogAppend) -> bool:
        accepted = await self._append(append)
        self.watchers.notify(append.run_id)
        return accepted

    async def write(
        self,
        before: Run | None,
        after: Run,
        *,
        released: Guard | None = None,
        also: Change | None = None,
        suppress_rules: bool = False,
        repair: bool = False,
    ) -> Run | None:
        """Writes `after` with its guard, its lock and the rules that it fires.

        Returns the version that was written, or None if a condition failed.
        """
        fires = not suppress_rules and self.automations.pending(after)
        firings = None
        if fires:
            if self.format > 1:
                # Rules may go by its error group.
                after = in_format_2(before, after)
            own = effects.change(before, after, released) + (also or Change())
            after, firings = await self.automations.fire_for_run(after, CHANGE_ROWS - rows_of(own))
        change = effects.change(before, after, released)
        if repair:
            change = effects.rebase(change, [await self.raw_record(w.key) for w in change.records])
        if firings is not None:
            change += firings
        if also is not None:
            change += also
        if (stored := await self._apply(change)) is None:
            return None
        after = stored.runs[0].after
        # More rules matched than one atomic change can hold.
        if fires and self.automations.pending(after):
            await self.fire_pending(after)
        return after

    async def update(
        self,
        run: Run | None,
        decide: Callable[[Run], Run | None],
        *,
        also: Change | None = None,
        suppress_rules: bool = False,
    ) -> Run | None:
        """Writes what `decide` makes of the run, deciding anew whenever another writer was first.

        `decide` gives None to leave the run as it is. `also` is written in the same change. Returns
        the run's latest version, or None if it is gone or has become unreadable.
        """
        repair, conflicts = False, None
        while run is not None and (after := decide(run)) is not None:
            if written := await self.write(
                run, after, also=also, suppress_rules=suppress_rules, repair=repair
            ):
                return written
            stale, run = run, await self.find_readable(run.id)
            if repair := run is not None and run.revision == stale.revision:
                # Nobody else has written it, so trying again may never help.
                conflicts = conflicts or Conflicts()
                await conflicts.retry(f"run {stale.id}")
        return run

    async def fire_pending(self, run: Run) -> Run | None:
        """Fires the rules that match the run as it is."""
        pending = self.automations.pending
        return await self.update(run, lambda r: lifecycle.revise(r) if pending(r) else None)


def run_not_found(run_id: str) -> NotFound:
    return NotFound(
        "run_not_found",
        f'there is no run "{storable(run_id, 200)}": it never existed, expired or was deleted',
    )


async def open_store(url: str, prefix: str, new_format: int = FORMAT_VERSION) -> Store:
    """Connects and applies pending migration steps. A new store is created in `new_format`."""
    scheme, url = store_urls.split(url)
    opener: OpenStore = adapters.load("stores", scheme)
    return await opener(url, prefix, lambda schema: migrations.prepare(schema, new_format))


async def ledger_on(store: Store, deployment: Deployment, clock: Clock) -> Ledger:
    """Makes a ledger on an open store, and reads the store's format and pauses."""
    ledger = Ledger(store, deployment, clock)
    await ledger.store_format.refresh()
    await ledger.pauses.refresh()
    return ledger


@asynccontextmanager
async def open_ledger(deployment: Deployment, clock: Clock = system_clock) -> AsyncIterator[Ledger]:
    """Opens the deployment's store as a ledger, and closes it afterwards."""
    store = await open_store(deployment.settings.store, deployment.settings.store_prefix)
    try:
        yield await ledger_on(store, deployment, clock)
    finally:
        await store.close()
