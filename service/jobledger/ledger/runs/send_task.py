"""Sends a task to the monitored Celery app: stores its run, whose message the outbox publishes."""

from fnmatch import fnmatchcase

from msgspec.structs import replace

from jobledger.config.celery_tasks import TaskCall
from jobledger.config.tokens import Caller
from jobledger.ledger.core import drafts, rights
from jobledger.ledger.core.ledger import Ledger
from jobledger.ledger.runs.accept import accept, with_key
from jobledger.ledger.runs.submit import check_labels
from jobledger.model.errors import Invalid
from jobledger.model.run import Run


def sendable(ledger: Ledger, caller: Caller) -> list[str]:
    """The patterns of `celery_send`, narrowed to the tasks that the caller may run."""
    found = []
    for pattern in ledger.settings.celery_send:
        narrower = [it for it in caller.jobs("run") if fnmatchcase(it, pattern)]
        found += [pattern] if caller.may("run", pattern) else narrower
    return list(dict.fromkeys(found))


async def send_task(
    ledger: Ledger,
    caller: Caller,
    call: TaskCall,
    *,
    eta: int | None = None,
    expires_at: int | None = None,
    labels: dict[str, str],
    idempotency_key: str | None = None,
) -> Run:
    """Stores the run of a task that `celery_send` allows.

    `eta` and `expires_at` are times, in the place of the options that count from now.
    """
    rights.require(caller, "run", call.name)
    call.check(ledger.settings.celery_send)
    check_labels(labels)
    if eta is not None and call.options.countdown is not None:
        raise Invalid("invalid_request", "a task has a countdown or an eta: give only one")
    now = ledger.clock()
    message = call.message(now)
    if eta is not None:
        message = message._replace(eta=eta)
    if expires_at is not None:
        message = message._replace(expires=expires_at)
    if message.eta and message.expires is not None and message.expires <= message.eta:
        raise Invalid("invalid_request", "the task would expire before it is due: raise expires")
    run = drafts.draft_task(
        ledger.settings, message, caller.name, now, labels=labels, askers=(caller.identity,)
    )
    # A repeated request counts from another moment, and is the same request all the same.
    asked = call.options.model_dump() | {"expires_at": expires_at}
    run = with_key(replace(run, run_at=eta), caller, idempotency_key, **asked)
    return await accept(ledger, replace(run, run_at=message.eta))
