"""Lists guards and the manifest's entries, and releases a guard."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from operator import attrgetter

from jobledger.config.manifest import Entry
from jobledger.config.tokens import Caller
from jobledger.ledger.core import audit, paging, rights, views
from jobledger.ledger.core.conflicts import Conflicts
from jobledger.ledger.core.ledger import Ledger
from jobledger.ledger.core.paging import Page, PageRequest
from jobledger.ledger.runs import actions
from jobledger.model import guards, limits, text
from jobledger.model.changes import Change, Record, RecordWrite
from jobledger.model.errors import Conflict, NotFound
from jobledger.model.guards import Guard
from jobledger.model.run import Run
from jobledger.model.unreadable import Unreadable


@dataclass(slots=True)
class ManifestEntry(views.View):
    """An entry of the manifest, with its guard and its run if it has been run."""

    id: str
    job: str
    params: views.Json
    can_run: bool
    can_preview: bool
    """Whether its job has a preview, which may run also when the guard is spent."""
    guard: views.Guard | None
    """Who ran it and when. It stays after the run's history is gone."""
    run: views.Run | None
    can_release: bool
    """Whether its guard is in a state in which it can be released."""
    version: str
    """A digest of its job and parameters, apart from secrets."""
    changed: bool | None
    """Whether it was edited since it ran. Null if it has not run, or if nothing tells any more."""
    actions: list[str]
    """What this caller may do to it now: run, preview or release. More may come. The `can_` fields
    tell the entry's state, whoever asks."""


async def list_guards(
    ledger: Ledger, caller: Caller, asked: PageRequest, key: str | None = None
) -> Page[Guard]:
    """Lists one page of the guards of jobs that the caller may read, newest first."""

    def is_visible(record: Record) -> bool:
        return caller.may("read", guards.read_guard(record).job)

    if key is not None:
        record = await ledger.record(guards.guard_key(key))
        return Page([guards.read_guard(record)] if record and is_visible(record) else [], None)
    scan = partial(ledger.store.scan_records, "guard")
    found = await paging.page("guards", asked, scan, attrgetter("position"), is_visible)
    return Page([guards.read_guard(record) for record in found.items], found.next_cursor)


async def show(ledger: Ledger, caller: Caller, guard: Guard) -> views.Guard:
    """The guard, with whether this caller may release it now."""
    can_release = False
    if caller.may("admin", guard.job) and not guard.released:
        with suppress(Unreadable):
            can_release = not await _run_is_unfinished(ledger, guard)
    return views.Guard.of(guard, can_release=can_release)


async def _run_is_unfinished(ledger: Ledger, guard: Guard) -> bool:
    # An unfinished reported run is pruned with its events, and nothing could then cancel it.
    return guard.outcome is None and await ledger.find(guard.run_id) is not None


async def release(
    ledger: Ledger, key: str, reason: str, caller: Caller, run_id: str | None = None
) -> Guard:
    """Releases a run-once key's guard, which allows one more run.

    Releasing a released guard changes nothing. With `run_id`, a guard of another run is refused.
    """
    conflicts, by = Conflicts(), caller.signature
    while record := await ledger.record(guards.guard_key(key)):
        guard = guards.read_guard(record)
        if not caller.knows(guard.job):
            break
        rights.require(caller, "admin", guard.job)
        if run_id not in (None, guard.run_id):
            raise Conflict(
                "guard_changed",
                f'"{key}" now guards run {guard.run_id}, which is not the run that you named: '
                "look at that one before you release it",
                guard=guard,
                run_id=guard.run_id,
            )
        if guard.released:
            return guard
        if await _run_is_unfinished(ledger, guard):
            raise Conflict(
                "run_unfinished",
                f'run {guard.run_id} of "{key}" is unfinished: wait for it, or cancel it',
                guard=guard,
                run_id=guard.run_id,
            )
        guard = guards.release(guard, ledger.clock(), by, text.storable(reason, limits.KEY_BYTES))
        change = Change(records=(RecordWrite(record, guards.guard_record(guard)),))
        detail = {"run_id": guard.run_id, "outcome": guard.outcome}
        change += audit.entry(
            ledger, by, "guard.release", key, job=guard.job, reason=reason, detail=detail
        )
        if await ledger.commit(change):
            return guard
        await conflicts.retry(f'the guard "{key}"')
    raise NotFound(
        "guard_not_found",
        f'there is no guard "{text.name(key)}": a manifest entry\'s is {guards.MANIFEST_PREFIX}ID',
    )


async def list_manifest(ledger: Ledger, caller: Caller) -> list[ManifestEntry]:
    """Lists the manifest's entries, each with its guard and its run."""
    entries = [it for it in ledger.deployment.manifest.values() if caller.may("read", it.job.name)]
    return await asyncio.gather(*(_entry(ledger, caller, entry) for entry in entries))


async def _entry(ledger: Ledger, caller: Caller, entry: Entry) -> ManifestEntry:
    guard = run = None
    can_run = can_release = False
    with suppress(Unreadable):
        record = await ledger.record(guards.guard_key(entry.guard_key))
        guard = guards.read_guard(record) if record else None
        can_run = guard is None or guard.released
        # The entry may have named another job when it ran.
        if guard is not None and not caller.may("read", guard.job):
            guard = None
        run = await ledger.find(guard.run_id) if guard else None
        can_release = guard is not None and not can_run and (bool(guard.outcome) or run is None)
    version, ran = entry.version, _version_that_ran(guard, run)
    may_run = caller.may("run", entry.job.name)
    allowed = {
        "run": may_run and can_run,
        "preview": may_run and entry.job.options.preview,
        "release": can_release and guard is not None and caller.may("admin", guard.job),
    }
    return ManifestEntry(
        entry.id,
        entry.job.name,
        entry.params.shown,
        can_run,
        entry.job.options.preview,
        views.Guard.of(guard) if guard else None,
        await actions.show(ledger, caller, run) if run and rights.sees(caller, run) else None,
        can_release,
        version,
        None if ran is None else ran != version,
        [action for action, is_allowed in allowed.items() if is_allowed],
    )


def _version_that_ran(guard: Guard | None, run: Run | None) -> str | None:
    """A guard from format 1 has no version, and then only its run tells."""
    if run is None:
        return guard.entry_version if guard else None
    shown = run.params if run.masked_params == text.NULL else run.masked_params
    return run.entry_version or guards.entry_version(run.job, shown)
