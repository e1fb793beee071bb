"""What a store writes atomically: versions of runs and of small records."""

from typing import Final, Literal, NamedTuple, Protocol, get_args

from msgspec import Raw, Struct

from jobledger.model.indexes import Position, awaits_start
from jobledger.model.run import Run, Stored, expired

RecordKind = Literal[
    "guard",
    "lock",
    "worker",
    "schedule",
    "cooldown",
    "marker",
    "limits",
    "permits",
    "waiter",
    "wakeup",
    "pause",
    "monitor",
    "audit",
    # A Celery task to publish: see `model/reported/celery_sends.py`.
    "send",
    # Of automations, with "cooldown": see `model/alerts.py`.
    "suppressed",
    "digest",
    "failing",
    # Of trends: see `model/trends`.
    "counting",
    "receipt",
    "ending",
    "deletion",
    "minute",
    "hour",
    "day",
]
RECORD_KINDS: Final[tuple[RecordKind, ...]] = get_args(RecordKind)


class RecordKey(NamedTuple):
    """Names one small record."""

    kind: RecordKind
    # 32 hex digits: `text.digest` of whatever names the record.
    id: str


class Record(Stored, frozen=True):
    """A small record, whose JSON `body` means nothing to a store. It never expires by itself."""

    kind: RecordKind
    id: str
    # Its kind is listed by this, newest first. With `revision` it names one version.
    time: int
    revision: int
    body: Raw

    @property
    def key(self) -> RecordKey:
        return RecordKey(self.kind, self.id)

    @property
    def position(self) -> Position:
        return Position(self.time, self.id)


class RunVersion(Protocol):
    """What a store must know of a stored run to check the condition of a write."""

    @property
    def created_at(self) -> int: ...
    @property
    def revision(self) -> int: ...
    @property
    def expires_at(self) -> int | None: ...


class RecordVersion(Protocol):
    """What a store must know of a stored small record to check the condition of a write."""

    @property
    def time(self) -> int: ...
    @property
    def revision(self) -> int: ...


class RunWrite(Struct, frozen=True, gc=False):
    """A conditional write of a run: it replaces `before`, or creates the run if that is None.

    To replace, the store must hold an unexpired run with the `created_at` and `revision` of
    `before`. To create, it must hold nothing under the id, not even an expired run.
    """

    before: Run | None
    after: Run

    def fits(self, held: RunVersion | None, now: int) -> bool:
        if (before := self.before) is None or held is None:
            return before is None and held is None
        same = held.created_at == before.created_at and held.revision == before.revision
        return same and not expired(held.expires_at, now)


class RecordWrite(Struct, frozen=True, gc=False):
    """A conditional write of a small record: `before` None creates, and `after` None deletes.

    The store must hold a record with the `time` and `revision` of `before`, or none if it is None.
    """

    before: Record | None
    after: Record | None

    @property
    def key(self) -> RecordKey:
        record = self.before or self.after
        assert record is not None
        return record.key

    def fits(self, held: RecordVersion | None) -> bool:
        if (before := self.before) is None or held is None:
            return before is None and held is None
        return held.time == before.time and held.revision == before.revision


class Change(Struct, frozen=True, gc=False):
    """A transaction: writes that all land or all fail. Each run and record appears once."""

    runs: tuple[RunWrite, ...] = ()
    records: tuple[RecordWrite, ...] = ()

    @property
    def makes_work(self) -> bool:
        return any(awaits_start(write.after) for write in self.runs)

    def __add__(self, other: "Change") -> "Change":
        """Both as one. A record that this deletes and `other` creates is replaced in one write."""
        if not (self.records and other.records):
            return Change(self.runs + other.runs, self.records + other.records)
        created = {write.key: write for write in other.records if write.before is None}
        passed_on = {it.key for it in self.records if it.after is None} & created.keys()
        records = (
            *(
                RecordWrite(it.before, created[it.key].after) if it.key in passed_on else it
                for it in self.records
            ),
            *(it for it in other.records if it.key not in passed_on),
        )
        return Change(self.runs + other.runs, records)
