"""Decides what may be done to a run.

The use cases refuse with these functions, and a run's `actions` are made of them, so the two agree.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import NamedTuple

from jobledger.config import celery_tasks
from jobledger.config.tokens import Caller
from jobledger.ledger.core import rights, views, waits
from jobledger.ledger.core.ledger import Ledger
from jobledger.model import approvals
from jobledger.model.builtin import BULK_JOB
from jobledger.model.errors import Conflict, Forbidden, Invalid, Refusal, StoreUnavailable
from jobledger.model.guards import guard_key, read_guard
from jobledger.model.reported.celery_events import UNKNOWN_QUEUE
from jobledger.model.reported.report import report_of
from jobledger.model.run import Run
from jobledger.model.text import EMPTY_OBJECT, NULL
from jobledger.model.unreadable import Unreadable

# Raises a `Refusal` to stop an action. It sees each version of the run that is about to be changed.
Check = Callable[[Run], None]

_MOST_ANCESTORS = 10


class Obstacle(NamedTuple):
    """A reason to refuse. `detail` is a template, since lists ask often and never show it."""

    code: str
    detail: str
    kind: type[Refusal] = Conflict


_FINISHED = Obstacle("run_finished", "run {run.id} has already {run.state}")
_UNFINISHED = Obstacle("run_unfinished", "run {run.id} is {run.state}: cancel it first")
_RUNS_ELSEWHERE = Obstacle("reported_run", "run {run.id} is executed elsewhere: pause it there")
_RAN_ELSEWHERE = Obstacle(
    "reported_run",
    "run {run.id} was executed elsewhere: run it again there. To rerun Celery tasks from here, add "
    "jobledger.integrations.celery.install(app) to their app, which records exact arguments",
)
_INEXACT = {
    unfit: Obstacle("inexact_arguments", f"task {{run.id}} {cause}: send it anew")
    for unfit, cause in {
        "hidden": "has arguments that its app kept out of the record",
        "not_json": "was not sent as JSON, so its arguments are not known exactly",
        "too_large": "has arguments of over 128 KiB, which are not recorded",
        "shadow": "is recorded under a shadow name, and not its own",
    }.items()
}
_NO_QUEUE = Obstacle(
    "unknown_queue", "the queue of task {run.id} is not known: set task_send_sent_event in its app"
)
_NOT_SENDABLE = Obstacle("task_not_allowed", celery_tasks.NOT_ALLOWED, Invalid)
_GUARDED = Obstacle(
    "guarded_run",
    'run {run.id} may happen only once: release the guard "{run.once}" and submit anew',
)
_REFUSED = Obstacle(
    "refused_run", "run {run.id} only records a refused submit, without its options: submit anew"
)
_KEY_MISSING = Obstacle(
    "secret_key_missing",
    "run {run.id} is sealed with a key that this process lacks: add it to secret_keys",
)
_CAN_GO_ON = "only a failed or canceled run that saved one can go on from it"
_NO_CHECKPOINT = Obstacle("no_checkpoint", "run {run.id} saved no checkpoint: " + _CAN_GO_ON)
_NOT_STOPPED = Obstacle(
    "no_checkpoint", "run {run.id} has a checkpoint, but is {run.state}: " + _CAN_GO_ON
)
_UNKNOWN_JOB = Obstacle(
    "unknown_job", 'unknown job "{job}": this service no longer has it', Invalid
)
NOT_ADHOC = Obstacle(
    "job_not_adhoc",
    'job "{job}" runs only through the manifest, a schedule or an automation: '
    "set adhoc=True to allow this",
    Invalid,
)
_HOLDS_LOCK = Obstacle("job_busy", 'job "{job}" is exclusive, and its run {run.id} is unfinished')
_BULK = Obstacle("bulk_run", "run {run.id} is a bulk action: count and request it anew")
_RERUN_ALREADY = Obstacle("already_rerun", "run {run.id} was already rerun as {run.rerun_id}")
_MAY_YET_SUCCEED = Obstacle("run_unfinished", "run {run.id} is {run.state}, and may yet succeed")
_CANCELING = Obstacle("already_canceled", "run {run.id} was already told to stop")
_NOT_ALLOWED = Obstacle("not_allowed", "its author has no right to do this to run {run.id}")
_NO_PREVIEW = Obstacle(
    "no_preview", 'run {run.id} is a preview, and job "{job}" no longer has one', Invalid
)
_NOT_APPROVER = Obstacle(
    "not_approver", 'you may not decide on runs of job "{job}": that takes `approves`', Forbidden
)
_OWN_REQUEST = Obstacle(
    "own_request",
    "you asked for run {run.id}, or for a run that led to it: someone else must approve it",
    Forbidden,
)
_NO_APPROVAL = Obstacle("not_awaiting_approval", "run {run.id} does not wait for approval")


def refuse(obstacle: Obstacle | None, run: Run) -> None:
    """Raises the obstacle, if there is one."""
    if obstacle is not None:
        detail = obstacle.detail.format(run=run, job=run.job)
        raise obstacle.kind(obstacle.code, detail, run_id=run.id)


def against_cancel(run: Run) -> Obstacle | None:
    return _FINISHED if run.finished and run.state != "canceled" else None


def is_canceling(run: Run) -> bool:
    """Whether one more cancel would change nothing."""
    return run.state == "canceled" or run.canceled_by is not None


def against_pause(run: Run) -> Obstacle | None:
    """What forbids a pause also forbids a resume."""
    if not run.executed:
        return _RUNS_ELSEWHERE
    return _FINISHED if run.finished else None


def against_delete(run: Run) -> Obstacle | None:
    return None if run.finished else _UNFINISHED


def against_decision(caller: Caller, run: Run) -> Obstacle | None:
    """What forbids both approving and rejecting."""
    if not caller.approves(run.job):
        return _NOT_APPROVER
    if run.awaits_approval:
        return None
    return _FINISHED if run.finished else _NO_APPROVAL


def against_own_approval(caller: Caller, run: Run) -> Obstacle | None:
    # By name too, since that is all that is known of some who asked.
    own = {caller.identity, *approvals.named(caller.name)}
    return None if own.isdisjoint(approvals.askers_of(run)) else _OWN_REQUEST


def against_rerun(ledger: Ledger, run: Run, *, from_checkpoint: bool) -> Obstacle | None:
    if not run.executed:
        return _against_resend(ledger, run) or (_NO_CHECKPOINT if from_checkpoint else None)
    if run.job == BULK_JOB:
        return _BULK
    if run.reason == "refused":
        return _REFUSED
    if ledger.keyring.lacks(run):
        return _KEY_MISSING
    if not from_checkpoint:
        if run.once is not None:
            return _GUARDED
    elif run.checkpoint == NULL:
        return _NO_CHECKPOINT
    elif run.state not in ("failed", "canceled"):
        return _NOT_STOPPED
    if (job := ledger.deployment.catalog.jobs.get(run.job)) is None:
        return _UNKNOWN_JOB
    if run.preview and not job.options.preview:
        return _NO_PREVIEW
    # A child's job need not be ad hoc, and yet a failed child must be able to run again.
    exempt = job.kind == "webhook" or run.origin in ("manifest", "child", "approval")
    if not (exempt or ledger.deployment.is_adhoc(job)):
        return NOT_ADHOC
    holds_lock = run.policy.exclusive and job.options.exclusive and not run.finished
    return _HOLDS_LOCK if holds_lock else None


def _against_resend(ledger: Ledger, run: Run) -> Obstacle | None:
    """Of reported runs, only a Celery task whose exact message is known can run again."""
    if (call := report_of(run).call) is None:
        return _RAN_ELSEWHERE
    if call.unfit is not None:
        return _INEXACT.get(call.unfit, _RAN_ELSEWHERE)
    if run.queue == UNKNOWN_QUEUE:
        return _NO_QUEUE
    return None if celery_tasks.may_send(run.job, ledger.settings.celery_send) else _NOT_SENDABLE


def against_bulk(ledger: Ledger, author: Caller, action: str, run: Run) -> Obstacle | None:
    """A bulk action does only what the run's `actions` offer its author, and repeats no work."""
    if not rights.allows(author, "admin" if action == "delete" else "run", run):
        return _NOT_ALLOWED
    if action == "rerun" and run.rerun_id is not None:
        return _RERUN_ALREADY
    if action == "rerun" and not run.finished:
        return _MAY_YET_SUCCEED
    if action in _offered(ledger, author, run):
        return None
    if action == "rerun":
        obstacle = against_rerun(ledger, run, from_checkpoint=False)
    elif action == "cancel":
        obstacle = _CANCELING if is_canceling(run) else against_cancel(run)
    else:
        obstacle = against_delete(run)
    return obstacle or _NOT_ALLOWED


async def show(ledger: Ledger, caller: Caller, run: Run) -> views.Run:
    """The run as this caller sees it. Every answer that holds a run makes it here.

    Without `read`, it has no parameters, labels, result, error or checkpoint of another caller.
    """
    actions = list(_offered(ledger, caller, run))
    is_guarded = run.once is not None and "rerun_from_checkpoint" in actions
    if is_guarded and not await _guard_is_free(ledger, run.once or ""):
        actions.remove("rerun_from_checkpoint")
    view = views.Run.of(run, waits.waiting_for(run, ledger.clock(), ledger.pauses), actions)
    if not (rights.allows(caller, "read", run) or await _sent_its_values(ledger, caller, run)):
        view.params, view.labels = EMPTY_OBJECT, {}
        view.result = view.checkpoint = NULL
        view.error = None
    return view


async def _sent_its_values(ledger: Ledger, caller: Caller, run: Run) -> bool:
    """Whether the caller submitted the run and, for a rerun or a child, the run that it is from."""
    origin: Run | None = run
    # The answer to a write must not fail for these reads.
    with suppress(StoreUnavailable):
        for _ in range(_MOST_ANCESTORS):
            if origin is None or not rights.submitted(caller, origin):
                break
            if origin.parent_id is None:
                return True
            origin = await ledger.find_readable(origin.parent_id)
    return False


def _offered(ledger: Ledger, caller: Caller, run: Run) -> Iterator[str]:
    """Leaves out what would be accepted and change nothing, such as a second pause."""
    if rights.allows(caller, "run", run):
        if not (against_cancel(run) or is_canceling(run)):
            yield "cancel"
        if ledger.format > 1 and not against_pause(run):
            yield "resume" if run.pause else "pause"
        if not against_rerun(ledger, run, from_checkpoint=False):
            yield "rerun"
        if not against_rerun(ledger, run, from_checkpoint=True):
            yield "rerun_from_checkpoint"
    if run.approval and caller.may("read", run.job) and not against_decision(caller, run):
        if not against_own_approval(caller, run):
            yield "approve"
        yield "reject"
    if rights.allows(caller, "admin", run) and not against_delete(run):
        yield "delete"


async def _guard_is_free(ledger: Ledger, key: str) -> bool:
    # The answer to a write must not fail for this read.
    with suppress(StoreUnavailable, Unreadable):
        record = await ledger.record(guard_key(key))
        return record is None or read_guard(record).released
    return False
