"""Measures the monitored Celery app's queues in its broker, and keeps their gauges.

AMQP cannot list queues, and on Redis that would scan every key, so their names come from the
settings, the workers and the runs.
"""

from collections import Counter

from jobledger.ledger.core.celery_state import Backlog
from jobledger.ledger.core.ledger import Ledger
from jobledger.ledger.core.workers import list_workers
from jobledger.model.errors import JobledgerError
from jobledger.model.reported.celery_answers import MOST_QUEUES
from jobledger.model.reported.celery_events import UNKNOWN_QUEUE
from jobledger.model.reported.celery_sends import DEFAULT_QUEUE
from jobledger.model.times import later
from jobledger.model.workers import WorkerStatus
from jobledger.ports.celery_client import CeleryClient
from jobledger.ports.engine import BrokerUnavailable

PASS_SECONDS = 2
# RabbitMQ logs an error each time it is asked for a queue that it lacks.
_ABSENT_SECONDS = 60


class QueueSurvey:
    """Keeps `ledger.celery_state.queues` and the `celery_*` gauges up to date."""

    def __init__(self, ledger: Ledger, client: CeleryClient) -> None:
        self._ledger = ledger
        self._client = client
        self._state = ledger.celery_state
        # For each queue that the broker lacks, when to look for it again.
        self._absent: dict[str, int] = {}
        gauge = ledger.metrics.gauge
        self._up = gauge("celery_broker_up", "1 while the Celery app's broker answers.")
        self._messages = gauge("celery_queue_messages", "Messages in the broker.", "queue")
        self._consumers = gauge("celery_queue_consumers", "Workers that consume.", "queue")
        self._online = gauge("celery_worker_online", "1 while the worker is online.", "worker")
        self._tasks = gauge("celery_worker_tasks", "Tasks that the worker runs.", "worker")

    async def run_pass(self) -> None:
        workers, queues = [], {}
        try:
            workers = [it for it in await list_workers(self._ledger) if it.kind == "celery"]
            await self._measure(workers)
            queues = self._state.queues
            self._up.set(1)
        except JobledgerError as error:
            self._state.failure = str(error)
            if isinstance(error, BrokerUnavailable):
                self._up.set(0)
            raise
        finally:
            # After a failure the figures are gone, rather than stale.
            self._export(workers if self._state.failure is None else [], queues)

    def _export(self, workers: list[WorkerStatus], queues: dict[str, Backlog]) -> None:
        for gauge in (self._messages, self._consumers, self._online, self._tasks):
            gauge.clear()
        for name, backlog in queues.items():
            self._messages.labels(name).set(backlog.messages)
            self._consumers.labels(name).set(backlog.consumers)
        for worker in workers:
            self._online.labels(worker.name).set(online := worker.departure is None)
            self._tasks.labels(worker.name).set(online and (worker.running or 0))

    async def _measure(self, workers: list[WorkerStatus]) -> None:
        ledger, state, now = self._ledger, self._state, self._ledger.clock()
        # A worker without heartbeats has a profile and no record.
        queues_of = {it.name: it.queues for it in workers}
        queues_of |= {name: it.queues for name, it in state.profiles.items()}
        offline = {it.name for it in workers if it.departure is not None}
        consumers = Counter(q for n, its in queues_of.items() if n not in offline for q in its)
        # These are listed even if they are empty. The others are listed once they hold messages.
        listed = dict.fromkeys(
            [
                *ledger.settings.celery_queues,
                *consumers,
                *(q for it in queues_of.values() for q in it),
            ]
        )
        of_runs = {it.queue for it in await ledger.store.tally() if it.origin == "reported"}
        others = [*state.queues, DEFAULT_QUEUE, *sorted(of_runs - {UNKNOWN_QUEUE})]
        names = list(listed | dict.fromkeys(others))[:MOST_QUEUES]
        expected = {*ledger.settings.celery_queues, *consumers}
        self._absent = {n: at for n, at in self._absent.items() if at > now and n not in expected}
        asked = [name for name in names if name not in self._absent]
        found = await self._client.measure(asked)
        self._absent |= {name: later(now, _ABSENT_SECONDS) for name in asked if name not in found}
        queues = {}
        for name in names:
            messages, counted = found.get(name, (0, 0))
            if messages or name in listed or (name in found and name in state.queues):
                queues[name] = Backlog(messages, consumers[name] if counted is None else counted)
        state.queues, state.measured_at, state.failure = queues, now, None
