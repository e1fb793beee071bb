"""Stores the events of a Celery app's broker."""

import logging

from jobledger.ledger.core.ledger import Ledger
from jobledger.ledger.reported.coverage import HeartbeatCoverage
from jobledger.ledger.reported.ingest import ingest_celery
from jobledger.ledger.reported.worker_survey import WorkerSurvey
from jobledger.model.times import later
from jobledger.ports.monitor import Monitor, ReceivedEvents

log = logging.getLogger("jobledger.monitor")

_COMPLAINT_SECONDS = 60


class Consumer:
    """Receives a broker's events and ingests them.

    Takes no batch until the last is stored, so a slow store leaves events in the broker.
    """

    def __init__(self, ledger: Ledger, monitor: Monitor, coverage: HeartbeatCoverage) -> None:
        self._ledger = ledger
        self._monitor = monitor
        self._coverage = coverage
        self.survey = WorkerSurvey(ledger, monitor.client)
        self._unstored: ReceivedEvents | None = None
        self._announced = False
        self._complain_at = 0

    async def run_pass(self) -> None:
        try:
            heard = self._unstored = self._unstored or await self._monitor.receive()
            if heard.queue_added:
                self.survey.forget_all()
            if heard.events:
                await self._store(heard.events)
            self._unstored = None
            await self._monitor.acknowledge()
        except Exception:
            self._coverage.interrupt()
            raise
        if heard.caught_up:
            self._coverage.confirm()
        if not self._announced and (heard.caught_up or heard.events):
            self._announced = True
            log.info("receiving Celery events")

    async def _store(self, events: list[object]) -> None:
        await self.survey.add_queues(events)
        outcome = await ingest_celery(self._ledger, events, monitored=True)
        if outcome.rejected and (now := self._ledger.clock()) >= self._complain_at:
            self._complain_at = later(now, _COMPLAINT_SECONDS)
            first = outcome.rejected[0]
            not_json = 'it is not JSON (set event_serializer = "json")'
            cause = not_json if events[first.index] is None else first.detail
            log.warning("a Celery event was dropped: %s; /metrics counts any others", cause)
