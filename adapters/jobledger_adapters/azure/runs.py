"""Runs: reading, conditional changes, claims and index scans."""

from collections.abc import Sequence

from msgspec import Struct, json
from msgspec.structs import replace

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
from jobledger.model.unreadable import DECODE_ERRORS, Unreadable
from jobledger_adapters.azure import records
from jobledger_adapters.azure.counters import Counts, sized
from jobledger_adapters.azure.indexes import first_due, order_of
from jobledger_adapters.azure.keys import Order
from jobledger_adapters.azure.partition import Held, Partition, Plan, Step
from jobledger_adapters.azure.rows import Row, Write, payload, swap

# Starts the name of a counter that is a tally.
TALLY = "tally "


class Head(Struct, array_like=True, gc=False):
    """The fields with which a run can be replaced, logged to or purged without its body."""

    created_at: int
    revision: int
    expires_at: int | None
    owner: Owner | None
    tally: Tally
    size: int
    # The keys of the run's index rows, and a digest of the summary that all but terms carry.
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


def head_of(row: Row | None) -> Head | None:
    return row.head(_decode_head) if row else None


def live_head(row: Row | None, now: int) -> Head | None:
    """None if the run is absent or expired, or its head is damaged."""
    head = head_of(row)
    return None if head is None or expired(head.expires_at, now) else head


async def get(ledger: Partition, ids: Sequence[str], now: int) -> list[Run | Unreadable | None]:
    rows = await ledger.get(map(row_key, ids))
    return [_read(id, rows[row_key(id)], now) for id in ids]


async def commit(ledger: Partition, changes: Sequence[Change], now: int) -> list[bool]:
    steps = [_step(change, now) for change in changes]
    await ledger.settle(steps)
    return [bool(step.outcome) for step in steps]


async def claim(
    ledger: Partition, names: Sequence[str], limit: int, claim: Claim
) -> list[Run | Unreadable]:
    starts: list[tuple[Run, Step[bool]]] = []
    won: list[Run] = []
    unreadable: list[Unreadable] = []
    after = None
    try:
        while (wanted := limit - len(won)) > 0:
            # Runs that are unreadable, or that others took meanwhile, are made up for from further
            # down the lanes.
            due = await first_due(ledger, names, wanted, after, claim.time)
            steps = []
            for run in await get(ledger, [place.position.id for place in due], claim.time):
                if isinstance(run, Unreadable):
                    unreadable.append(run)
                elif run and _is_due(run, names, claim.time):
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
    return codec.started([*won, *unreadable], claim)


async def scan(ledger: Partition, index: Index, span: Span) -> list[Summary | Unreadable]:
    order = order_of(index)
    if index.kind == "term":
        return await _scan_term(ledger, order, span)
    return [_entry(order, row) for row in await ledger.scan(order.range(span), span.limit)]


async def _scan_term(ledger: Partition, order: Order, span: Span) -> list[Summary | Unreadable]:
    """A term's rows are bare keys, so that no transition rewrites them. Their runs are read."""
    entries: list[Summary | Unreadable] = []
    while (wanted := span.limit - len(entries)) > 0:
        rows = await ledger.scan(order.range(span), wanted, body=False)
        found = [order.position(row.key) for row in rows]
        # Before all time, since expired runs keep their entries.
        for at, run in zip(found, await get(ledger, [at.id for at in found], -1), strict=True):
            if isinstance(run, Unreadable):
                entries.append(Unreadable("index entry", at.id, "its run is unreadable", at.time))
            elif run is not None and run.created_at == at.time:
                entries.append(summary(run, at.time))
        if len(rows) < wanted:
            break
        span = replace(span, after=found[-1])
    return entries


def _read(id: str, row: Row | None, now: int) -> Run | Unreadable | None:
    if row is None:
        return None
    if (head := head_of(row)) is None:
        return Unreadable("run", id, "its property `head` is damaged")
    if expired(head.expires_at, now):
        return None
    # The row holds the whole run, since Azure bills for requests and not for their bytes.
    return codec.read_run(id, head.created_at, head.revision, row.body, part=b"{}")


def _entry(order: Order, row: Row) -> Summary | Unreadable:
    try:
        return _decode_summary(row.body)
    except DECODE_ERRORS as error:
        time, id = order.position(row.key)
        return Unreadable("index entry", id, error, time)


def _is_due(run: Run, names: Sequence[str], now: int) -> bool:
    due, _, _ = lanes(run)
    return due is not None and due.lane in names and due.time <= now


def _step(change: Change, now: int) -> Step[bool]:
    runs = {row_key(write.after.id): write for write in change.runs}
    small = {records.row_key(write.key): write for write in change.records}

    async def plan(held: Held) -> Plan[bool]:
        misfits = [key for key, write in runs.items() if not _fits(write, held[key], now)]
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


def _fits(write: RunWrite, held: Row | None, now: int) -> bool:
    head = head_of(held)
    return (held is None or head is not None) and write.fits(head, now)


def _put(plan: Plan[bool], run: Run, held: Row | None) -> None:
    body = codec.encode(run)
    entries = {
        order_of(it).key(time, run.id): (it, time) for it, time in index_entries(run).items()
    }
    head = Head(
        run.created_at,
        run.revision,
        run.expires_at,
        run.owner,
        tally_of(run),
        len(body),
        list(entries),
        digest(codec.encode(summary(run, 0)).decode()),
    )
    # The log's head lives in the run's row, so that one ETag guards both it and its owner.
    heads = {"log": held.properties["log"]} if held and "log" in held.properties else {}
    plan.writes.append(swap(row_key(run.id), held, payload(body, head=codec.encode(head), **heads)))
    plan.counts.update(head.counts)
    old = head_of(held)
    if old:
        plan.counts.subtract(old.counts)
        plan.writes += [Write("delete", key) for key in old.entries if key not in entries]
    for key, (index, time) in entries.items():
        entry = {} if index.kind == "term" else payload(codec.encode(summary(run, time)))
        if not old or key not in old.entries:
            plan.writes.append(Write("create", key, entry))
        elif entry and old.summary != head.summary:
            plan.writes.append(Write("put", key, entry))
