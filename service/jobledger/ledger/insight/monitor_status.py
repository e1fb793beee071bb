"""Lists the monitors, each with its status and its recent ticks.

Both are worked out from the runs as they are now, so an outcome that came late counts.
"""

import asyncio
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime

from jobledger.config.tokens import ANONYMOUS, Caller
from jobledger.ledger.core import views
from jobledger.ledger.core.ledger import Ledger
from jobledger.ledger.reported.expected_runs import (
    JobMonitor,
    configured,
    read_state,
    started_runs,
)
from jobledger.model import monitors
from jobledger.model.monitors import MonitorState, Tick
from jobledger.model.run import Run
from jobledger.model.times import later
from jobledger.model.unreadable import Unreadable

_FAILING = ("missed", "overdue", "failed")


@dataclass(slots=True)
class MonitorTick(views.View):
    time: datetime
    status: str
    """As a monitor's, or `unknown`: jobledger was down at the time, or the run is gone."""
    run_id: str | None
    """Its run, or the report that it was missed."""


@dataclass(slots=True)
class Monitor(views.View):
    name: str
    job: str
    status: str
    """waiting (for a first run), ok, running, failed, canceled, missed or overdue."""
    failing: bool
    """Whether the status is missed, overdue or failed."""
    last_run_id: str | None
    """The run or the report that gives the status."""
    next_due: datetime
    """The next tick that has no run yet. It is in the past during the grace."""
    schedule: str
    timezone: str
    grace_seconds: float
    max_seconds: float | None
    ticks: list[MonitorTick]
    """The latest 12, oldest first."""
    days_match: str | None
    """As a schedule's."""


async def measure_monitors(ledger: Ledger) -> None:
    for monitor in await list_monitors(ledger, ANONYMOUS):
        ledger.metrics.monitor_failing.labels(monitor.name).set(monitor.failing)


async def list_monitors(ledger: Ledger, caller: Caller) -> list[Monitor]:
    """Lists the monitors of the jobs that the caller may read."""
    visible = [it for it in configured(ledger) if caller.may("read", it.job)]
    return await asyncio.gather(*(_view(ledger, it) for it in visible))


async def _view(ledger: Ledger, monitor: JobMonitor) -> Monitor:
    state = MonitorState(monitor.name, 0, ledger.clock())
    with suppress(Unreadable):
        if record := await ledger.record(monitor.key):
            state = read_state(record)
    ticks = await asyncio.gather(*(_tick(ledger, monitor, tick) for tick in state.ticks))
    last = await anext(started_runs(ledger, monitor.job), None)
    status, run_id = (await _status(ledger, last), last.id) if last else ("waiting", None)
    for tick in ticks:
        if tick.status == "missed" and not (last and views.moment(last.created_at) > tick.time):
            status, run_id = tick.status, tick.run_id
    table = monitor.table
    return Monitor(
        *(monitor.name, monitor.job, status, status in _FAILING, run_id),
        views.moment(monitor.expected.next_tick(state.checked_until)),
        *(str(table.timing), table.timezone, table.grace_seconds, table.max_seconds),
        ticks,
        table.timing.days_match,
    )


async def _tick(ledger: Ledger, monitor: JobMonitor, tick: Tick) -> MonitorTick:
    if tick.run_id is None or tick.missed:
        window = monitor.expected.window(tick.time, later(tick.time, monitor.table.grace_seconds))
        run = await anext(started_runs(ledger, monitor.job, *window), None)
    else:
        run = await ledger.find_readable(tick.run_id)
    if run is not None:
        return MonitorTick(views.moment(tick.time), await _status(ledger, run), run.id)
    if tick.missed:
        return MonitorTick(views.moment(tick.time), "missed", tick.run_id)
    return MonitorTick(views.moment(tick.time), "unknown", None)


async def _status(ledger: Ledger, run: Run) -> str:
    if not run.finished:
        return "overdue" if await ledger.find_readable(monitors.overdue_id(run.id)) else "running"
    if run.reason == "overdue":
        return "overdue"
    return "ok" if run.state == "succeeded" else run.state
