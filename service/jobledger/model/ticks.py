"""Computes when a schedule is due. Every replica computes the same ticks."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, tzinfo
from itertools import count, takewhile

from cronsim import CronSim, CronSimError

from jobledger.model.cron_syntax import plain_fields
from jobledger.model.times import DAY, SECOND, from_datetime, to_datetime

# How far ahead to look for a day that matches both day fields.
_HORIZON = 50 * 366 * DAY


@dataclass(frozen=True)
class Cron:
    """The ticks of a cron expression in a time zone."""

    expression: str
    zone: tzinfo = UTC
    # Cron runs a job when either day field matches; Celery only when both do.
    both_days: bool = False

    def __post_init__(self) -> None:
        try:
            next(self.after(0))
        except (CronSimError, ValueError) as error:
            raise ValueError(f'"{self.expression}" is not a cron expression: {error}') from None
        except StopIteration:
            raise ValueError(f'the cron expression "{self.expression}" is never due') from None

    def __str__(self) -> str:
        return f"cron {self.expression}"

    @property
    def days_match(self) -> str | None:
        """Whether a day must match `both` day fields or `either`. None if one allows every day."""
        _, _, day, _, weekday = plain_fields(self.expression)
        if "*" in (day, weekday):
            return None
        return "both" if self.both_days or "*" in (day[0], weekday[0]) else "either"

    def after(self, time: int) -> Iterator[int]:
        minute, hour, day, month, weekday = plain_fields(self.expression)
        if self.both_days and "*" not in (day, weekday):
            by_day, by_weekday = f"{day} {month} *", f"* {month} {weekday}"
            return self._common(f"{minute} {hour} {by_day}", f"{minute} {hour} {by_weekday}", time)
        return self._ticks(f"{minute} {hour} {day} {month} {weekday}", time)

    def _ticks(self, line: str, time: int) -> Iterator[int]:
        moments = CronSim(line, to_datetime(time).astimezone(self.zone))
        # In the hour that autumn repeats, a tick of the first pass can come out as the next.
        return (tick for tick in map(from_datetime, moments) if tick > time)

    def _common(self, one: str, other: str, time: int) -> Iterator[int]:
        """The ticks that two lines share. Each skips ahead to the other's next tick."""
        give_up = time + _HORIZON
        while time < give_up:
            ticks = [next(self._ticks(line, time), None) for line in (one, other)]
            if ticks[0] is None or ticks[1] is None:
                return
            if ticks[0] == ticks[1]:
                yield (time := ticks[0])
                give_up = time + _HORIZON
            else:
                time = max(ticks[0], ticks[1]) - 1


@dataclass(frozen=True)
class Interval:
    """Ticks are whole multiples of its length since 1970."""

    length: int
    days_match = None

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
