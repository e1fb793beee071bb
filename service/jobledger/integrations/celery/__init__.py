"""Adds each task's log and exact arguments to a Celery app's events: call `install(app)`.

All of it travels through the app's own broker, so the app needs no URL or token, and runs as
before while jobledger is down.
"""

from collections.abc import Iterable, Mapping

from celery import Celery, signals

from jobledger.integrations.celery import describing, task_logs
from jobledger.integrations.celery.hiding import Hiding

__all__ = ["install"]


def install(
    app: Celery,
    *,
    hide: Iterable[str] | Mapping[str, Iterable[str]] = (),
    logs: bool = True,
) -> None:
    """Makes the app report its tasks' logs, arguments, groups and chords to jobledger.

    Call it where the app is created, so that it applies to workers and to senders.

    `hide` names the arguments to keep out of all events: a list for every task, or a list for
    each task's name. Both kinds of name may be shell-style patterns.
    """
    app.add_defaults(lambda: {"worker_send_task_events": True})
    app.events.Dispatcher = app.subclass_with_self(  # type: ignore[misc]
        describing.Dispatcher, reverse="events.Dispatcher", hiding=Hiding(hide), sends_logs=logs
    )
    signals.before_task_publish.connect(describing.note_sent)
    signals.task_received.connect(describing.note_received)
    if logs:
        # Celery replaces the log handlers as a worker starts, and again in a spawned process.
        signals.celeryd_after_setup.connect(task_logs.attach)
        signals.worker_process_init.connect(task_logs.attach)
        signals.worker_process_shutdown.connect(task_logs.finish)
        signals.worker_shutdown.connect(task_logs.finish)
