"""Gives a worker a command: Celery's through the broker, and jobledger's own by its record."""

import time
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from jobledger.config.tokens import Caller
from jobledger.ledger.core import audit, rights, views
from jobledger.ledger.core.ledger import Ledger
from jobledger.ledger.core.workers import list_workers, update_worker
from jobledger.ledger.reported.worker_survey import save_profile
from jobledger.model import text, worker_commands
from jobledger.model.errors import Conflict, NotFound, suggestion
from jobledger.model.reported import celery_answers
from jobledger.model.reported.celery_answers import PROFILE, Answers, Commands
from jobledger.model.worker_commands import CELERY, DRAIN
from jobledger.model.workers import WorkerStatus, read_worker, worker_key
from jobledger.ports.celery_client import CeleryClient
from jobledger.ports.engine import BrokerUnavailable

ANSWER_SECONDS = 3

_ADVICE = {
    "restart_pool": "it needs the prefork pool, and worker_pool_restarts = True in the app",
    "autoscale": "it needs a worker that was started with --autoscale",
}


@dataclass(slots=True)
class Commanded(views.View):
    """A command that a worker has accepted."""

    worker: str
    command: str
    detail: str
    """What will happen, for people."""


async def control_worker(
    ledger: Ledger,
    caller: Caller,
    name: str,
    command: str,
    given: Mapping[str, Any],
    reason: str | None = None,
) -> Commanded:
    """Gives the command, and puts it on the audit list with its outcome."""
    rights.require_all(caller, "admin", "a command to a worker")
    arguments = worker_commands.checked(command, given)
    ledger.require_format("commanding a worker")
    worker = await find_worker(ledger, name)
    if worker.departure is not None:
        raise Conflict("worker_offline", f'the worker "{name}" is offline ({worker.departure})')
    if command not in (known := commands_for(worker)):
        raise Conflict(
            "command_not_supported",
            f'"{name}" is a {worker.kind} worker, whose commands are: {", ".join(known)}',
        )
    by = caller.signature
    entry = audit.entry(ledger, by, f"worker.{command}", name, reason=reason, detail=arguments)
    result = "failed"
    try:
        async with audit.recording(ledger, entry) as outcome:
            if command == DRAIN:
                detail = await _drain(ledger, name)
            else:
                detail = await _command_celery(ledger, name, command, arguments)
            outcome["answer"], result = detail, "accepted"
    finally:
        ledger.metrics.worker_commands.labels(command, result).inc()
    return Commanded(name, command, detail)


async def find_worker(ledger: Ledger, name: str) -> WorkerStatus:
    """Reads a worker's record, or raises NotFound."""
    if (record := await ledger.record(worker_key(shown := text.name(name)))) is None:
        close = suggestion(shown, [it.name for it in await list_workers(ledger)])
        raise NotFound("worker_not_found", f'there is no worker "{shown}"{close}')
    return read_worker(record)


def commands_for(worker: WorkerStatus) -> Collection[str]:
    """The commands that a worker takes."""
    if worker.departure is not None:
        return ()
    return CELERY if worker.kind == "celery" else (DRAIN,)


async def ask(ledger: Ledger, name: str, commands: Commands, if_silent: str = "") -> Answers:
    """A Celery worker's answer to each command. Raises Conflict if one is missing or an error."""
    asked_at = time.monotonic()
    answers = (await _client(ledger).ask([name], commands, ANSWER_SECONDS)).get(name, {})
    if len(answers) < len(commands):
        raise Conflict(
            "worker_silent",
            f'the worker "{name}" did not answer within {ANSWER_SECONDS} s{if_silent}: it has '
            "died, is busy in a solo pool, or has worker_enable_remote_control off",
        )
    if error := next(filter(None, map(celery_answers.error, answers.values())), None):
        raise Conflict("worker_refused", f'the worker "{name}" answered: {text.name(error)}')
    ledger.celery_state.learn({name: answers}, asked_at)
    return answers


def _client(ledger: Ledger) -> CeleryClient:
    if ledger.celery is None:
        raise Conflict(
            "celery_not_monitored",
            "this replica cannot reach Celery's workers: start it with --celery-events",
        )
    return ledger.celery


async def _drain(ledger: Ledger, name: str) -> str:
    await update_worker(ledger, name, lambda it: it and replace(it, drain_asked=True))
    return "from its next heartbeat on, it takes no more runs"


async def _command_celery(ledger: Ledger, name: str, command: str, given: Mapping[str, Any]) -> str:
    # Asking first keeps a frozen worker from finding the command hours later, and obeying it.
    before = await ask(ledger, name, PROFILE, ", and was sent no command")
    _refuse_misfit(name, before, command, given)
    method, names, _ = CELERY[command]
    if command == "shutdown":
        # A worker never answers this one.
        await _client(ledger).tell(name, method)
        return "it finishes its running tasks, and exits"
    asked = {method: {names[key]: value for key, value in given.items()}}
    try:
        answer = (await ask(ledger, name, asked, ", but may still obey"))[method]
    except Conflict as refusal:
        if refusal.code == "worker_refused" and command in _ADVICE:
            raise Conflict(refusal.code, f"{refusal}: {_ADVICE[command]}") from None
        raise
    try:
        await ask(ledger, name, PROFILE)
        await save_profile(ledger, name)
    except (Conflict, BrokerUnavailable) as error:
        # A worker accepts a queue before it declares it. Any other command has been obeyed by now.
        if command == "add_queue" and isinstance(error, Conflict):
            raise Conflict(
                "worker_silent",
                f'the worker "{name}" accepted the queue, and then fell silent: see its log. '
                "Celery stops if RabbitMQ has the queue with other arguments than the app's "
                "task_queues give it",
            ) from None
    return text.name(str(answer.get("ok", "") if isinstance(answer, dict) else answer))


def _refuse_misfit(name: str, answers: Answers, command: str, given: Mapping[str, Any]) -> None:
    """Refuses a command that Celery would answer with a false "ok", or an obscure error."""
    if (profile := celery_answers.profile(answers)) is None:
        return
    pool = celery_answers.pool(answers).kind
    if command in ("grow", "shrink", "restart_pool") and pool in ("threads", "solo"):
        raise Conflict(
            "command_not_supported",
            f'"{name}" has a {pool} pool, which cannot be changed: restart the worker instead',
        )
    if command == "shrink" and profile.concurrency and given["by"] >= profile.concurrency:
        raise Conflict(
            "pool_too_small",
            f'the pool of "{name}" has a size of {profile.concurrency}, and would be left empty: '
            "shrink it by less, or shut the worker down",
        )
    if command == "remove_queue" and given["queue"] not in profile.queues:
        raise Conflict(
            "queue_not_consumed",
            f'the worker "{name}" does not consume from "{given["queue"]}"'
            + suggestion(given["queue"], profile.queues),
        )
