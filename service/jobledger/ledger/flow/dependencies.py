"""Lets a run go on, or cancels it, when the runs in its `after` have ended.

A waiting run leaves a waiter record for each of those, and marks them as awaited. The end of an
awaited run writes a wake-up. So nothing polls, and a run that nobody waits for pays nothing.
"""

import asyncio
from collections import defaultdict
from collections.abc import Iterable, Sequence

from jobledger.ledger.core.ledger import Ledger
from jobledger.model import lifecycle, limits
from jobledger.model.changes import Record
from jobledger.model.indexes import Span
from jobledger.model.lifecycle import Ended
from jobledger.model.run import Run
from jobledger.model.text import parse_json
from jobledger.model.unreadable import Unreadable
from jobledger.model.waiters import read_waiter, waiter_record
from jobledger.model.wakeups import RunEnded, WaitBegan, wakeup_record

# A longer `after` is taken in parts, so that it does not hold up other wake-ups.
_AT_ONCE = 500


async def begin_wait(ledger: Ledger, wakeup: WaitBegan) -> None:
    """Registers a run as waiting for the next part of its `after`, and notes what has ended."""
    run = await ledger.find(wakeup.run_id)
    if run is None or run.awaiting is None:
        return
    ids: list[str] = parse_json(run.after)
    last, known = min(wakeup.first + _AT_ONCE, len(ids)), int(run.awaiting.ended, 16)
    positions = [n for n in range(wakeup.first, last) if not known >> n & 1]
    outcomes = await asyncio.gather(*(_watch(ledger, run, n, ids[n]) for n in positions))
    await _note(ledger, run.id, run.created_at, [ended for ended, _ in outcomes if ended])
    await _remove(ledger, [record for ended, record in outcomes if ended and record])
    if last < len(ids):
        await ledger.add(wakeup_record(WaitBegan(run.id, last), run.created_at))


async def end_waits(ledger: Ledger, wakeups: Sequence[RunEnded]) -> None:
    """Tells the runs that wait for these ended runs, which lets them go on or cancels them."""
    outcomes = {(it.run_id, it.created_at): it.outcome for it in wakeups}
    # The times that are still to be searched, the newest last.
    times, after = sorted({it.created_at for it in wakeups}), None
    while times:
        # Runs that were submitted together lie side by side, so one page serves many of them.
        size = min(2 * len(times) + 100, limits.BATCH_ITEMS)
        records = await ledger.store.scan_records("waiter", Span(size, after, times[0], times[-1]))
        ended: dict[tuple[str, int], list[Ended]] = defaultdict(list)
        spent = []
        for record in records:
            waiter = read_waiter(record)
            if (key := (waiter.awaited_id, record.time)) in outcomes:
                news = Ended(waiter.position, waiter.awaited_id, outcomes[key])
                ended[waiter.run_id, waiter.created_at].append(news)
                spent.append(record)
        await asyncio.gather(*(_note(ledger, *run, news) for run, news in ended.items()))
        await _remove(ledger, spent)
        if len(records) < size:
            break
        after = records[-1].position
        times = [time for time in times if time <= after.time]


async def _watch(
    ledger: Ledger, run: Run, position: int, id: str
) -> tuple[Ended | None, Record | None]:
    """What became of the awaited run if it has ended, and the waiter record if there is one."""
    awaited, record = await ledger.find(id), None
    if awaited is not None and not awaited.finished:
        record = waiter_record(run, position, awaited)
        await ledger.add(record)
        # Read again: an end that came before the record was there may have been acted on.
        latest = await ledger.find(id) if awaited.awaited else awaited
        awaited = await ledger.update(latest, _mark_awaited, suppress_rules=True)
    if awaited is None:
        return Ended(position, id, None), record
    return Ended(position, id, awaited.state) if awaited.finished else None, record


def _mark_awaited(run: Run) -> Run | None:
    return None if run.finished or run.awaited else lifecycle.revise(run, awaited=True)


async def _note(ledger: Ledger, run_id: str, created_at: int, ended: Sequence[Ended]) -> None:
    def decide(run: Run) -> Run | None:
        same = run.created_at == created_at
        return lifecycle.note_ended(run, ended, ledger.clock()) if same else None

    if not ended:
        return
    try:
        await ledger.update(await ledger.find(run_id), decide)
    except Unreadable:
        # Its wait begins anew once it is repaired, so the others need not wait for that.
        await ledger.add(wakeup_record(WaitBegan(run_id), created_at, "unreadable"))


async def _remove(ledger: Ledger, records: Iterable[Record]) -> None:
    await asyncio.gather(*map(ledger.remove, records))
