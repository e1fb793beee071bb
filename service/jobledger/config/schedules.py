"""The schedule file: a mapping from a name to a job and its timing."""

import logging
import re
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any, Literal
from zoneinfo import ZoneInfo, available_timezones

from pydantic import Field

from jobledger.config import yaml_file
from jobledger.config.files import at
from jobledger.jobs.catalog import Catalog, Job
from jobledger.jobs.parameters import Params
from jobledger.jobs.validation import Table, refuse_unknown
from jobledger.model import text
from jobledger.model.errors import suggestion
from jobledger.model.ticks import Cron, Interval, Timing

log = logging.getLogger("jobledger.schedules")

CatchUp = Literal["latest", "skip", "all"]
Overlap = Literal["skip", "allow"]

# In the order of a cron expression, each with its lowest and highest value.
_CRON_FIELDS = {
    "minute": (0, 59),
    "hour": (0, 23),
    "day_of_month": (1, 31),
    "month_of_year": (1, 12),
    "day_of_week": (0, 6),
}
_DAYS = ("sun", "mon", "tue", "wed", "thu", "fri", "sat")
_UNITS = ("weeks", "days", "hours", "minutes", "seconds", "milliseconds", "microseconds")
_SHORTEST, _LONGEST = timedelta(milliseconds=100), timedelta(days=3660)


class _When(Table):
    cron: Any = None
    interval: dict[str, float] | None = None


class _Entry(Table):
    task: str
    args: list[Any] | None = None
    kwargs: dict[str, Any] | None = None
    options: dict[str, Any] | None = None
    schedule: _When
    timezone: str = Field("UTC", max_length=100)
    catch_up: CatchUp = "latest"
    overlap: Overlap = "skip"


@dataclass(frozen=True)
class Schedule:
    name: str
    job: Job
    params: Params
    timing: Timing
    timezone: str
    catch_up: CatchUp
    overlap: Overlap


def load(path: Path, catalog: Catalog) -> tuple[Schedule, ...]:
    with at(path):
        entries = yaml_file.load(path) or {}
        if not isinstance(entries, dict):
            raise ValueError("a schedule file maps each name to its task and its schedule")
    schedules = []
    for key, given in entries.items():
        name = text.name(str(key))
        with at(f'{path} schedule "{name}"'):
            entry = _Entry.model_validate(given)
            job = catalog.get(entry.task)
            params = job.parameters.check(_params(entry, job))
            timing = _timing(entry)
        if entry.options:
            log.warning('%s schedule "%s": options are ignored; set them on the job', path, name)
        schedules.append(
            Schedule(name, job, params, timing, entry.timezone, entry.catch_up, entry.overlap)
        )
    return tuple(schedules)


def _params(entry: _Entry, job: Job) -> dict[str, Any]:
    args, kwargs, names = entry.args or [], entry.kwargs or {}, job.parameters.names
    if len(args) > len(names):
        raise ValueError(f'args has {len(args)} values, and job "{job.name}" takes {len(names)}')
    by_position = dict(zip(names, args, strict=False))
    if both := by_position.keys() & kwargs.keys():
        raise ValueError(f'"{min(both)}" is in both args and kwargs')
    return by_position | kwargs


def _timing(entry: _Entry) -> Timing:
    cron, interval = entry.schedule.cron, entry.schedule.interval
    if (cron is None) == (interval is None):
        raise ValueError("schedule has either a cron or an interval")
    try:
        zone = ZoneInfo(entry.timezone)
    except (KeyError, ValueError, OSError):
        close = suggestion(entry.timezone, available_timezones())
        raise ValueError(f'unknown timezone "{entry.timezone}"{close}') from None
    if interval is not None:
        refuse_unknown(interval, _UNITS)
        try:
            length = timedelta(**interval)
        except OverflowError:
            length = timedelta.max
        if not _SHORTEST <= length <= _LONGEST:
            raise ValueError("an interval is between 0.1 seconds and 10 years")
        return Interval(length // timedelta(microseconds=1))
    if not isinstance(cron, dict):
        return Cron(" ".join(str(cron).split()), zone)
    refuse_unknown(cron, _CRON_FIELDS)
    fields = (_field(name, cron.get(name, "*")) for name in _CRON_FIELDS)
    return Cron(" ".join(fields), zone, both_days=True)


def _field(name: str, value: Any) -> str:
    """Celery also takes lists, whole names, and ranges that wrap around, such as `fri-mon`."""
    listed = ",".join(map(str, value)) if isinstance(value, list) else str(value)
    listed = re.sub(r"\s*([,/-])\s*", r"\1", listed.strip().lower())
    if value is None or len(listed.split()) != 1:
        raise ValueError(f'cron {name} needs one value, or a list such as "0,30"')
    lowest, highest = _CRON_FIELDS[name]

    def number(word: str) -> int:
        return _DAYS.index(word) if word in _DAYS else int(word)

    def unwrap(match: re.Match[str]) -> str:
        wraps = number(match[1]) > number(match[2])
        return f"{match[1]}-{highest},{lowest}-{match[2]}" if wraps else match[0]

    end = rf"\b(\d+|{'|'.join(_DAYS)})\b"
    return re.sub(rf"{end}-{end}(?!/)", unwrap, re.sub(r"([a-z]{3})[a-z]+", r"\1", listed))
