"""Builds the change that writes a run together with its guard, its lock and its wake-ups."""

from collections.abc import Sequence

from jobledger.model import wakeups
from jobledger.model.changes import Change, Record, RecordWrite, RunWrite
from jobledger.model.guards import Guard, guard_of, guard_record, lock_record
from jobledger.model.run import Run


def change(before: Run | None, after: Run, released: Guard | None = None) -> Change:
    """The write of `after` with its guard, its lock and its wake-ups.

    A new run may take over a `released` guard.
    """
    records = []
    if after.once is not None:
        old_guard = released if before is None else guard_of(before)
        if (new_guard := guard_of(after)) is not None and new_guard != old_guard:
            old_record = guard_record(old_guard) if old_guard else None
            records.append(RecordWrite(old_record, guard_record(new_guard)))
    exclusive = after.policy.exclusive or (before is not None and before.policy.exclusive)
    if exclusive and (old_lock := _lock(before)) != (new_lock := _lock(after)):
        records.append(RecordWrite(old_lock, new_lock))
    for wakeup in wakeups.caused_by(before, after):
        records.append(RecordWrite(None, wakeup))
    return Change((RunWrite(before, after),), tuple(records))


def rebase(planned: Change, stored: Sequence[Record | None]) -> Change:
    """Adapts `planned` to a store that has lost the run's guard or lock, as a failover can.

    `stored` is what the store holds for each record write. A lost guard is written again; a record
    that is now another run's is left alone.
    """
    records = [
        RecordWrite(held, write.after)
        for write, held in zip(planned.records, stored, strict=True)
        if held == write.before or (held is None and write.after is not None)
    ]
    return Change(planned.runs, tuple(records))


def _lock(run: Run | None) -> Record | None:
    return lock_record(run) if run and run.policy.exclusive and not run.finished else None
