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
from jobledger.config.celery_tasks import SendOptions, TaskCall, may_send
from jobledger.config.files import at
from jobledger.jobs.catalog import Catalog, Job
from jobledger.jobs.parameters import Params
from jobledger.jobs.validation import Table, refuse_unknown
from jobledger.model import cron_syntax, text
from jobledger.model.errors import suggestion
from jobledger.model.reported.celery_sends import params_of
from jobledger.model.ticks import Cron, Interval, Timing

log = logging.getLogger("jobledger.schedules")

CatchUp = Literal["latest", "skip", "all"]
Overlap = Literal["skip", "allow"]

_UNITS = ("weeks", "days", "hours", "minutes", "seconds", "milliseconds", "microseconds")
# Kubernetes' `@every 1h30m`.
_EVERY_UNITS = {"h": 3600, "ms": 0.001, "m": 60, "s": 1}
_EVERY_PART = re.compile(rf"(\d+(?:\.\d+)?)({'|'.join(_EVERY_UNITS)})")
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
    overlap: Overlap | None = None


@dataclass(frozen=True)
class Schedule:
    name: str
    job: Job | TaskCall
    params: Params
    timing: Timing
    timezone: str
    catch_up: CatchUp
    overlap: Overlap


def load(path: Path, catalog: Catalog, celery_send: tuple[str, ...] = ()) -> tuple[Schedule, ...]:
    with at(path):
        entries = yaml_file.load(path) or {}
        if not isinstance(entries, dict):
            raise ValueError("a schedule file maps each name to its task and its schedule")
    schedules = []
    for key, given in entries.items():
        name = text.name(str(key))
        with at(f'{path} schedule "{name}"'):
            entry = _Entry.model_validate(given)
            job, params = _work(entry, catalog, celery_send)
            timing = _timing(entry)
        if entry.options and isinstance(job, Job):
            log.warning('%s schedule "%s": options are ignored; set them on the job', path, name)
        # A Celery task whose last event was lost never finishes, and would stop its schedule.
        overlap: Overlap = entry.overlap or ("skip" if isinstance(job, Job) else "allow")
        schedules.append(
            Schedule(name, job, params, timing, entry.timezone, entry.catch_up, overlap)
        )
    return tuple(schedules)


def _work(
    entry: _Entry, catalog: Catalog, celery_send: tuple[str, ...]
) -> tuple[Job | TaskCall, Params]:
    """The job that the entry names, or else the Celery task."""
    if entry.task in catalog.jobs or not may_send(entry.task, celery_send):
        job = catalog.get(entry.task)
        return job, job.parameters.check(_params(entry, job))
    options = SendOptions.model_validate(entry.options or {})
    call = TaskCall(entry.task, entry.args or [], entry.kwargs or {}, options)
    return call, Params(params_of(call.args, call.kwargs), text.NULL)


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
    return timing_of(cron, interval, entry.timezone)


def timing_of(cron: Any, interval: dict[str, float] | None, timezone: str) -> Timing:
    """The ticks of a cron or of an interval. Raises ValueError."""
    try:
        zone = ZoneInfo(timezone)
    except (KeyError, ValueError, OSError):
        close = suggestion(timezone, available_timezones())
        raise ValueError(f'unknown timezone "{timezone}"{close}') from None
    if isinstance(cron, str) and cron.startswith("@every"):
        interval = {"seconds": _seconds(cron.removeprefix("@every").strip())}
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
    refuse_unknown(cron, cron_syntax.FIELDS)
    fields = (_field(name, cron.get(name, "*")) for name in cron_syntax.FIELDS)
    return Cron(" ".join(fields), zone, both_days=True)


def _seconds(duration: str) -> float:
    if not duration or _EVERY_PART.sub("", duration):
        raise ValueError('@every takes hours, minutes and seconds, as in "@every 1h30m"')
    return sum(float(n) * _EVERY_UNITS[unit] for n, unit in _EVERY_PART.findall(duration))


def _field(name: str, value: Any) -> str:
    """One value of Celery's mapping, which may be a list or hold spaces, as a cron field."""
    listed = ",".join(map(str, value)) if isinstance(value, list) else str(value)
    listed = re.sub(r"\s*([,/-])\s*", r"\1", listed.strip())
    if value is None or len(listed.split()) != 1:
        raise ValueError(f'cron {name} needs one value, or a list such as "0,30"')
    return cron_syntax.plain_field(name, listed)
