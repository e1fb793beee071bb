"""What trends count of a finished run, and the follow-up records that tell the counter of it.

Most executed runs are counted from the index of finished runs, and cost their worker nothing. A
run that the index cannot be trusted for gets a follow-up record in the same change as its write.
"""

import secrets
from collections.abc import Sequence

from msgspec import Raw, json
from msgspec.structs import replace

from jobledger.model.changes import Record, RecordKind, RunWrite
from jobledger.model.error_groups import error_group
from jobledger.model.limits import DETAIL_BYTES
from jobledger.model.run import Error, Run, State, Stored
from jobledger.model.text import storable
from jobledger.model.times import SECOND
from jobledger.model.waiting import first_due_at

# The counter reads the index up to this long ago.
INDEX_DELAY = SECOND
# A run that is kept for less may be gone before the counter reads it.
_SHORTEST_KEPT = 3600 * SECOND


class Failure(Stored, frozen=True, array_like=True):
    group: str
    type: str
    message: str


class Ending(Stored, frozen=True, array_like=True):
    """How and when one run ended."""

    run_id: str
    job: str
    time: int
    state: State
    duration: int | None = None
    wait: int | None = None
    failure: Failure | None = None


class FollowUp(Stored, frozen=True):
    """The body of an `ending` record, or with only `new`, of a `deletion` record.

    An `ending` replaces what was counted for its run. A `deletion` stands in for an entry of the
    index, which may or may not have been counted.
    """

    old: Ending | None = None
    new: Ending | None = None
    # Of other runs that were written in the same change, and had not been counted before.
    more: tuple[Ending, ...] = ()

    @property
    def runs(self) -> int:
        return 1 + len(self.more)


read_follow_up = json.Decoder(FollowUp).decode


def ending_of(run: Run) -> Ending | None:
    """What trends count of the run. None if it is unfinished, or a preview."""
    if run.finished_at is None or run.preview:
        return None
    duration = wait = failure = None
    if run.started_at is not None:
        duration = max(0, run.finished_at - run.started_at)
        wait = max(0, run.started_at - first_due_at(run))
    if (group := error_group(run)) is not None:
        error = run.error or Error("", "")
        failure = Failure(group, error.type, storable(error.message, DETAIL_BYTES))
    return Ending(run.id, run.job, run.finished_at, run.state, duration, wait, failure)


def counts_from_index(run: Run) -> bool:
    """Whether the run is counted from the index. One of format 1 is counted by `upgrade`."""
    return run.executed and run.format > 1 and not run.counted_apart


def expires_early(finished_at: int, expires_at: int | None) -> bool:
    return expires_at is not None and expires_at - finished_at < _SHORTEST_KEPT


def followed_up(write: RunWrite, now: int) -> tuple[RunWrite, Record | Ending | None]:
    """A write of format 2 as it must be stored, and the follow-up record that goes with it.

    A run's first ending has none of its own: give those of a change to `first_endings`.
    """
    before, after = write.before, write.after
    if after.preview:
        return write, None
    if before is not None and before.finished_at is not None and counts_from_index(before):
        if after.expires_at != 0:
            return write, None
        gone = FollowUp(new=ending_of(before))
        return write, _record("deletion", gone, after.revision, before.finished_at)
    if not after.counted_apart:
        # A run of format 1 that is deleted before `upgrade` reaches it enters no trend.
        if (
            after.finished_at is None
            or after.expires_at == 0
            or _ends_plainly(write, after.finished_at, now)
        ):
            return write, None
        write = RunWrite(before, replace(after, counted_apart=True))
    old = ending_of(before) if before is not None and before.counted_apart else None
    new = ending_of(after)
    if old is None:
        return write, new
    return write, None if old == new else _record("ending", FollowUp(old, new), after.revision, now)


def first_endings(endings: Sequence[Ending], now: int) -> Record:
    return _record("ending", FollowUp(None, endings[0], tuple(endings[1:])), 0, now)


def _ends_plainly(write: RunWrite, finished_at: int, now: int) -> bool:
    """Whether an executed run ends just now, and stays for long enough to be read."""
    return (
        write.after.executed
        and write.before is not None
        and write.before.finished_at is None
        and now - finished_at < INDEX_DELAY // 2
        and not expires_early(finished_at, write.after.expires_at)
    )


def _record(kind: RecordKind, body: FollowUp, revision: int, time: int) -> Record:
    """A follow-up record. Its id is unique, even if the run is deleted and reported again."""
    # The revision comes first, to order the follow-ups that a run gets in one microsecond.
    id = f"{revision % 16**8:08x}{secrets.token_hex(12)}"
    return Record(kind, id, time, 1, Raw(json.encode(body)))
