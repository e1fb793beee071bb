"""The small records behind automations' cooldowns, counts and digests.

A trigger that opens a cooldown writes its record. One that comes during a cooldown only reads
that, and writes a wake-up of its own, so a storm of failures makes no two workers conflict. A sweep
moves the wake-ups into the rule's `Tally` and the cooldown's `Digest`.
"""

from msgspec import Raw, json

from jobledger.model.changes import Record, RecordKey, RecordWrite
from jobledger.model.run import Stored
from jobledger.model.text import digest
from jobledger.model.unreadable import read_or

# The values of a rule's `group_by`, by name.
Group = dict[str, str | None]

# A rule has this many cooldown records for its groups, however many groups there are.
GROUP_SLOTS = 128
_SLOTS_TRIED = 8


class Tally(Stored, frozen=True):
    """How many triggers a rule has suppressed."""

    since: int = 0
    count: int = 0
    # Those of them that are in no digest.
    undigested: int = 0


class Cooldown(Stored, frozen=True):
    end: int
    # None for the cooldown of the whole rule, which groups without a free slot also share.
    group: Group | None = None
    # The rule's tally when the cooldown began, from which the next message tells what was missed.
    tally: Tally = Tally()


class Subject(Stored, frozen=True):
    """What a message says of the run or the worker that triggered a rule."""

    summary: str
    placeholders: dict[str, str | None]
    # The identities of those who caused the trigger, and who so ask for the rule's run.
    askers: tuple[str, ...] = ()


class Digest(Stored, frozen=True):
    """The triggers that one cooldown has suppressed. It is removed when its message is written."""

    rule: str
    group: Group | None
    # Tells it from a second digest of the same cooldown, of triggers that were stored late.
    identity: str
    count: int
    first_at: int
    last_at: int
    last: Subject


def cooldown_key(rule: str) -> RecordKey:
    return RecordKey("cooldown", digest(rule))


def group_keys(rule: str, group: Group) -> list[RecordKey]:
    """The slots in which the group's cooldown may be, as in a hash table."""
    number = int(_digest_of(group), 16)
    slots = ((number >> 16 * n) % GROUP_SLOTS for n in range(_SLOTS_TRIED))
    return [RecordKey("cooldown", digest(rule, str(slot))) for slot in slots]


def tally_key(rule: str) -> RecordKey:
    return RecordKey("suppressed", digest(rule))


def digest_key(rule: str, cooldown: Cooldown) -> RecordKey:
    return RecordKey("digest", digest(rule, _digest_of(cooldown.group), str(cooldown.end)))


def failing_key(rule: str, job: str) -> RecordKey:
    """The record exists while the job fails. It has the time and id of a recent failed run."""
    return RecordKey("failing", digest(rule, job))


def read_cooldown(record: Record) -> Cooldown:
    """A record from format 1 holds only the end, or nothing."""
    body = read_or(0, record, Cooldown | int | None)
    return body if isinstance(body, Cooldown) else Cooldown(body or record.time)


def read_tally(record: Record | None) -> Tally:
    return read_or(Tally(), record, Tally)


def read_digest(record: Record) -> Digest:
    return json.decode(record.body, type=Digest)


def rewrite(key: RecordKey, before: Record | None, time: int, body: object) -> RecordWrite:
    revision = before.revision + 1 if before else 1
    return RecordWrite(before, Record(*key, time, revision, Raw(json.encode(body))))


def _digest_of(group: Group | None) -> str:
    return digest(json.encode(group, order="sorted").decode())
