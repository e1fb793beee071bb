"""Runs: reading, conditional changes, claims and index scans."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

from msgspec import json

from jobledger.model import codec
from jobledger.model.changes import Change, RunWrite
from jobledger.model.indexes import Index, Span, Summary, awaits_start, column_of, lanes, rank_of
from jobledger.model.run import Claim, Run
from jobledger.model.terms import changed_terms
from jobledger.model.unreadable import Unreadable
from jobledger_adapters.sqlite import records
from jobledger_adapters.sqlite.queries import Queries, Value, array, page


class _Version(NamedTuple):
    """The stored version of a run, against which a write is checked."""

    id: str
    created_at: int
    revision: int
    expires_at: int | None


_decode_version = json.Decoder(_Version).decode

_NO_LANE = (None, None)
# For each kind of index but `due`: which runs it holds, and the column of their time.
_INDEXES = {
    "created": ("TRUE", "created_at"),
    "state": ("state = :key", "created_at"),
    "job": ("job = :key", "created_at"),
    "finished": ("finished_at IS NOT NULL", "finished_at"),
    "term": ("term = :key AND id = run_id", "time"),
}


def get(db: Queries, ids: Sequence[str], now: int) -> list[Run | Unreadable | None]:
    rows = db.rows("get_runs", {"ids": array(ids), "now": now}, "id, created_at, revision, part_at")
    found = {row[0]: _read(*row) for row in rows}
    return [found.get(id) for id in ids]


def sift(db: Queries, ids: Sequence[str], words: Sequence[str]) -> list[str]:
    return [
        id.decode() for id in db.bodies("sift_runs", {"ids": array(ids), "words": array(words)})
    ]


def commit(db: Queries, changes: Sequence[Change], now: int) -> tuple[list[bool], int]:
    """Says which changes landed, and the new count of starts, or 0 if none made work.

    The write lock is held, so the changes are judged in memory and only the outcome is written.
    """
    ids = [write.after.id for change in changes for write in change.runs]
    versions = db.bodies("run_versions", {"ids": array(ids)}) if ids else []
    held: dict[str, _Version | Run] = {v.id: v for v in map(_decode_version, versions)}
    keys = [write.key for change in changes for write in change.records]
    stored = dict(zip(keys, records.get(db, keys), strict=True))
    held_records = stored.copy()

    written: dict[str, Run] = {}
    applied: list[RunWrite] = []
    landed = []
    for change in changes:
        fits = all(w.fits(held.get(w.after.id), now) for w in change.runs) and all(
            w.fits(held_records[w.key]) for w in change.records
        )
        landed.append(fits)
        if fits:
            applied += change.runs
            for write in change.runs:
                held[write.after.id] = written[write.after.id] = write.after
            held_records.update((write.key, write.after) for write in change.records)

    renames = any(w.before and w.before.job != w.after.job for w in applied)
    _put(db, written.values(), renames=renames)
    _put_parts(db, applied)
    _put_terms(db, applied)
    records.put(db, {key: new for key, new in held_records.items() if new is not stored[key]})
    return landed, db.number("count_start") if any(map(awaits_start, written.values())) else 0


def claim(
    db: Queries, start_lanes: Sequence[str], limit: int, claim: Claim
) -> list[Run | Unreadable]:
    """Starts the first due runs of these lanes.

    An unreadable run stays in its lane, and is made up for from further down.
    """
    params: dict[str, Value] = {"lanes": _ranks(tuple(start_lanes)), "now": claim.time}
    size, columns = limit, "rank, main_time, id, created_at, revision, part_at"
    while True:
        rows = sorted(db.rows("due_runs", {**params, "limit": size}, columns))
        due = [_read(*row[2:]) for row in rows]
        runs = [it for it in due if isinstance(it, Run)]
        if len(runs) >= limit or len(rows) < size:
            break
        size *= 2
    started = codec.started([*runs[:limit], *(it for it in due if not isinstance(it, Run))], claim)
    _put(db, (run for run in started if isinstance(run, Run)))
    return started


def scan(db: Queries, index: Index, span: Span) -> list[Summary | Unreadable]:
    if index.kind == "due":
        column = column_of(index.key)
        holds, time = f"{column}_lane = :key", f"{column}_time"
    else:
        holds, time = _INDEXES[index.kind]
    tables, id = f"runs_{db.prefix}", "id"
    if index.kind == "term":
        tables, id = f"terms_{db.prefix} CROSS JOIN {tables}", "run_id"
    sql, params = page(span, time, id, descending=index.descending)
    rows = db.rows(
        "scan_runs",
        {**params, "key": index.key},
        "at, id, job, queue, origin, state, expires_at",
        tables=tables,
        index=holds,
        time=time,
        page=sql,
    )
    return [codec.read_entry(*row) for row in sorted(rows, reverse=index.descending)]


@lru_cache(maxsize=64)
def _ranks(start_lanes: tuple[str, ...]) -> str:
    return json.encode({lane: rank_of(lane) for lane in start_lanes}).decode()


def _read(id: str, created_at: int, revision: int, part_at: int, data: bytes) -> Run | Unreadable:
    return codec.read_run(id, created_at, revision, data[:part_at], data[part_at:])


def _put_parts(db: Queries, writes: Sequence[RunWrite]) -> None:
    parts = {w.after.id: part for w in writes if (part := codec.changed_part(w)) is not None}
    if parts:
        db.execute("remove_parts", ids=array(parts))
        db.insert("add_parts", [(id, part) for id, part in parts.items() if part])


def _put_terms(db: Queries, writes: Sequence[RunWrite]) -> None:
    changed = {
        (write.after.id, term, write.after.created_at): is_added
        for write in writes
        for term, is_added in changed_terms(write.before, write.after).items()
    }
    if removed := [row for row, is_added in changed.items() if not is_added]:
        db.execute("remove_terms", terms=array(removed))
    db.insert("add_terms", [row for row, is_added in changed.items() if is_added])


def _put(db: Queries, runs: Iterable[Run], *, renames: bool = False) -> None:
    # SQLite rewrites the index of every column that is set, even to the value that it has.
    db.insert("put_runs", list(map(_row, runs)), job="job = excluded.job," if renames else "")


def _row(run: Run) -> tuple[Value, ...]:
    main, window, follow_up = lanes(run)
    return (
        run.id,
        run.created_at,
        run.revision,
        run.job,
        run.queue,
        run.origin,
        run.state,
        run.finished_at,
        run.expires_at,
        run.worker if run.owner else None,
        run.attempt,
        *((main.lane, main.time) if main else _NO_LANE),
        *((window.lane, window.time) if window else _NO_LANE),
        *((follow_up.lane, follow_up.time) if follow_up else _NO_LANE),
        codec.encode(run.labels).decode(),
        codec.encode_body(run),
    )
