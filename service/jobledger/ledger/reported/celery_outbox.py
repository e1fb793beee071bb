"""Publishes the Celery tasks that requests, reruns, schedules and rules have stored.

A store and a broker share no transaction. So a message is marked as begun, then published, and
never tried again: no task is sent twice, and one whose fate is unknown says so on its run.
"""

import asyncio
from collections.abc import Sequence

from jobledger.ledger.core.ledger import Ledger
from jobledger.ledger.core.listing import sweep_records
from jobledger.ledger.reported.ingest import note
from jobledger.model.changes import Change, Record, RecordWrite
from jobledger.model.reported import celery_sends, run_events
from jobledger.model.reported.celery_sends import read_unsent
from jobledger.model.run import Run
from jobledger.model.times import SECOND
from jobledger.ports.celery_client import CeleryClient

# Longer than a publish can take.
CONFIRM_SECONDS = 60
# This many share a connection, and so a fate.
_AT_ONCE = 50
_WAIT_SECONDS = 60
# What the outbox watches in the place of a run's id.
_TOPIC = "(celery outbox)"
_UNCONFIRMED = (
    "the broker did not confirm the task's message, and no worker has reported it. It is not sent"
    " again. If it did arrive, its outcome will replace this one"
)


def hurry(ledger: Ledger) -> None:
    """Tells this process's outbox that there is a new message."""
    ledger.watchers.notify(_TOPIC)


class Outbox:
    """The background loop that sends stored tasks. Any number of replicas may run one."""

    def __init__(self, ledger: Ledger, client: CeleryClient) -> None:
        self._ledger = ledger
        self._client = client

    async def follow(self) -> None:
        """Makes passes, at once for a new message and otherwise every second or so."""
        await self._ledger.watchers.until(_TOPIC, _WAIT_SECONDS, self.run_pass, bool)

    def pause(self) -> float:
        return 1 if self._ledger.watchers.closed else 0

    async def run_pass(self) -> None:
        ledger = self._ledger
        records = [it async for batch in sweep_records(ledger, "send") for it in batch]
        ledger.metrics.celery_unsent.set(len(records))
        overdue_at = ledger.clock() - CONFIRM_SECONDS * SECOND
        waiting = []
        for record in reversed(records):
            if not read_unsent(record).begun:
                waiting.append(record)
            elif record.time <= overdue_at:
                await self._give_up(record, _UNCONFIRMED)
        for first in range(0, len(waiting), _AT_ONCE):
            await self._send(waiting[first : first + _AT_ONCE])

    async def _send(self, records: Sequence[Record]) -> None:
        ledger = self._ledger
        runs = await asyncio.gather(*map(self._waiting_run, records))
        # While the broker is down this raises, and the messages wait.
        missing = await self._client.missing_queues({run.queue for run in runs if run})
        steps = [self._begin(*pair, missing) for pair in zip(records, runs, strict=True)]
        begun = [it for it in await asyncio.gather(*steps) if it is not None]
        if begun:
            await self._client.send({run.id: celery_sends.message_of(run) for _, run in begun})
            for _, run in begun:
                self._count(run, "sent")
            await asyncio.gather(*(ledger.remove(record) for record, _ in begun))

    async def _begin(
        self, record: Record, run: Run | None, missing: set[str]
    ) -> tuple[Record, Run] | None:
        """Takes the message for this replica. None if it is another's, or is not to be sent."""
        ledger, now = self._ledger, self._ledger.clock()
        if run is not None and run.queue in missing:
            detail = f'the broker has no queue "{run.queue}" to use: name one that a worker reads'
            await self._give_up(record, detail)
            return None
        taken = celery_sends.begun(record, now)
        if not await ledger.commit(Change(records=(RecordWrite(record, taken),))):
            return None
        if run is not None:
            # From now on a cancel revokes the task. An earlier one shows in the run.
            await ledger.store.append_events([celery_sends.sent_event(run.id, run.job, now)])
            run = await self._waiting_run(record)
        if run is None:
            await ledger.remove(taken)
            return None
        return taken, run

    async def _give_up(self, record: Record, detail: str) -> None:
        ledger = self._ledger
        if (run := await self._waiting_run(record)) is not None:
            failure = run_events.own(run_events.UNSENT, run, ledger.clock(), "jobledger", detail)
            await note(ledger, run, failure)
            self._count(run, "unsent")
        await ledger.remove(record)

    def _count(self, run: Run, outcome: str) -> None:
        metrics = self._ledger.metrics
        metrics.celery_sends.labels(metrics.job_label(run.job), outcome).inc()

    async def _waiting_run(self, record: Record) -> Run | None:
        """None if the run is gone or canceled, or if a worker has its message."""
        run = await self._ledger.find_readable(read_unsent(record).run_id)
        return run if run is not None and run.state == "queued" and run.worker is None else None
