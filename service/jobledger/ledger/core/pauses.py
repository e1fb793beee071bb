"""Knows which queues, jobs, schedules and automations are paused, without a read for each run."""

from dataclasses import dataclass
from datetime import datetime
from functools import partial
from operator import attrgetter

from jobledger.ledger.core import paging
from jobledger.ledger.core.formats import StoreFormat
from jobledger.ledger.core.metrics import Metrics
from jobledger.ledger.core.views import View
from jobledger.model import limits
from jobledger.model.indexes import Span
from jobledger.model.pauses import Pausable, PauseOf, read_pause
from jobledger.model.times import SECOND, Clock, to_datetime
from jobledger.ports.store import Store

# Every process reads the pauses this often, so that all obey one within two seconds.
POLL_SECONDS = 1
_TRUSTED_SECONDS = 1.5


@dataclass(slots=True)
class Paused(View):
    """A queue, job, schedule or automation that is paused, with who paused it and why."""

    kind: str
    """queue, job, schedule or automation. More may come."""
    name: str
    by: str
    since: datetime
    reason: str | None

    @classmethod
    def of(cls, it: PauseOf) -> "Paused":
        return cls(it.kind, it.name, it.pause.by, to_datetime(it.pause.time), it.pause.reason)


class Pauses:
    """The store's pauses, as this process last read them."""

    def __init__(
        self, store: Store, store_format: StoreFormat, clock: Clock, metrics: Metrics
    ) -> None:
        self._clock = clock
        self._scan = partial(store.scan_records, "pause")
        self._format = store_format
        self._known: dict[tuple[str, str], Paused] = {}
        self._reads = self._newest_read = self._read_at = 0
        self._gauge = metrics.gauge(
            "paused_timestamp_seconds", "Since when something is paused.", "kind", "name"
        )

    def of(self, kind: Pausable, name: str) -> Paused | None:
        return self._known.get((kind, name))

    def all(self) -> list[Paused]:
        return [self._known[key] for key in sorted(self._known)]

    async def catch_up(self) -> None:
        """Reads them again if the polling has fallen behind, as after an outage or a freeze."""
        if abs(self._clock() - self._read_at) > _TRUSTED_SECONDS * SECOND:
            await self.refresh()

    async def refresh(self) -> None:
        if self._format.number == 1:
            return
        number = self._reads = self._reads + 1
        asked_at = self._clock()
        pages = paging.batches(self._scan, attrgetter("position"), Span(limits.BATCH_ITEMS))
        found = [read_pause(record) async for records in pages for record in records]
        # A slow read must not undo one that began after it.
        if number > self._newest_read:
            self._newest_read, self._read_at = number, asked_at
            self._known = {(it.kind, it.name): Paused.of(it) for it in found}
            self._gauge.clear()
            for it in found:
                self._gauge.labels(it.kind, it.name).set(it.pause.time / SECOND)
