"""Describes one worker. A Celery worker is asked for its pool, its statistics and its tasks."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from jobledger.config.tokens import Caller
from jobledger.ledger.core import rights, views
from jobledger.ledger.core.ledger import Ledger
from jobledger.ledger.reported import worker_control
from jobledger.ledger.reported.worker_survey import save_profile
from jobledger.model import limits
from jobledger.model.errors import Conflict
from jobledger.model.ids import foreign_id
from jobledger.model.reported import celery_answers, celery_events
from jobledger.model.reported.celery_answers import Answers, Queue, Request, Scheduled
from jobledger.model.times import SECOND, clamp
from jobledger.ports.engine import BrokerUnavailable


@dataclass(slots=True)
class RegisteredTask(views.View):
    """A task that a Celery worker can run, with the limits that it applies."""

    name: str
    rate_limit: str | None
    """Such as 100/m."""
    soft_time_limit: str | None
    """In seconds, as the worker writes it."""
    hard_time_limit: str | None


@dataclass(slots=True)
class HeldTask(views.View):
    """A task that a Celery worker has taken from the broker. Its run has its arguments."""

    run_id: str
    name: str
    queue: str | None
    started_at: datetime | None
    run_at: datetime | None
    """When a scheduled task is due."""


@dataclass(slots=True)
class HeldTasks(views.View):
    count: int
    items: list[HeldTask]
    """The first 1,000, earliest first."""


@dataclass(slots=True)
class Inspection(views.View):
    """What a Celery worker has just said of itself."""

    pool: str | None
    """Such as prefork, threads, gevent or solo."""
    registered: list[RegisteredTask]
    active: HeldTasks
    reserved: HeldTasks
    """Tasks that wait for room in the pool."""
    scheduled: HeldTasks
    """Tasks that wait for their time."""
    statistics: dict[str, Any]
    """Celery's `inspect stats`, without `broker`."""


@dataclass(slots=True)
class WorkerDetail(views.View):
    """One worker, and the commands that the caller may give it."""

    worker: views.Worker
    commands: list[str]
    inspection: Inspection | None
    """Of an online Celery worker that has answered."""
    problem: views.WorkerProblem | None
    """Why it has not: worker_silent, worker_refused, broker_unavailable or celery_not_monitored."""


async def describe_worker(ledger: Ledger, caller: Caller, name: str) -> WorkerDetail:
    """Gives a worker's record, and for a Celery worker also its answers or why it gave none."""
    rights.require_all(caller, "read", "a worker")
    worker, inspection, problem = await worker_control.find_worker(ledger, name), None, None
    if worker.kind == "celery" and worker.departure is None:
        try:
            answers = await worker_control.ask(ledger, name, celery_answers.EVERYTHING)
        except Conflict as refusal:
            problem = views.WorkerProblem(refusal.code, str(refusal))
        except BrokerUnavailable as error:
            problem = views.WorkerProblem("broker_unavailable", str(error))
        else:
            inspection = _inspection(answers)
            await save_profile(ledger, name)
            worker = await worker_control.find_worker(ledger, name)
    commands = worker_control.commands_for(worker) if caller.may_all("admin") else ()
    return WorkerDetail(views.Worker.of(worker, ledger.clock()), [*commands], inspection, problem)


def _inspection(answers: Answers) -> Inspection:
    queues = celery_answers.read(answers, "active_queues", Queue)

    def held(command: str) -> HeldTasks:
        return _held(
            [Scheduled(it) for it in celery_answers.read(answers, command, Request)], queues
        )

    return Inspection(
        celery_answers.pool(answers).kind,
        [
            RegisteredTask(name, *map(it.get, ("rate_limit", "soft_time_limit", "time_limit")))
            for name, it in celery_answers.registered(answers).items()
        ],
        held("active"),
        held("reserved"),
        _held(celery_answers.read(answers, "scheduled", Scheduled), queues),
        celery_answers.statistics(answers),
    )


def _held(tasks: Sequence[Scheduled], queues: list[Queue]) -> HeldTasks:
    def order(it: Scheduled) -> tuple[float, str]:
        return celery_events.iso_time(it.eta) or it.request.time_start or 0, it.request.id

    def view(request: Request, eta: str | None) -> HeldTask:
        return HeldTask(
            foreign_id(request.id),
            request.name,
            request.delivery_info.queue(queues) if request.delivery_info else None,
            views.moment(clamp(request.time_start * SECOND) if request.time_start else None),
            views.moment(celery_events.iso_time(eta)),
        )

    first = sorted(tasks, key=order)[: limits.BATCH_ITEMS]
    return HeldTasks(len(tasks), [view(it.request, it.eta) for it in first])
