"""Sums up what needs attention: what fails, what is slow, what waits, and what nobody serves."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from datetime import datetime

from jobledger.config.tokens import Caller
from jobledger.ledger.core import listing, rights, waits
from jobledger.ledger.core.ledger import Ledger
from jobledger.ledger.core.paging import SLICE
from jobledger.ledger.core.views import View, WorkerProblem, moment
from jobledger.ledger.core.workers import list_workers
from jobledger.ledger.insight import rollups, trends
from jobledger.ledger.insight.queues import QueueStatus, list_queues
from jobledger.model.builtin import BULK_JOB
from jobledger.model.indexes import Index, Summary
from jobledger.model.run import WAITING
from jobledger.model.times import DAY, SECOND
from jobledger.model.trends.rollups import OTHER, Place, Rollup, floor
from jobledger.model.trends.sketch import Sketch
from jobledger.model.worker_health import problems_of

_ROWS = 10
# Every open console asks for this, so it reads few runs however many wait.
_JOBS_READ = 20
_RUNS_READ = 50
_ENTRIES_READ = 5000
_NOT_READ = "it is not among the newest waiting runs: list its runs to see why"
_ONSET_DAYS = 30
# A job is slower once its median has grown by this factor, and by this many microseconds.
_SLOWER_BY = 1.5
_SLOWER_AT_LEAST = SECOND // 10
_FEWEST_USUAL_RUNS = 3


@dataclass(slots=True)
class SlowerJob(View):
    """A job whose recent runs take longer than they usually do."""

    job: str
    seconds: float
    """Its median duration on the latest day (UTC) that it ran, today or yesterday."""
    usual_seconds: float
    """Its median over the seven days before that."""
    runs: int
    """How many runs `seconds` is the median of."""


@dataclass(slots=True)
class WaitingRuns(View):
    """The runs of one job that wait for the same kind of thing."""

    job: str
    kind: str
    """As in a run's `waiting_for`; or `unknown`, if none of the job's runs was read."""
    detail: str
    """The reason of the newest one, in words."""
    count: int
    at_least: bool
    """Whether more may wait for this: only the job's newest 50 waiting runs are read."""
    total: int
    """How many runs of the job wait, for whatever reason."""


@dataclass(slots=True)
class TroubledWorker(View):
    """A worker that reports problems."""

    name: str
    problems: list[WorkerProblem]


@dataclass(slots=True)
class Overview(View):
    """What needs attention: failing and slower jobs, waiting runs and troubled workers."""

    since: datetime
    """From when failures are counted: the start of the hour a day ago."""
    failing: list[trends.ErrorGroup] | None
    """The ten largest error groups, with a `first_at` that looks back 30 days. Null until the
    store is upgraded."""
    slower: list[SlowerJob] | None
    """The ten jobs that have slowed down most. Null until the store is upgraded."""
    waiting: list[WaitingRuns]
    """For the 20 jobs with the most waiting runs."""
    unserved: list[QueueStatus]
    """The queues that have waiting runs and no working worker."""
    troubled_workers: list[TroubledWorker]
    """Online workers that cannot take some or all of their runs. Empty for a caller that is
    limited to some jobs."""


async def overview(ledger: Ledger, caller: Caller) -> Overview:
    """Finds the jobs, queues and workers that need attention."""
    now = ledger.clock()
    since, failing, slower = floor(now - DAY, "hour"), None, None
    if ledger.format > 1:
        failing = await _failing(ledger, caller, since)
        slower = await _slower(ledger, caller)
    unserved = [it for it in await list_queues(ledger, caller) if it.unserved]
    troubled = [
        TroubledWorker(it.name, list(map(WorkerProblem.of, problems)))
        for it in await list_workers(ledger)
        if caller.may_all("read") and (problems := problems_of(it, now))
    ]
    waiting = await _waiting(ledger, caller)
    return Overview(moment(since), failing, slower, waiting, unserved, troubled)


async def _failing(ledger: Ledger, caller: Caller, since: int) -> list[trends.ErrorGroup]:
    if groups := (await trends.error_groups(ledger, caller, since=since)).items[:_ROWS]:
        month = await trends.error_groups(
            ledger, caller, since=floor(since - _ONSET_DAYS * DAY, "day")
        )
        onsets = {(it.id, it.job): it.first_at for it in month.items}
        for it in groups:
            it.first_at = min(it.first_at, onsets.get((it.id, it.job), it.first_at))
    return groups


async def _slower(ledger: Ledger, caller: Caller) -> list[SlowerJob]:
    today = floor(ledger.clock(), "day")
    days = [Place("day", it, "jobs") for it in (today - DAY, today)]
    lists = await rollups.read(ledger, days, Rollup)
    # The runs under these two names are too unlike each other to compare.
    mixed = OTHER, BULK_JOB
    latest = {
        job: place.start
        for place, it in lists
        for job in it.jobs
        if job not in mixed and caller.may("read", job)
    }
    places = [
        Place("day", day - n * DAY, "job", job) for job, day in latest.items() for n in range(8)
    ]
    recent, usual = defaultdict[str, Sketch](Sketch), defaultdict[str, Sketch](Sketch)
    for place, rollup in await rollups.read(ledger, places, Rollup):
        (recent if place.start == latest[place.job] else usual)[place.job].merge(rollup.durations)
    found = []
    for job in latest:
        (now, runs), (before, usual_runs) = _median(recent[job]), _median(usual[job])
        is_slower = now >= max(before * _SLOWER_BY, before + _SLOWER_AT_LEAST)
        if is_slower and usual_runs >= _FEWEST_USUAL_RUNS:
            found.append(SlowerJob(job, round(now / SECOND, 6), round(before / SECOND, 6), runs))
    return sorted(found, key=lambda it: it.usual_seconds / it.seconds)[:_ROWS]


def _median(sketch: Sketch) -> tuple[float, int]:
    """The median, and the number of values."""
    return (sketch.percentiles(0.5) or [0])[0], sum(sketch.counts.values())


async def _waiting(ledger: Ledger, caller: Caller) -> list[WaitingRuns]:
    totals = Counter[str]()
    for tally, count in (await rights.tallies(ledger, caller)).items():
        if tally.state in WAITING:
            totals[tally.job] += count
    newest, found = await _newest_waiting(ledger), list[WaitingRuns]()
    for job, total in sorted(totals.items(), key=lambda it: (-it[1], it[0]))[:_JOBS_READ]:
        ids, by_kind = newest[job][:_RUNS_READ], dict[str, WaitingRuns]()
        for first in range(0, len(ids), SLICE):
            for run in await ledger.store.get_runs(ids[first : first + SLICE], ledger.clock()):
                if run and (wait := waits.waiting_for(run, ledger.clock(), ledger.pauses)):
                    new = WaitingRuns(job, wait.kind, wait.detail, 0, len(ids) < total, total)
                    by_kind.setdefault(wait.kind, new).count += 1
        found += by_kind.values()
        if not ids:
            found.append(WaitingRuns(job, "unknown", _NOT_READ, total, False, total))
    return found


async def _newest_waiting(ledger: Ledger) -> dict[str, list[str]]:
    """The ids of the newest waiting runs, by job."""
    entries: list[Summary] = []
    for state in WAITING:
        enough = len(entries) + _ENTRIES_READ
        async for batch in listing.sweep(ledger, Index("state", state)):
            entries += batch
            if len(entries) >= enough:
                break
    ids = defaultdict[str, list[str]](list)
    for entry in sorted(entries, key=lambda it: it.position, reverse=True)[:_ENTRIES_READ]:
        ids[entry.job].append(entry.id)
    return ids
