"""Counts the triggers that rules have suppressed, and sends the digests of cooldowns that end."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence

from msgspec.structs import replace

from jobledger.ledger.core.conflicts import Conflicts
from jobledger.ledger.core.ledger import Ledger
from jobledger.ledger.core.listing import sweep_records
from jobledger.model import alerts, approvals
from jobledger.model.alerts import Cooldown, Digest, Tally
from jobledger.model.changes import Change, Record, RecordKey, RecordWrite
from jobledger.model.indexes import Span
from jobledger.model.limits import BATCH_ITEMS
from jobledger.model.rows import CHANGE_ROWS
from jobledger.model.times import SECOND
from jobledger.model.wakeups import Suppressed

# A digest waits this long after its cooldown, for the triggers whose writes are still under way.
SETTLE = 2 * SECOND
# A record's write takes two rows, or three if its time changes. One digest and the tally take five.
_COUNTED_AT_ONCE = (CHANGE_ROWS - 5) // 2

_Wakeups = Sequence[tuple[Record, Suppressed]]


async def count_suppressed(ledger: Ledger, wakeups: _Wakeups) -> None:
    """Counts the wake-ups of one rule. Each is removed in the change that counts it, so once."""
    by_digest: dict[RecordKey | None, list[tuple[Record, Suppressed]]] = defaultdict(list)
    for record, it in wakeups:
        key = alerts.digest_key(it.rule, it.cooldown) if it.cooldown else None
        by_digest[key].append((record, it))
    for alike in by_digest.values():
        for first in range(0, len(alike), _COUNTED_AT_ONCE):
            await _count(ledger, alike[first : first + _COUNTED_AT_ONCE])


async def send_digests(ledger: Ledger, now: int) -> None:
    """Call it after counting the wake-ups that there were at `now`."""
    if not any(rule.group_by is not None for rule in ledger.deployment.rules):
        return
    async for records in sweep_records(ledger, "digest", Span(BATCH_ITEMS, until=now)):
        for record in records:
            if firing := await ledger.automations.fire_digest(alerts.read_digest(record)):
                # If this conflicts, another replica has sent it, or the next pass will.
                await ledger.commit(firing + Change(records=(RecordWrite(record, None),)))


async def _count(ledger: Ledger, wakeups: _Wakeups) -> None:
    conflicts, rule = Conflicts(), wakeups[0][1].rule
    while wakeups:
        if await ledger.commit(await _counting(ledger, wakeups)):
            ledger.metrics.suppressed.labels(rule).inc(len(wakeups))
            return
        await conflicts.retry(f'the count of automation "{rule}"')
        left = await asyncio.gather(*(ledger.record(record.key) for record, _ in wakeups))
        wakeups = [it for it, record in zip(wakeups, left, strict=True) if record]


async def _counting(ledger: Ledger, wakeups: _Wakeups) -> Change:
    first, count = wakeups[0][1], len(wakeups)
    writes = [RecordWrite(record, None) for record, _ in wakeups]
    stored = await ledger.record(key := alerts.tally_key(first.rule))
    old = alerts.read_tally(stored)
    since = old.since or min(record.time for record, _ in wakeups)
    tally = Tally(since, old.count + count, old.undigested + (0 if first.cooldown else count))
    writes.append(alerts.rewrite(key, stored, ledger.clock(), tally))
    if first.cooldown is not None:
        writes.append(await _added_to_digest(ledger, first.rule, first.cooldown, wakeups))
    return Change(records=tuple(writes))


async def _added_to_digest(
    ledger: Ledger, rule: str, cooldown: Cooldown, wakeups: _Wakeups
) -> RecordWrite:
    ordered = sorted(wakeups, key=lambda it: it[0].time)
    (oldest, _), (newest, last) = ordered[0], ordered[-1]
    new = Digest(
        rule, cooldown.group, oldest.id, len(wakeups), oldest.time, newest.time, last.subject
    )
    askers = [asker for _, it in ordered for asker in it.subject.askers]
    if stored := await ledger.record(key := alerts.digest_key(rule, cooldown)):
        old = alerts.read_digest(stored)
        askers += old.last.askers
        latest = new if new.last_at >= old.last_at else old
        new = replace(latest, count=old.count + new.count, first_at=min(old.first_at, new.first_at))
    new = replace(new, last=replace(new.last, askers=approvals.distinct(askers)))
    return alerts.rewrite(key, stored, cooldown.end + SETTLE, new)
