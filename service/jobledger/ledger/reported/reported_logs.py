"""Appends the log lines that a reported run's sender adds."""

from collections.abc import Sequence
from typing import NamedTuple

from jobledger.config.tokens import Caller
from jobledger.ledger.core import logs, rights
from jobledger.ledger.core.ledger import Ledger, run_not_found
from jobledger.model.errors import Conflict
from jobledger.model.logs import log_line


class Line(NamedTuple):
    """A log line as its sender gave it."""

    message: str
    level: str
    time: int | None


async def append(
    ledger: Ledger, caller: Caller, run_id: str, lines: Sequence[Line], key: str | None = None
) -> None:
    """Adds lines to a reported run's log."""
    run, now = await rights.get_run(ledger, caller, "report", run_id), ledger.clock()
    if run.executed:
        raise Conflict(
            "run_not_reported",
            f"run {run.id} is executed by jobledger, and only its job writes to its log",
            run_id=run.id,
        )
    stored = [
        log_line(now if time is None else time, level.upper(), "reported", message, run.attempt)
        for message, level, time in lines
    ]
    if not await logs.append(ledger, run, stored, key):
        raise run_not_found(run_id)
