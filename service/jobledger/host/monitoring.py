"""The loops that follow runs executed elsewhere."""

from collections.abc import Iterator

from jobledger.ledger.core.celery_broker import open_monitor
from jobledger.ledger.core.ledger import Ledger
from jobledger.ledger.core.loops import Loop, repeat
from jobledger.ledger.insight.monitor_status import measure_monitors
from jobledger.ledger.reported import queue_survey, worker_survey
from jobledger.ledger.reported.celery_outbox import Outbox
from jobledger.ledger.reported.expected_runs import MonitorChecker
from jobledger.ledger.reported.lost_tasks import CeleryWatch
from jobledger.ledger.reported.monitor import Consumer
from jobledger.model.errors import ConfigError
from jobledger.ports.monitor import Monitor


def loops(ledger: Ledger) -> Iterator[Loop]:
    if ledger.settings.celery_send:
        if ledger.celery is None:
            raise ConfigError("celery_send needs the app's broker: set celery_events too")
        outbox = Outbox(ledger, ledger.celery)
        yield repeat("sending Celery tasks", outbox.follow, outbox.pause)
    # Also without a broker, since Celery's events may come over HTTP.
    watch = CeleryWatch(ledger)
    yield repeat("watching Celery workers", watch.run_pass, watch.interval)
    if ledger.settings.monitors:
        checker = MonitorChecker(ledger, watch.broker)
        yield repeat("checking monitors", checker.run_pass, checker.interval)
        yield repeat("measuring monitors", lambda: measure_monitors(ledger), 3 * checker.interval)
    if (monitor := open_monitor(ledger.settings)) is not None:
        consumer = Consumer(ledger, monitor, watch.broker)
        queues = queue_survey.QueueSurvey(ledger, monitor.client)
        yield _consume(consumer, monitor)
        yield repeat("asking Celery workers", consumer.survey.run_pass, worker_survey.PASS_SECONDS)
        yield repeat("measuring Celery queues", queues.run_pass, queue_survey.PASS_SECONDS)


async def _consume(consumer: Consumer, monitor: Monitor) -> None:
    try:
        await repeat("receiving Celery events", consumer.run_pass, 0)
    finally:
        await monitor.close()
