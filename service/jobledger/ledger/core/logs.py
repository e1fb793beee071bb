"""Reads a run's log, and appends to it."""

import secrets
import sys
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from jobledger.config.tokens import Caller
from jobledger.ledger.core import paging, rights, views
from jobledger.ledger.core.ledger import Ledger
from jobledger.model import codec, limits, text
from jobledger.model.logs import LogAppend, LogLine
from jobledger.model.reported.report import report_of
from jobledger.model.run import Owner, Run
from jobledger.model.times import SECOND

# A follower gets a page this often even if it is empty, which keeps its connection alive.
_FOLLOW_SECONDS = 15
# Room for 1,000 of the longest lines, since some readers take a short page for the last one.
_PAGE_BYTES = 17 * limits.MIB
_FOLLOW_BYTES = limits.MIB // 2
# A first read is small enough to need no turn: most polls find a few lines, or none.
_FIRST_LINES = 8
_SLICE_LINES = 125
# A Celery task's last lines are sent apart from its outcome, and may arrive this much later.
_LATE_LINES = 2 * SECOND


@dataclass(slots=True)
class Logs(views.View):
    """Consecutive lines of a run's log, oldest first."""

    items: list[views.LogLine]
    dropped: int
    """How many of the oldest lines the cap has removed."""
    next_after: int
    """Pass this as `after` for the lines that follow."""
    finished: bool
    """The run has finished, and no line follows these."""


async def read(
    ledger: Ledger,
    caller: Caller,
    run_id: str,
    after: int,
    limit: int,
    wait: float = 0,
    most_bytes: int = _PAGE_BYTES,
    tail: int | None = None,
) -> Logs:
    """The lines that follow `after`. It waits up to `wait` seconds for a line or the end.

    With `tail`, it starts no more than that many lines before the log's end.
    """
    if tail is not None:
        newest = (await ledger.store.read_logs(run_id, after, 1, ledger.clock())).last
        after = max(after, newest - tail)

    async def look() -> Logs:
        # In this order, since a log is flushed before its run finishes.
        run, now = await rights.get_run(ledger, caller, "read", run_id), ledger.clock()
        finished = run.finished and not _may_get_late_lines(run, now)
        page = await ledger.store.read_logs(run_id, after, min(limit, _FIRST_LINES), now)
        lines = [views.LogLine.of(*numbered) for numbered in page.lines]
        if lines and lines[-1].seq < page.last:
            wanted = min(limit, page.last - lines[0].seq + 1)
            async with paging.reading():
                await _extend(ledger, run_id, lines, wanted, most_bytes)
        next_after = lines[-1].seq if lines else after
        return Logs(lines, page.dropped, next_after, finished and next_after >= page.last)

    return await ledger.watchers.until(run_id, wait, look, lambda it: bool(it.items) or it.finished)


def _may_get_late_lines(run: Run, now: int) -> bool:
    is_recent = run.last_event_at is not None and now < run.last_event_at + _LATE_LINES
    return is_recent and report_of(run).call is not None


async def _extend(
    ledger: Ledger, run_id: str, lines: list[views.LogLine], wanted: int, room: int
) -> None:
    """Adds the lines that follow, until there are `wanted` or they take `room` bytes."""
    room -= sum(map(size_of, lines))
    while len(lines) < wanted:
        count = min(wanted - len(lines), _SLICE_LINES)
        page = await ledger.store.read_logs(run_id, lines[-1].seq, count, ledger.clock())
        # The cap may have dropped the next line meanwhile, and a page has no gap.
        if not page.lines or page.dropped > lines[-1].seq:
            return
        for numbered in page.lines:
            if room <= 0:
                return
            lines.append(views.LogLine.of(*numbered))
            room -= size_of(lines[-1])


def size_of(line: views.LogLine) -> int:
    """The bytes that a line takes in memory or as JSON, whichever is more."""
    return max(sys.getsizeof(line.message), len(codec.encode(line)))


async def follow(ledger: Ledger, caller: Caller, run_id: str, after: int) -> AsyncIterator[Logs]:
    """Pages as they come, until the log or the service ends."""
    while not ledger.watchers.closed:
        logs = await read(
            ledger, caller, run_id, after, _SLICE_LINES, _FOLLOW_SECONDS, _FOLLOW_BYTES
        )
        yield logs
        if logs.finished:
            return
        after = logs.next_after


async def append(
    ledger: Ledger, run: Run, lines: Sequence[LogLine], key: str | None = None
) -> bool:
    """Adds lines whoever owns the run. False if the run is gone.

    Lines that fit one append are not added again if the log's latest append had the same `key`.
    """
    for n, part in enumerate(appends(run, lines)):
        keyed = part if key is None else replace(part, token=text.digest(key, str(n))[:16])
        if not await ledger.append_log(keyed):
            return False
    return True


def appends(
    run: Run, lines: Sequence[LogLine], skipped: int = 0, owner: Owner | None = None
) -> list[LogAppend]:
    """The newest of `lines` that the cap keeps, in pieces that every store takes."""
    cap = run.policy.max_log_lines
    skipped += max(0, len(lines) - cap)
    pieces: list[list[LogLine]] = []
    room = 0
    for line in lines[-cap:]:
        size = len(codec.encode(line)) + 1
        if size > room or len(pieces[-1]) == limits.APPEND_LINES:
            pieces.append([])
            room = limits.APPEND_BYTES - 1
        pieces[-1].append(line)
        room -= size
    return [
        LogAppend(run.id, tuple(piece), cap, secrets.token_hex(8), owner, 0 if n else skipped)
        for n, piece in enumerate(pieces)
    ]
