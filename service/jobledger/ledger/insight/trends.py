"""Answers from the rollups: how runs ended over time, and which error groups they fell into."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from itertools import islice

from jobledger.config import celery_tasks
from jobledger.config.tokens import Caller
from jobledger.ledger.core.ledger import Ledger
from jobledger.ledger.core.views import View, moment
from jobledger.ledger.insight import rollups
from jobledger.model import text
from jobledger.model.builtin import BULK_JOB
from jobledger.model.errors import Invalid
from jobledger.model.limits import BATCH_ITEMS
from jobledger.model.reported.report import UNKNOWN_JOB
from jobledger.model.times import DAY, SECOND
from jobledger.model.trends.rollups import (
    OTHER,
    STEPS,
    Group,
    Place,
    Rollup,
    Step,
    Totals,
    floor,
    other_id,
)

MOST_POINTS = 5000
_USUAL_SPANS: dict[Step, int] = {"minute": STEPS["hour"], "hour": DAY, "day": 30 * DAY}
_USUAL_POINTS = 200
# How many rollups of single jobs one trend may add up.
_MOST_MERGED = 50_000


@dataclass(slots=True)
class Spread(View):
    """In seconds, each within 2%."""

    p50: float
    p95: float
    max: float


@dataclass(slots=True)
class TrendPoint(View):
    """The runs that ended in one minute, hour or day."""

    time: datetime
    """When the period begins. Days are those of UTC."""
    succeeded: int
    failed: int
    canceled: int
    seconds: Spread | None
    """From a run's first start to its end. Null if none of the runs is known to have started."""
    wait_seconds: Spread | None
    """From when a run was due to its first start."""


@dataclass(slots=True)
class Trend(View):
    step: str
    items: list[TrendPoint]
    """Oldest first, without the periods in which no run ended."""


@dataclass(slots=True)
class ErrorGroup(View):
    """The failures of one job that have the same cause."""

    id: str
    """The `error_group` of its runs; or `(other)`, for a job's failures beyond the limit."""
    job: str
    type: str
    message: str
    """The start of the example's message."""
    count: int
    first_at: datetime
    last_at: datetime
    run_id: str
    """The latest run, as an example. It may be gone by now."""
    can_rerun: bool
    """Whether this caller may rerun the group: it has `run` on the job, which is deployed here or
    is a Celery task that may be sent. A bulk rerun may still skip some or all of the runs."""


@dataclass(slots=True)
class ErrorGroups(View):
    items: list[ErrorGroup]
    """Largest first."""


async def trend(
    ledger: Ledger,
    caller: Caller,
    job: str | None = None,
    since: int | None = None,
    until: int | None = None,
    step: Step | None = None,
) -> Trend:
    """Sums up the runs of each period that touches the span, by default at a step that suits it."""
    ledger.require_format("a trend")
    oldest, until = rollups.oldest_kept(ledger), _end(ledger, since, until)
    if step is None:
        step = "hour" if since is None else _fitting_step(since, until, oldest)
    if since is None:
        since = until - _USUAL_SPANS[step]
    starts = range(max(floor(since, step), oldest[step]), until + 1, STEPS[step])
    if len(starts) > MOST_POINTS:
        raise Invalid(
            "invalid_request",
            f"that is {len(starts)} {step}s, and the limit is {MOST_POINTS}: "
            "ask for a shorter span or a longer step",
        )
    points = [
        TrendPoint(
            moment(start),
            *counts,
            seconds=_spread(it.duration_spread),
            wait_seconds=_spread(it.wait_spread),
        )
        for start, it in await _totals(ledger, caller, job and text.name(job), step, starts)
        if any(counts := _counts(it.states))
    ]
    return Trend(step, points)


async def _totals(
    ledger: Ledger, caller: Caller, job: str | None, step: Step, starts: range
) -> list[tuple[int, Totals]]:
    """The totals of one job, or of all that the caller may read, by the start of their period."""
    if job is None and not caller.may_all("read"):
        return await _merged_totals(ledger, caller, step, starts)
    if job is not None and not caller.may("read", job):
        return []
    places = [
        Place(step, it, "all") if job is None else Place(step, it, "job", job) for it in starts
    ]
    return [(place.start, it) for place, it in await rollups.read(ledger, places, Totals)]


async def _merged_totals(
    ledger: Ledger, caller: Caller, step: Step, starts: range
) -> list[tuple[int, Totals]]:
    days = [Place("day", day, "jobs") for day in sorted({floor(it, "day") for it in starts})]
    jobs = {
        place.start: [job for job in it.jobs if caller.may("read", job)]
        for place, it in await rollups.read(ledger, days, Rollup)
    }
    if (count := sum(len(jobs.get(floor(it, "day"), ())) for it in starts)) > _MOST_MERGED:
        raise Invalid(
            "invalid_request",
            f"that adds up {count} {step}s of single jobs, and the limit is {_MOST_MERGED}: "
            "ask for one job, a shorter span or a longer step",
        )
    places = [
        Place(step, it, "job", job) for it in starts for job in jobs.get(floor(it, "day"), ())
    ]
    merged: dict[int, Rollup] = {}
    for place, rollup in await rollups.read(ledger, places, Rollup):
        merged.setdefault(place.start, Rollup()).merge(rollup)
    for rollup in merged.values():
        rollup.update_spreads()
    return list(merged.items())


async def error_groups(
    ledger: Ledger,
    caller: Caller,
    job: str | None = None,
    since: int | None = None,
    until: int | None = None,
) -> ErrorGroups:
    """Counts the failed runs of a span by error group.

    The span is widened to whole minutes, or to hours or days where minutes are no longer kept.
    """
    ledger.require_format("counting errors")
    is_open = until is None or until >= ledger.clock()
    until, job = _end(ledger, since, until), job and text.name(job)
    if since is None:
        since = floor(max(0, until - DAY), "hour")
    places = list(islice(_covering(ledger, since, until, is_open=is_open), MOST_POINTS + 1))
    if len(places) > MOST_POINTS:
        raise Invalid(
            "invalid_request",
            f"that span has more than the limit of {MOST_POINTS} periods: ask for a shorter one",
        )
    merged: dict[str, Group] = {}
    for _, rollup in await rollups.read(ledger, places, Rollup):
        for id, group in rollup.groups.items():
            if group.count > 0 and job in (None, group.job) and caller.may("read", group.job):
                _merge(merged, id, group)
    for id, group in _largest_first(merged)[BATCH_ITEMS:]:
        del merged[id]
        rest = Group(job or OTHER, OTHER, group.count, group.first, group.last)
        _merge(merged, other_id(rest.job), rest)
    return ErrorGroups([_view(ledger, caller, id, group) for id, group in _largest_first(merged)])


def _end(ledger: Ledger, since: int | None, until: int | None) -> int:
    """The span's end. It may be a day ahead, for reports from a sender whose clock is fast."""
    if since is not None and until is not None and since > until:
        raise Invalid("invalid_request", "since is after until: swap them")
    return ledger.clock() if until is None else min(until, ledger.clock() + DAY)


def _fitting_step(since: int, until: int, oldest: dict[Step, int]) -> Step:
    for step, length in STEPS.items():
        if since >= oldest[step] and until - since <= _USUAL_POINTS * length:
            return step
    return "day"


def _covering(ledger: Ledger, since: int, until: int, *, is_open: bool) -> Iterator[Place]:
    """The fewest rollups of errors that together hold the span.

    A span that `is_open` reaches the present, so it may use the hour or day that is under way.
    """
    oldest = rollups.oldest_kept(ledger)
    time = max(floor(since, "minute"), min(oldest.values()))
    while time <= until:
        kept = [step for step in STEPS if time >= oldest[step]]
        whole = [
            step
            for step in kept
            if time == floor(time, step)
            and (is_open or time + STEPS[step] - STEPS["minute"] <= until)
        ]
        step = whole[-1] if whole else kept[0]
        yield Place(step, floor(time, step), "errors")
        time = floor(time, step) + STEPS[step]


def _merge(merged: dict[str, Group], id: str, group: Group) -> None:
    if (held := merged.setdefault(id, group)) is not group:
        held.merge(group)


def _largest_first(groups: dict[str, Group]) -> list[tuple[str, Group]]:
    return sorted(groups.items(), key=lambda it: (-it[1].count, it[0]))


def _view(ledger: Ledger, caller: Caller, id: str, it: Group) -> ErrorGroup:
    is_other = id == other_id(it.job)
    return ErrorGroup(
        OTHER if is_other else id,
        it.job,
        it.type,
        it.last.message,
        it.count,
        moment(it.first.time),
        moment(it.last.time),
        it.last.run_id,
        can_rerun=not is_other and _can_rerun(ledger, caller, it.job),
    )


def _can_rerun(ledger: Ledger, caller: Caller, job: str) -> bool:
    # These names are no Celery tasks, although they fit the pattern `*` of `celery_send`.
    if job in (BULK_JOB, OTHER, UNKNOWN_JOB) or not caller.may("run", job):
        return False
    is_deployed = job in ledger.deployment.catalog.jobs
    return is_deployed or celery_tasks.may_send(job, ledger.settings.celery_send)


def _counts(states: dict[str, int]) -> tuple[int, int, int]:
    """The counts by outcome, at least 0: a correction may be counted before what it corrects."""
    succeeded, failed, canceled = (
        max(0, states.get(it, 0)) for it in ("succeeded", "failed", "canceled")
    )
    return succeeded, failed, canceled


def _spread(found: list[float] | None) -> Spread | None:
    return Spread(*(round(it / SECOND, 8) for it in found)) if found else None
