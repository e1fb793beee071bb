"""Runs: reading, conditional changes, claims and index scans."""

from collections.abc import Iterable, Sequence
from functools import partial

from msgspec import Struct, json

from jobledger.model import codec, lifecycle
from jobledger.model.changes import Change, RunWrite
from jobledger.model.errors import StoreUnavailable
from jobledger.model.ids import is_id
from jobledger.model.indexes import (
    Index,
    Span,
    Summary,
    Tally,
    index_entries,
    lanes,
    summary,
    tally_of,
)
from jobledger.model.run import Claim, Owner, Run, expired
from jobledger.model.text import digest
from jobledger_adapters.azure import records
from jobledger_adapters.azure.connection import each
from jobledger_adapters.azure.counters import Counts, sized
from jobledger_adapters.azure.keys import Order
from jobledger_adapters.azure.partition import Held, Partition, Plan, Step
from jobledger_adapters.azure.rows import Row, Write, payload, swap

# Starts the name of a counter that is a tally.
TALLY = "tally "


class Head(Struct, array_like=True, gc=False):
    """What it takes to replace, log to or purge a run without reading its body."""

    created_at: int
    revision: int
    expires_at: int | None
    owner: Owner | None
    tally: Tally
    size: int
    # The keys of the run's index rows, and a digest of the summary that they all carry.
    entries: list[str]
    summary: str

    @property
    def counts(self) -> Counts:
        counts = sized("runs", 1, self.size)
        counts[TALLY + codec.encode(self.tally).decode()] = 1
        return counts


_decode_head = json.Decoder(Head).decode
_decode_summary = json.Decoder(Summary).decode


def row_key(id: str) -> str:
    # Text that is no id cannot be a key, and names no run.
    return f"run.{id}" if is_id(id) else "run."


def head_of(row: Row) -> Head:
    return _decode_head(row.properties["head"])


async def get(ledger: Partition, ids: Sequence[str], now: int) -> list[Run | None]:
    rows = await ledger.get(map(row_key, ids))
    runs = (codec.decode_run(row.body) if (row := rows[row_key(id)]) else None for id in ids)
    return [None if run is None or expired(run.expires_at, now) else run for run in runs]


async def commit(ledger: Partition, changes: Sequence[Change], now: int) -> list[bool]:
    steps = [_step(change, now) for change in changes]
    await ledger.settle(steps)
    return [bool(step.outcome) for step in steps]


async def claim(ledger: Partition, names: Sequence[str], limit: int, claim: Claim) -> list[Run]:
    starts: list[tuple[Run, Step[bool]]] = []
    won: list[Run] = []
    after = None
    try:
        while (wanted := limit - len(won)) > 0:
            # Runs that others took meanwhile are made up for from further down the lanes.
            span = Span(wanted, after, until=claim.time)
            indexes = [Index("due", name) for name in set(names)]
            heads = await each(partial(scan, ledger, span=span), indexes)
            due = sorted(entry.position for entries in heads for entry in entries)[:wanted]
            found = await get(ledger, [position.id for position in due], claim.time)
            steps = []
            for run in _still_due(found, names, claim.time):
                started = lifecycle.start(run, claim)
                steps.append(_step(Change((RunWrite(run, started),)), claim.time))
                starts.append((run, steps[-1]))
            await ledger.settle(steps)
            won = [run for run, step in starts if step.outcome]
            if len(due) < wanted:
                break
            after = due[-1]
    except StoreUnavailable:
        # The caller must learn of the runs that it now owns.
        if not (won := [run for run, step in starts if step.outcome]):
            raise
    return [lifecycle.start(run, claim) for run in sorted(won, key=lambda r: (r.due_at, r.id))]


async def scan(ledger: Partition, index: Index, span: Span) -> list[Summary]:
    rows = await ledger.scan(_order(index).range(span), span.limit)
    return [_decode_summary(row.body) for row in rows]


def _still_due(runs: Iterable[Run | None], names: Sequence[str], now: int) -> Iterable[Run]:
    for run in runs:
        if run and (due := lanes(run).main) and due.lane in names and due.time <= now:
            yield run


def _step(change: Change, now: int) -> Step[bool]:
    runs = {row_key(write.after.id): write for write in change.runs}
    small = {records.row_key(write.key): write for write in change.records}

    async def plan(held: Held) -> Plan[bool]:
        heads = {key: head_of(row) for key in runs if (row := held[key])}
        misfits = [key for key, write in runs.items() if not write.fits(heads.get(key), now)]
        misfits += [key for key, write in small.items() if not records.fits(write, held[key])]
        if misfits:
            return Plan(False, grounds=misfits)
        plan = Plan(True)
        for key, run_write in runs.items():
            _put(plan, run_write.after, held[key])
        for key, record_write in small.items():
            records.put(plan, record_write, held[key])
        return plan

    return Step([*runs, *small], plan)


def _put(plan: Plan[bool], run: Run, held: Row | None) -> None:
    body = codec.encode(run)
    times = {_order(index).key(time, run.id): time for index, time in index_entries(run).items()}
    head = Head(
        run.created_at,
        run.revision,
        run.expires_at,
        run.owner,
        tally_of(run),
        len(body),
        list(times),
        digest(codec.encode(summary(run, 0)).decode()),
    )
    # The log's head lives in the run's row, so that one ETag guards both it and its owner.
    heads = {"log": held.properties["log"]} if held and "log" in held.properties else {}
    plan.writes.append(swap(row_key(run.id), held, payload(body, head=codec.encode(head), **heads)))
    plan.counts.update(head.counts)
    old = held and head_of(held)
    if old:
        plan.counts.subtract(old.counts)
        plan.writes += [Write("delete", key) for key in old.entries if key not in times]
    for key, time in times.items():
        entry = payload(codec.encode(summary(run, time)))
        if not old or key not in old.entries:
            plan.writes.append(Write("create", key, entry))
        elif old.summary != head.summary:
            plan.writes.append(Write("put", key, entry))


def _order(index: Index) -> Order:
    return Order(f"{index.kind}.{digest(index.key)}", index.descending)
