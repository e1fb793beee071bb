"""When a schedule is due. Every replica computes the same ticks."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, tzinfo
from itertools import count, takewhile

from cronsim import CronSim, CronSimError

from jobledger.model.times import SECOND, from_datetime, to_datetime


@dataclass(frozen=True)
class Cron:
    expression: str
    zone: tzinfo = UTC
    # Cron runs a job when either day field matches; Celery only when both do.
    both_days: bool = False

    def __post_init__(self) -> None:
        try:
            if len(self.expression.split()) != 5:
                raise CronSimError("it needs five fields")
            next(self.after(0))
        except CronSimError as error:
            raise ValueError(f'"{self.expression}" is not a cron expression: {error}') from None
        except StopIteration:
            raise ValueError(f'the cron expression "{self.expression}" is never due') from None

    def __str__(self) -> str:
        return f"cron {self.expression}"

    def after(self, time: int) -> Iterator[int]:
        moments = CronSim(self.expression, to_datetime(time).astimezone(self.zone))
        moments.day_and |= self.both_days
        # In the hour that autumn repeats, a tick of the first pass can come out as the next.
        return (tick for tick in map(from_datetime, moments) if tick > time)


@dataclass(frozen=True)
class Interval:
    """Ticks are whole multiples of its length since 1970."""

    length: int

    def __str__(self) -> str:
        return f"every {self.length / SECOND:.15g} s"

    def after(self, time: int) -> Iterator[int]:
        return count((time // self.length + 1) * self.length, self.length)


Timing = Cron | Interval


def newest_ticks(timing: Timing, after: int, until: int, most: int) -> list[int]:
    """The last `most` ticks in (after, until], oldest first, however long that is."""
    reach = 60 * SECOND
    while True:
        start = max(after, until - reach)
        ticks = deque(takewhile(lambda tick: tick <= until, timing.after(start)), most)
        if len(ticks) == most or start == after:
            return list(ticks)
        reach *= 4
