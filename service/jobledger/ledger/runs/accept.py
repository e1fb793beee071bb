"""Stores a drafted run, unless its guard, its job's lock or an earlier request forbids that."""

import asyncio
import json
from typing import Protocol

from msgspec.structs import replace

from jobledger.config.tokens import ANONYMOUS, Caller
from jobledger.ledger.core.conflicts import Conflicts
from jobledger.ledger.core.ledger import Ledger
from jobledger.ledger.reported import celery_outbox
from jobledger.ledger.runs.after import with_awaiting
from jobledger.model import lifecycle, text
from jobledger.model.changes import Change
from jobledger.model.errors import Conflict, Invalid
from jobledger.model.guards import Guard, guard_key, lock_key, read_guard, read_lock
from jobledger.model.holds import hold_of
from jobledger.model.ids import idempotent_id, job_key
from jobledger.model.permits import Permits, permits_key, permits_write, with_permit
from jobledger.model.reported.celery_sends import to_send
from jobledger.model.run import Run
from jobledger.model.times import to_datetime


class Condition(Protocol):
    """A write to another run, without which the new one is not stored."""

    def change(self) -> Change:
        """Raises a `Refusal` if the new run may no longer be stored."""

    async def tried(self, change: Change, *, landed: bool) -> None: ...


def with_key(run: Run, caller: Caller, idempotency_key: str | None, **asked: object) -> Run:
    """The draft under the id that the key determines, with a digest of its request.

    `asked` are further parts of the request. Those that are None leave the digest as it is.
    A caller that is limited to some jobs has keys of its own, apart from those of `job_key`.
    """
    if idempotency_key is None:
        return run
    request = [
        run.job,
        text.parse_json(run.params),
        run.once,
        run.run_at,
        run.labels,
        run.parent_id,
    ]
    if given := {name: value for name, value in asked.items() if value is not None}:
        request.append(given)
    fingerprint = text.digest(json.dumps(request, sort_keys=True))
    if not (caller.may_all("run") or idempotency_key.startswith(job_key(run.job, ""))):
        # No header holds a NUL, so no other caller's key can be the same.
        idempotency_key = f"{caller.identity}\0{idempotency_key}"
    return replace(run, id=idempotent_id(idempotency_key), fingerprint=fingerprint)


async def accept(
    ledger: Ledger,
    run: Run,
    condition: Condition | None = None,
    caller: Caller = ANONYMOUS,
    noted: Change | None = None,
) -> Run:
    """Stores the draft. If a run has its id and its fingerprint, that one is the answer.

    The runs in its `after` must exist for `caller`, and a refusal tells of no other runs.
    `noted` is an audit entry, which is stored only with the run.
    """
    if run.awaiting is not None:
        # Looked for first, since the runs that it waited for may be gone by now.
        if (existing := await _earlier(ledger, run)) is not None:
            return existing
        run = await with_awaiting(ledger, caller, run)
    released: Guard | None = None
    conflicts = Conflicts()
    while True:
        also = None
        if run.executed:
            queued = lifecycle.enqueue(
                replace(run, releases=released.releases) if released else run
            )
        else:
            queued, also = run, to_send(run)
        if run.limit_key is not None:
            queued, also = await _with_first_permit(ledger, queued, run.limit_key)
        if condition is not None:
            also = (required := condition.change()) + (also or Change())
        if noted is not None:
            also = noted + (also or Change())
        written = await ledger.write(None, queued, released=released, also=also)
        if condition is not None:
            await condition.tried(required, landed=written is not None)
        if written:
            if not run.executed:
                celery_outbox.hurry(ledger)
            return written
        # The guard and the lock are read first: if this very run holds them, it is then visible.
        guard = await ledger.record(guard_key(run.once)) if run.once is not None else None
        lock = await ledger.record(lock_key(run.job)) if run.policy.exclusive else None
        if (existing := await _earlier(ledger, run)) is not None:
            return existing
        released = read_guard(guard) if guard else None
        if released is not None and not released.released:
            raise already_ran(caller, released)
        if lock is not None:
            holder = read_lock(lock).run_id
            raise Conflict(
                "job_busy",
                f'job "{run.job}" is exclusive, and its run {holder} is unfinished',
                run_id=holder,
            )
        # An expired run may still hold the id.
        if run.fingerprint is not None:
            await ledger.store.purge([run.id], ledger.clock())
        await conflicts.retry(f"run {run.id}")


async def _earlier(ledger: Ledger, run: Run) -> Run | None:
    existing = await ledger.find(run.id)
    if existing is not None and ledger.keyring.opened(existing).fingerprint != run.fingerprint:
        raise Invalid(
            "idempotency_key_reused",
            "this Idempotency-Key came with a different request before: use a new key",
            run_id=existing.id,
        )
    return existing


async def _with_first_permit(ledger: Ledger, run: Run, limit_key: str) -> tuple[Run, Change | None]:
    """Every limit allows one run, so that of an idle key need not wait for the sweep.

    While there are wake-ups, one may tell of an earlier run that the key's record does not know.
    """
    hold = hold_of(run)
    is_next = hold is not None and hold.kind == "limit" and run.due_at == run.created_at
    if not is_next or any(
        await asyncio.gather(ledger.record(permits_key(limit_key)), ledger.has_wakeups())
    ):
        return run, None
    run = with_permit(run)
    write = permits_write(limit_key, None, Permits(run.job).granted([run]), run.created_at)
    return run, Change(records=(write,))


def already_ran(caller: Caller, guard: Guard) -> Conflict:
    if not caller.knows(guard.job):
        detail = f'"{guard.key}" may run only once, and another job has used it: choose another key'
        return Conflict("already_ran", detail)
    when = f"{to_datetime(guard.created_at):%Y-%m-%d %H:%M:%S} UTC"
    by = f" by {guard.created_by}" if guard.created_by else ""
    return Conflict(
        "already_ran",
        f'"{guard.key}" may run only once, and was submitted{by} at {when} as run {guard.run_id} '
        f"({guard.outcome or 'unfinished'}): release its guard to allow one more run",
        guard=guard,
        run_id=guard.run_id,
    )
