"""Runs: reading, conditional changes, claims and index scans."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import starmap
from operator import itemgetter

from jobledger.model import codec
from jobledger.model.changes import Change, RecordKey, RunWrite
from jobledger.model.indexes import LEASE, Index, Span, Summary, column_of, lanes, rank_of
from jobledger.model.limits import KIB
from jobledger.model.run import Claim, Run
from jobledger.model.terms import changed_terms
from jobledger.model.unreadable import Unreadable
from jobledger_adapters.postgres import records
from jobledger_adapters.postgres.arguments import (
    CALL_BYTES,
    Argument,
    Row,
    columns,
    text,
    text_array,
)
from jobledger_adapters.postgres.connection import Database

# How many of a row's columns are numbers, and how many texts. The first text is the key.
_NUMBERS, _TEXTS = 11, 11
# A join that outgrew `work_mem` would no longer lock its rows in the order of their ids.
_MOST_JOINED_BYTES = 512 * KIB


class _Call:
    """Collects the rows of changes that share no run and no record, for one call."""

    def __init__(self) -> None:
        self.runs: list[Row] = []
        self.records: list[Row] = []
        self.parts: list[Row] = []
        self.terms: list[Row] = []
        self.size = 0
        # Whether each change replaces one run, as the end of an attempt or a renewal does.
        self._only_replaces = True

    def add(self, number: int, change: Change) -> None:
        if len(change.runs) != 1 or change.runs[0].before is None:
            self._only_replaces = False
        for write in change.runs:
            run = write.after
            self.runs.append(row := _row(number, write))
            self.size += len(row[-1])
            if (part := codec.changed_part(write)) is not None:
                self.parts.append((number, run.id, part.decode() or None))
                self.size += len(part)
            for term, is_added in changed_terms(write.before, run).items():
                self.terms.append((number, run.created_at if is_added else None, run.id, term))
        for small in change.records:
            self.records.append(row := records.row(number, small))
            self.size += len(row[-1] or "")

    def function(self, now: int) -> tuple[str, Sequence[Argument]]:
        """The cheapest function that applies these changes, and its arguments."""
        only_replaces = self._only_replaces and not (self.records or self.parts or self.terms)
        if only_replaces and len(self.runs) == 1:
            return "replace_run", (now, *self.runs[0])
        self.runs.sort(key=itemgetter(_NUMBERS))
        arguments = now, *columns(self.runs, numbers=_NUMBERS, texts=_TEXTS)
        if only_replaces and self.size < _MOST_JOINED_BYTES:
            return "replace_runs", arguments
        arguments += tuple(records.arrays(self.records))
        if not (self.parts or self.terms):
            return "commit_changes", arguments
        sides = *columns(self.parts, numbers=1, texts=2), *columns(self.terms, numbers=2, texts=2)
        return "commit_with_side_tables", (*sides, *arguments)


async def get(db: Database, ids: Sequence[str], now: int) -> list[Run | Unreadable | None]:
    found = {
        row[0]: codec.read_run(*row) for row in await db.call("read_runs", text_array(ids), now)
    }
    return [found.get(id) for id in ids]


async def sift(db: Database, ids: Sequence[str], words: Sequence[str]) -> list[str]:
    patterns = ["%" + word.replace("%", r"\%").replace("_", r"\_") + "%" for word in words]
    return [id for (id,) in await db.call("sift_runs", text_array(ids), patterns)]


async def commit(db: Database, changes: Sequence[Change], now: int) -> list[bool]:
    landed = [True] * len(changes)
    for call in _calls(changes):
        function, arguments = call.function(now)
        for (number,) in await db.call(function, *arguments):
            landed[number] = False
    return landed


async def claim(
    db: Database, start_lanes: Sequence[str], limit: int, claim: Claim
) -> list[Run | Unreadable]:
    lease = claim.worker, LEASE, claim.lease_until, text(claim)
    rows = await db.call("start_runs", *_ranked(tuple(start_lanes)), limit, claim.time, *lease)
    return codec.started(starmap(codec.read_run, rows), claim)


async def scan(db: Database, index: Index, span: Span) -> list[Summary | Unreadable]:
    name = column_of(index.key) if index.kind == "due" else index.kind
    rows = await db.call("scan_runs", name, index.key, *span.bounds(descending=index.descending))
    return [
        codec.read_entry(time, id, job, queue, origin, state, expires_at, labels)
        for time, id, job, queue, origin, state, labels, expires_at in rows
    ]


@lru_cache(maxsize=64)
def _ranked(start_lanes: tuple[str, ...]) -> list[Argument]:
    return columns([(rank_of(lane), lane) for lane in set(start_lanes)], numbers=1, texts=1)


def _calls(changes: Sequence[Change]) -> list[_Call]:
    """Groups the changes so that no call is too large, or names a run or record twice."""
    calls = [_Call()]
    free_from: dict[str | RecordKey, int] = {}
    for number, change in enumerate(changes):
        keys: list[str | RecordKey] = []
        for write in change.runs:
            keys.append(write.after.id)
        for small in change.records:
            keys.append(small.key)
        turn = 0
        for key in keys:
            if key in free_from:
                turn = max(turn, free_from[key])
        while turn < len(calls) and calls[turn].size >= CALL_BYTES:
            turn += 1
        if turn == len(calls):
            calls.append(_Call())
        calls[turn].add(number, change)
        for key in keys:
            free_from[key] = turn + 1
    return calls if changes else []


def _row(number: int, write: RunWrite) -> Row:
    before, run = write.before, write.after
    main, window, follow_up = lanes(run)
    return (
        number,
        before and before.created_at,
        before and before.revision,
        run.created_at,
        run.revision,
        run.attempt,
        run.finished_at,
        run.expires_at,
        main and main.time,
        window and window.time,
        follow_up and follow_up.time,
        run.id,
        run.job,
        run.queue,
        run.origin,
        run.state,
        run.worker if run.state == "running" and run.owner else None,
        main and main.lane,
        window and window.lane,
        follow_up and follow_up.lane,
        text(run.labels) if run.labels else "{}",
        codec.encode_body(run).decode(),
    )
