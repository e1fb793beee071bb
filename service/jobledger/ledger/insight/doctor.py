"""A check-up of a store: how it grows, where that leads, and what needs attention."""

from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice, pairwise

from jobledger.ledger.core.formats import Format
from jobledger.ledger.core.ledger import Ledger
from jobledger.ledger.core.listing import sweep_records
from jobledger.ledger.core.pauses import Paused
from jobledger.ledger.core.retention import prune_cron
from jobledger.ledger.core.views import View
from jobledger.ledger.core.workers import list_workers
from jobledger.ledger.core.write_check import check_writes
from jobledger.ledger.insight import issuer_checks, secret_runs, stats, storage, unreadable
from jobledger.ledger.insight.counting import oldest_uncounted
from jobledger.ledger.insight.storage import Usage
from jobledger.model import limits
from jobledger.model.indexes import EXPIRE, UNSTAMPED_WINDOW, Index, Span, Tally, start_lanes
from jobledger.model.run import FINISHED
from jobledger.model.times import DAY, MAX_TIME, SECOND, days_later, from_datetime, later
from jobledger.model.worker_health import problems_of, takes_runs
from jobledger.model.workers import Problem
from jobledger.ports.inbox import inbox_of
from jobledger.ports.store import Inspection

# A shorter history says nothing about a day.
_SHORTEST_HISTORY = 3600 * SECOND
# Guards are meant to stay, and are small.
MANY_RECORDS = 100_000
# How many of a job's newest runs are searched for a finished one.
_NEWEST = 20
# A submit usually leaves the inbox within a second.
_INBOX_SECONDS = 60
# A busy service counts a run within a minute.
_TREND_SECONDS = 600


@dataclass(slots=True)
class Outlook(View):
    """How one kind of record grows, and what size that leads to."""

    usage: Usage
    levels_off: bool
    rows_per_day: float | None
    """The average since the oldest. Null if that is less than an hour ago."""
    bytes_per_day: float | None
    projected_rows: int | None
    """Where it levels off, or else where it stands in a year."""
    projected_bytes: int | None


@dataclass(slots=True)
class Finding(View):
    """Something about the deployment that needs an operator's attention."""

    code: str
    message: str
    """What is wrong, and what to do."""
    name: str = ""
    """For the setting `acknowledged_warnings`: the code, and after a colon what it is about."""

    def __post_init__(self) -> None:
        self.name = self.name or self.code


@dataclass(slots=True)
class Checkup(View):
    """The report of `doctor`."""

    ok: bool
    bytes: int
    kinds: list[Outlook]
    warnings: list[Finding]
    format: Format
    """An upgrade that is due is no warning: a store may stay in its format."""
    acknowledged: list[Finding]
    """Warnings that the setting `acknowledged_warnings` names. They leave `ok` true."""
    paused: list[Paused]
    """A pause is deliberate, and so no warning."""


async def check_up(ledger: Ledger, *, read_all: bool = False) -> Checkup:
    """Examines the store and the workers, and reports what needs attention."""
    await ledger.pauses.refresh()
    measured = await storage.measure(ledger, {})
    usages = {usage.kind: usage for usage in measured.items}
    tallies = await ledger.store.tally()
    guards = await _count_guards(ledger, usages["records"])
    warnings = list(_unbounded_kinds(usages, guards >= MANY_RECORDS))
    for check in (
        _unbounded_jobs(ledger, tallies),
        _overdue(ledger, usages),
        _server(ledger),
        _writes(ledger),
        _inbox(ledger),
        _trends(ledger),
        _workers(ledger, tallies),
    ):
        warnings += [finding async for finding in check]
    warnings += [Finding(*it) async for it in issuer_checks.issuers(ledger)]
    warnings += [Finding(*it) async for it in secret_runs.findings(ledger, read_all=read_all)]
    damaged = await unreadable.search(ledger, read_all=read_all)
    warnings += [Finding("unreadable", unreadable.advice(it)) for it in damaged]
    parts = {"runs": (usages["reported_runs"], usages["automation_runs"])}
    steady = {"records": max(0, usages["records"].rows - guards)}
    kinds = [
        _outlook(it, parts.get(it.kind, ()), steady.get(it.kind, 0), ledger.clock())
        for it in measured.items
    ]
    known = [it for it in warnings if ledger.settings.acknowledges(it.name)]
    warnings = [it for it in warnings if it not in known]
    in_format, paused = ledger.store_format.view(), ledger.pauses.all()
    return Checkup(not warnings, measured.bytes, kinds, warnings, in_format, known, paused)


def unsafe_settings(inspection: Inspection) -> Iterator[Finding]:
    for setting, message in inspection.warnings.items():
        yield Finding("unsafe_store", message, f"unsafe_store:{setting}")


def _outlook(usage: Usage, parts: Sequence[Usage], steady: int, now: int) -> Outlook:
    """Projects one kind's growth.

    `parts` of `usage` have windows of their own, and `steady` of its rows count as not growing.
    """
    rest = replace(usage, rows=usage.rows - steady - sum(part.rows for part in parts))
    shares = [share for share in (rest, *parts) if share.rows > 0] or [rest]
    bounded = all(share.retention_days for share in shares)
    if _days_of_history(usage, now) is None:
        return Outlook(usage, bounded, None, None, None, None)
    per_day, projected = 0.0, float(steady)
    for share in shares:
        days = _days_of_history(share, now)
        rate = share.rows / days if days else 0
        per_day += rate
        if days and share.retention_days:
            projected += rate * min(share.retention_days, MAX_TIME / DAY)
        else:
            projected += share.rows + rate * 365
    if usage.bytes is None:
        return Outlook(usage, bounded, per_day, None, round(projected), None)
    each = usage.bytes / usage.rows
    return Outlook(
        usage, bounded, per_day, per_day * each, round(projected), round(projected * each)
    )


def _days_of_history(usage: Usage, now: int) -> float | None:
    age = now - from_datetime(usage.oldest) if usage.oldest else 0
    return age / DAY if age >= _SHORTEST_HISTORY else None


async def _count_guards(ledger: Ledger, records: Usage) -> int:
    """How many of the small records are guards. A store counts them together with those of trends.

    From `MANY_RECORDS` on it stops reading, and takes all of them for guards.
    """
    seen = 0
    async for guards in sweep_records(ledger, "guard"):
        if (seen := seen + len(guards)) >= MANY_RECORDS:
            return max(seen, records.rows)
    return seen


def _unbounded_kinds(usages: Mapping[str, Usage], many_guards: bool) -> Iterator[Finding]:
    """Executed runs are judged by job, since each job may have a retention of its own."""
    by_setting: dict[str, list[str]] = {}
    for kind in ("events", "reported_runs", "heartbeats", "automation_runs", "records"):
        usage = usages[kind]
        if not usage.retention_days and (many_guards if kind == "records" else usage.rows):
            name = "guards" if kind == "records" else kind.replace("_", " ")
            by_setting.setdefault(usage.setting, []).append(f"{name} ({usage.rows:,})")
    for setting, names in by_setting.items():
        yield Finding(
            "unbounded",
            f"{' and '.join(names)} grow without bound: set {setting}",
            f"unbounded:{setting}",
        )


async def _unbounded_jobs(ledger: Ledger, tallies: Mapping[Tally, int]) -> AsyncIterator[Finding]:
    store, foreign = ledger.store, ("reported", "automation")
    if not ledger.settings.run_retention_days and await store.scan_runs(
        Index("due", UNSTAMPED_WINDOW), Span(1)
    ):
        yield Finding(
            "unbounded",
            "executed runs grow without bound: set run_retention_days",
            "unbounded:run_retention_days",
        )
    jobs = {it.job for it in tallies if it.state in FINISHED and it.origin not in foreign}
    for job in sorted(jobs):
        entries = await store.scan_runs(Index("job", job), Span(_NEWEST))
        ids = [it.id for it in entries if it.origin not in foreign][:1]
        for run in await store.get_runs(ids, ledger.clock()):
            if run is not None and run.policy.retention_days == 0:
                yield Finding(
                    "unbounded",
                    f'the runs of job "{job}" grow without bound: give it a retention_days above 0',
                    f"unbounded:{job}",
                )


async def _overdue(ledger: Ledger, usages: Mapping[str, Usage]) -> AsyncIterator[Finding]:
    """Judges by what the store holds, since the timer may be another process's or a cron job."""
    missed = later(ledger.clock(), -2 * _prune_period_seconds(ledger))
    late = [
        usage.kind.replace("_", " ")
        for usage in (usages["automation_runs"], usages["events"], usages["heartbeats"])
        if usage.retention_days
        and usage.oldest
        and days_later(from_datetime(usage.oldest), usage.retention_days) < missed
    ]
    # A run that is being deleted has the time 0, however lately that began.
    if await ledger.store.scan_runs(Index("due", EXPIRE), Span(1, since=1, until=missed)):
        late.insert(0, "runs")
    if late:
        yield Finding(
            "prune_overdue",
            f"{' and '.join(late)} are long past their retention, so nothing prunes this store: "
            "run `jobledger prune` regularly, or `serve` with retention_check_seconds above 0",
        )


def _prune_period_seconds(ledger: Ledger) -> float:
    if cron := prune_cron(ledger.settings):
        ticks = islice(cron.after(ledger.clock()), 100)
        return max((b - a for a, b in pairwise(ticks)), default=DAY) / SECOND
    # A pass takes time too.
    return max(ledger.settings.retention_check_seconds or 86_400, 600)


async def _server(ledger: Ledger) -> AsyncIterator[Finding]:
    asked_at = ledger.clock()
    inspection = await ledger.store.inspect()
    answered_at = ledger.clock()
    for warning in unsafe_settings(inspection):
        yield warning
    if (clock := inspection.clock) is None:
        return
    # The server read its clock at some moment of the call, and Azure drops the fraction.
    ahead, behind = asked_at - clock - SECOND, clock - answered_at
    # Replicas that are each within a sixth of a lease of the store agree within a third.
    if (skew := max(ahead, behind) / SECOND) > ledger.settings.lease_seconds / 6:
        yield Finding(
            "clock_skew",
            f"this host's clock is at least {skew:,.1f} s "
            f"{'ahead of' if ahead > 0 else 'behind'} the store's, so healthy runs may be taken "
            "for lost: synchronise both clocks with NTP",
        )


async def _inbox(ledger: Ledger) -> AsyncIterator[Finding]:
    if (inbox := inbox_of(ledger.store)) is None:
        return
    waiting, oldest_at = await inbox.backlog()
    if oldest_at is not None and (age := (ledger.clock() - oldest_at) / SECOND) > _INBOX_SECONDS:
        yield Finding(
            "inbox_backlog",
            f"submits from applications' transactions ({waiting:,}) have waited in the inbox for "
            f"up to {age:,.0f} s: start a `jobledger serve` that knows their jobs",
        )


async def _trends(ledger: Ledger) -> AsyncIterator[Finding]:
    since = await oldest_uncounted(ledger) if ledger.format > 1 else None
    if since is not None and (age := (ledger.clock() - since) / SECOND) > _TREND_SECONDS:
        yield Finding(
            "trends_behind",
            f"runs that ended {age:,.0f} s ago are not yet in trends and error groups: "
            "start a `jobledger serve`, which counts them, or look for the failure in its log",
        )


async def _writes(ledger: Ledger) -> AsyncIterator[Finding]:
    if (problem := await check_writes(ledger)) is not None:
        yield Finding(problem.code, problem.message)


async def _workers(ledger: Ledger, tallies: dict[Tally, int]) -> AsyncIterator[Finding]:
    """Workers that cannot work, and queues that no working one takes."""
    workers, now = await list_workers(ledger), ledger.clock()
    affected: dict[Problem, list[str]] = {}
    for worker in workers:
        for problem in problems_of(worker, now):
            affected.setdefault(problem, []).append(worker.name)
    for problem, (name, *others) in affected.items():
        more = f" and {len(others):,} more" if others else ""
        yield Finding(problem.code, f"worker {name}{more}: {problem.message}")
    served = {queue for worker in workers if takes_runs(worker, now) for queue in worker.queues}
    for queue in await stats.queues(ledger, tallies):
        if queue.waiting and queue.name not in served and await _needs_worker(ledger, queue.name):
            yield Finding(
                "no_worker",
                f'queue "{queue.name}" has waiting runs ({queue.waiting:,}) and no worker: '
                f"start `jobledger worker --jobs ... --queue {queue.name}`",
                f"no_worker:{queue.name}",
            )


async def _needs_worker(ledger: Ledger, queue: str) -> bool:
    """Whether a worker could take a run of the queue, now or when it is due."""
    if ledger.pauses.of("queue", queue):
        return False
    for lane in (*start_lanes(queue, shared=False), *start_lanes(queue, shared=True)):
        heads = await ledger.store.scan_runs(Index("due", lane), Span(limits.BATCH_ITEMS))
        # The runs of a paused job stay in their lane until a worker meets them.
        if any(not ledger.pauses.of("job", head.job) for head in heads):
            return True
    return False
