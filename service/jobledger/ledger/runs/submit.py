"""Submits runs: a caller's, a manifest entry's, or an earlier run again."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from msgspec.structs import replace

from jobledger.config.tokens import Caller
from jobledger.jobs.catalog import Job
from jobledger.jobs.parameters import Params
from jobledger.ledger.core import drafts, rights
from jobledger.ledger.core.ledger import Ledger, run_not_found
from jobledger.ledger.runs import actions, after
from jobledger.ledger.runs.accept import accept, with_key
from jobledger.model import approvals, effects, lifecycle, limits, text, traces
from jobledger.model.changes import Change
from jobledger.model.errors import Conflict, FieldError, Invalid, NotFound, TooLarge, suggestion
from jobledger.model.guards import MANIFEST_PREFIX
from jobledger.model.reported import celery_sends
from jobledger.model.run import Awaiting, Origin, Priority, Run, TraceContext


@dataclass(slots=True)
class Request:
    """What a caller asks for in a submit, before it is validated."""

    job: str
    params: Mapping[str, Any] = field(default_factory=dict)
    once: str | None = None
    run_at: int | None = None
    labels: dict[str, str] = field(default_factory=dict)
    # None leaves it to the job.
    priority: Priority | None = None
    after: Sequence[str] = ()
    after_failure: Literal["cancel", "run"] = "cancel"
    start_by: int | None = None
    # The W3C headers of the span that submits. They are no part of an idempotency key's request.
    traceparent: str | None = None
    tracestate: str | None = None
    preview: bool = False


async def submit(
    ledger: Ledger, request: Request, caller: Caller, idempotency_key: str | None = None
) -> Run:
    """Stores a new run of an ad hoc job."""
    _require_job(ledger, caller, request.job)
    job = adhoc_job(ledger, request.job)
    run = draft_request(ledger, job, request, "api", caller.name, askers=(caller.identity,))
    asked: dict[str, object] = {"priority": request.priority, "start_by": request.start_by}
    if request.preview:
        asked["preview"] = True
    if request.after:
        asked |= {"after": text.digest(*request.after), "after_failure": request.after_failure}
    return await accept(ledger, with_key(run, caller, idempotency_key, **asked), caller=caller)


def draft_request(
    ledger: Ledger, job: Job, request: Request, origin: Origin, by: str | None, **fields: Any
) -> Run:
    """Checks a request, and gives the run that it asks for."""
    params = job.parameters.check(request.params)
    check_labels(request.labels)
    if request.once is not None:
        check_once(request.once)
    if request.after:
        fields |= {"after": after.listed(request.after), "after_failure": request.after_failure}
        fields["awaiting"] = Awaiting(len(request.after))
    return draft(
        *(ledger, job, params, origin, by),
        once=request.once,
        run_at=request.run_at,
        labels=request.labels,
        priority=request.priority,
        start_by=request.start_by,
        preview=request.preview,
        trace=traces.parse(request.traceparent, request.tracestate),
        **fields,
    )


async def run_manifest_entry(
    ledger: Ledger,
    entry_id: str,
    caller: Caller,
    idempotency_key: str | None = None,
    trace: TraceContext | None = None,
    version: str | None = None,
    *,
    preview: bool = False,
) -> Run:
    """Submits an entry of the manifest, or its preview. With `version`, only if it is that."""
    manifest = {
        id: it for id, it in ledger.deployment.manifest.items() if caller.knows(it.job.name)
    }
    if (entry := manifest.get(entry_id)) is None:
        raise NotFound(
            "entry_not_found",
            f'the manifest has no entry "{text.name(entry_id)}"{suggestion(entry_id, manifest)}',
        )
    rights.require(caller, "run", entry.job.name)
    if version not in (None, entry.version):
        raise Conflict(
            "entry_changed",
            f'the entry "{entry.id}" has been edited since you read it: read it again',
        )
    run = draft(
        *(ledger, entry.job, entry.params, "manifest", caller.name),
        once=entry.guard_key,
        trace=trace,
        askers=(caller.identity,),
        preview=preview,
    )
    if ledger.format > 1:
        run = replace(run, entry_version=entry.version)
    run = with_key(run, caller, idempotency_key, preview=preview or None)
    return await accept(ledger, run, caller=caller)


async def rerun(
    ledger: Ledger,
    run_id: str,
    caller: Caller,
    idempotency_key: str | None = None,
    *,
    from_checkpoint: bool = False,
    trace: TraceContext | None = None,
) -> Run:
    """Submits a new run with the old one's parameters and labels, under the job's present options.

    With `from_checkpoint` it goes on where the old one stopped, and takes its released guard.
    """
    if from_checkpoint:
        ledger.require_format("going on from a checkpoint")
    old = await rights.get_run(ledger, caller, "run", run_id)
    run = draft_rerun(ledger, old, caller, from_checkpoint=from_checkpoint, trace=trace)
    run = with_key(run, caller, idempotency_key, from_checkpoint=from_checkpoint or None)
    mark = RerunMark(ledger, old, run) if ledger.format > 1 else None
    return await accept(ledger, run, mark, caller)


def draft_rerun(
    ledger: Ledger,
    old: Run,
    caller: Caller,
    *,
    from_checkpoint: bool = False,
    id: str | None = None,
    trace: TraceContext | None = None,
) -> Run:
    """Checks that `old` may run again, and gives the new run. A Celery task is sent anew."""
    actions.refuse(actions.against_rerun(ledger, old, from_checkpoint=from_checkpoint), old)
    # Whoever asked for the old run chose the parameters.
    askers = (*approvals.askers_of(old), caller.identity)
    fields: dict[str, Any] = {"id": id, "parent_id": old.id, "askers": askers}
    if not old.executed:
        message, labels = celery_sends.repeat(old)
        return drafts.draft_task(
            ledger.settings, message, caller.name, ledger.clock(), labels=labels, **fields
        )
    old = ledger.keyring.opened(old)
    fields |= {"labels": old.labels, "after": old.after, "preview": old.preview, "trace": trace}
    # If the old run has started, those that it waited for have ended, and may be gone by now.
    if old.after != text.NULL and old.attempt == 0:
        fields["awaiting"] = Awaiting(len(text.parse_json(old.after)))
    if from_checkpoint:
        kept = ("checkpoint", "masked_checkpoint", "progress", "once", "entry_version")
        fields |= {name: getattr(old, name) for name in kept}
    job = ledger.deployment.catalog.get(old.job)
    params = job.parameters.check(text.parse_json(old.params))
    origin: Origin = "manifest" if old.origin == "manifest" else "api"
    return draft(
        ledger, job, params, origin, caller.name, after_failure=old.after_failure, **fields
    )


class RerunMark:
    """Writes the old run's `rerun_id` in the change that stores its rerun."""

    def __init__(
        self, ledger: Ledger, old: Run, rerun: Run, check: actions.Check = lambda _: None
    ) -> None:
        self._ledger = ledger
        self._old_id = old.id
        self._old: Run | None = old
        self._rerun_id = rerun.id
        self._check = check

    def change(self) -> Change:
        if self._old is None:
            raise run_not_found(self._old_id)
        self._check(self._old)
        return effects.change(self._old, lifecycle.revise(self._old, rerun_id=self._rerun_id))

    async def tried(self, change: Change, *, landed: bool) -> None:
        if not landed:
            self._old = await self._ledger.find(self._old_id)


def draft(
    ledger: Ledger, job: Job, params: Params, origin: Origin, by: str | None, **fields: Any
) -> Run:
    days = ledger.settings.run_retention_days
    return drafts.draft(
        job, origin, by, ledger.clock(), params=params, retention_days=days, **fields
    )


def check_labels(labels: Mapping[str, str]) -> None:
    if not labels:
        return
    size = len(
        json.dumps(labels, ensure_ascii=False, separators=(",", ":")).encode(errors="replace")
    )
    if size > limits.LABELS_BYTES:
        message = f"take {size} bytes, and the limit is {limits.LABELS_BYTES}"
        raise TooLarge(
            "labels_too_large",
            f"the labels {message}",
            fields=[FieldError("labels", message)],
        )
    for key, value in labels.items():
        if not key or "=" in key:
            raise _invalid("labels", 'a label\'s name cannot be empty or hold "="')
        if not _is_storable(key + value, limits.LABELS_BYTES):
            raise _invalid("labels", "a label cannot hold NUL or a lone surrogate")


def _require_job(ledger: Ledger, caller: Caller, name: str) -> None:
    """Refuses a job that the caller may not run. One that is foreign to it counts as unknown."""
    if not caller.may_all("run"):
        known = [job for job in ledger.deployment.catalog.jobs if caller.knows(job)]
        if name not in known:
            shown = name[: limits.NAME_BYTES]
            raise Invalid("unknown_job", f'unknown job "{shown}"{suggestion(name, known)}')
        rights.require(caller, "run", name)


def adhoc_job(ledger: Ledger, name: str) -> Job:
    job = ledger.deployment.catalog.get(name)
    if not ledger.deployment.is_adhoc(job):
        raise Invalid(actions.NOT_ADHOC.code, actions.NOT_ADHOC.detail.format(job=name))
    return job


def check_once(key: str) -> None:
    if key.startswith(MANIFEST_PREFIX):
        raise _invalid("once", f'the prefix "{MANIFEST_PREFIX}" is the manifest\'s')
    if not key or not _is_storable(key, limits.KEY_BYTES):
        raise _invalid("once", f"a key is 1 to {limits.KEY_BYTES} bytes, without NUL")


def _invalid(name: str, message: str) -> Invalid:
    return Invalid(f"invalid_{name}", f"{name}: {message}", fields=[FieldError(name, message)])


def _is_storable(value: str, max_bytes: int) -> bool:
    return text.storable(value, max_bytes) == value
