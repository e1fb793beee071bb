"""Drafts a new run from its job's options. Every origin of executed runs starts here."""

import json
from collections.abc import Sequence
from typing import Any

from msgspec import Raw
from msgspec.structs import replace

from jobledger.config.settings import Settings
from jobledger.jobs.catalog import Job
from jobledger.jobs.comparable import comparable
from jobledger.jobs.parameters import Params
from jobledger.model import approvals
from jobledger.model.ids import new_id
from jobledger.model.reported import celery_sends
from jobledger.model.run import Approval, Origin, Policy, Run
from jobledger.model.text import digest, parse_json

# This many of a limit key's digits stand for the job and its `limit_by`, and the rest for values.
_SCHEME_DIGITS = 8


def draft(
    job: Job,
    origin: Origin,
    by: str | None,
    now: int,
    *,
    params: Params | None,
    retention_days: float = 0,
    askers: Sequence[str | None] = (),
    preview: bool = False,
    **fields: Any,
) -> Run:
    """Builds a new run of `job`, which is not yet stored.

    `params` is None if they were refused. `retention_days` applies if the job sets none.
    `askers` are the identities of all who asked for it, and who so may not approve it.
    """
    policy = job.options.policy(retention_days)
    if preview:
        job.require_preview()
        # It spends no guard, and takes no lock.
        fields |= {"preview": True, "once": None}
        policy = replace(policy, exclusive=False)
    elif job.options.approval:
        fields["approval"] = Approval(job.source_digest, job.options.preview)
    fields["askers"] = _to_store(askers, by)
    if params is not None:
        key = limit_key(job, params.exact)
        fields |= {"params": params.exact, "masked_params": params.masked, "limit_key": key}
    return Run(
        fields.pop("id", None) or new_id(now),
        job.name,
        origin,
        now,
        queue=job.options.queue,
        policy=policy,
        created_by=by,
        priority=fields.pop("priority", None) or job.options.priority,
        **fields,
    )


def draft_task(
    settings: Settings,
    message: celery_sends.Message,
    by: str | None,
    now: int,
    *,
    id: str | None = None,
    labels: dict[str, str],
    parent_id: str | None = None,
    askers: Sequence[str | None] = (),
) -> Run:
    """Builds the run of a Celery task to send. Store it with `celery_sends.to_send`."""
    policy = Policy(max_log_lines=settings.defaults.max_log_lines)
    run = celery_sends.draft(message, id or new_id(now), now, policy, labels)
    return replace(run, created_by=by, parent_id=parent_id, askers=_to_store(askers, by))


def _to_store(askers: Sequence[str | None], by: str | None) -> tuple[str, ...]:
    """The identities as a run keeps them: none, if its `created_by` says as much."""
    known = approvals.distinct(askers)
    return () if known == approvals.named(by) else known


def limit_key(job: Job, params: Raw) -> str | None:
    """What runs share that share the job's limits. Raises Invalid if `params` do not fit."""
    if not job.options.limited:
        return None
    arguments = job.parameters.arguments(params) if job.options.limit_by else {}
    values = []
    for name in job.options.limit_by:
        try:
            values.append(comparable(arguments[name]))
        except ValueError:
            # An object's repr may differ each time, so the value counts as it was sent.
            values.append(comparable(parse_json(params).get(name)))
    return _scheme(job) + digest(job.name, json.dumps(values))[_SCHEME_DIGITS:]


def escapes_limits(job: Job, run: Run) -> bool:
    """Whether the run was submitted before its job had these limits, or this `limit_by`."""
    return job.options.limited and not (run.limit_key or "").startswith(_scheme(job))


def _scheme(job: Job) -> str:
    return digest(job.name, *job.options.limit_by)[:_SCHEME_DIGITS]
