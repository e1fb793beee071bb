"""A job's limits, and the permits by which the runs of one key keep within them.

A run needs a permit to enter its start lane. One record for each key lists the permits that are
out, and is rewritten in the change that grants one, so two replicas cannot both grant the last.
"""

import re
from collections.abc import Iterable
from functools import lru_cache

from msgspec import Raw, field, json
from msgspec.structs import replace

from jobledger.model import limits
from jobledger.model.changes import Record, RecordKey, RecordWrite
from jobledger.model.run import Priority, Run, Stored
from jobledger.model.text import digest
from jobledger.model.times import MAX_TIME, SECOND
from jobledger.model.wakeups import permit_name

_RATE = re.compile(r"\s*([0-9]{1,9})\s*/\s*([smh])\s*")
_PERIODS = {"s": SECOND, "m": 60 * SECOND, "h": 3600 * SECOND}


class Rate(Stored, frozen=True):
    """A rate limit: at most `starts` attempts may start in any `period`."""

    starts: int
    period: int


class Limits(Stored, frozen=True):
    """A job's concurrency and rate limits for each key, as the last process to start set them."""

    max_running: int | None = None
    rate: Rate | None = None


class Permits(Stored, frozen=True):
    """The state of one key of a limit: the permits that are out, and the recent starts."""

    job: str
    # Each permit that is out, and whether its attempt is known to have started.
    out: dict[str, bool] = field(default_factory=dict)
    # When attempts started, for as long as that counts towards the rate.
    starts: tuple[int, ...] = ()
    # The priorities of which due runs may be held.
    waiting: tuple[Priority, ...] = ()
    # The ids of some of the held runs that come next, so that not every grant needs a scan.
    upcoming: tuple[str, ...] = ()

    @property
    def not_started(self) -> list[str]:
        return [name for name, started in self.out.items() if not started]

    def granted(self, runs: Iterable[Run]) -> "Permits":
        return replace(self, out=self.out | {permit_name(run): False for run in runs})

    def started(self, name: str, time: int) -> "Permits":
        if self.out.get(name) is not False:
            return self
        return replace(self, out=self.out | {name: True}, starts=(*self.starts, time))

    def returned(self, name: str, started_at: int | None) -> "Permits":
        known = self if started_at is None else self.started(name, started_at)
        return replace(known, out={it: started for it, started in known.out.items() if it != name})

    def at(self, now: int, rate: Rate | None) -> "Permits":
        """These permits without the starts that no longer count towards the rate."""
        since = now - rate.period if rate else MAX_TIME
        return replace(self, starts=tuple(time for time in self.starts if time > since))

    def room_to_run(self, limit: Limits) -> int:
        """How many more permits `max_running` allows now.

        The key's record lists every permit, so there is a most even without `max_running`.
        """
        return (limit.max_running or limits.MAX_RUNNING) - len(self.out)

    def room_in_rate(self, limit: Limits) -> int:
        """How many more permits the rate allows now.

        A permit whose attempt has not started may start at any moment, so it counts.
        """
        if limit.rate is None:
            return limits.BATCH_ITEMS
        return limit.rate.starts - len(self.starts) - len(self.not_started)

    def look_at(self, now: int, limit: Limits) -> int:
        """When time alone may let another run start, or leave nothing to remember."""
        if (rate := limit.rate) is None:
            return MAX_TIME
        if self.waiting and self.room_in_rate(limit) <= 0:
            return min(self.starts, default=now) + rate.period
        return MAX_TIME if self.out else max(self.starts, default=now) + rate.period


def parse_rate(text: str) -> Rate:
    match = _RATE.fullmatch(text)
    if match is None or not 1 <= int(match[1]) <= limits.MAX_RATE_STARTS:
        raise ValueError(
            f'a rate is 1 to {limits.MAX_RATE_STARTS} starts a second, minute or hour: "10/s", '
            '"100/m" or "500/h"'
        )
    return Rate(int(match[1]), _PERIODS[match[2]])


def with_permit(run: Run) -> Run:
    """This version of a waiting run, with a permit that no other version has had."""
    return replace(run, permit=run.created_at + run.revision)


@lru_cache(maxsize=1024)
def limits_key(job: str) -> RecordKey:
    return RecordKey("limits", digest(job))


def read_limits(record: Record | None) -> Limits:
    return json.decode(record.body, type=Limits) if record else Limits()


def permits_key(limit_key: str) -> RecordKey:
    return RecordKey("permits", limit_key)


def read_permits(record: Record) -> Permits:
    return json.decode(record.body, type=Permits)


def permits_write(
    limit_key: str, before: Record | None, permits: Permits, now: int, look_at: int = MAX_TIME
) -> RecordWrite:
    """Stores `permits`, listed by `look_at`, or removes the record if the key is idle."""
    if not (permits.out or permits.starts or permits.waiting):
        return RecordWrite(before, None)
    # It starts from the time, so that a key's new record cannot pass for one that was removed.
    revision = before.revision + 1 if before else now
    body = Raw(json.encode(permits))
    return RecordWrite(before, Record(*permits_key(limit_key), look_at, revision, body))
