"""Turns one entry of the inbox into a run: the one that it asks for, or a canceled one."""

import json
from contextlib import suppress
from dataclasses import fields
from fnmatch import fnmatchcase
from typing import Any

import msgspec
from msgspec.structs import replace
from pydantic import AwareDatetime, TypeAdapter, ValidationError

from jobledger.jobs.secret_values import MASK
from jobledger.jobs.validation import refuse_unknown
from jobledger.ledger.core.ledger import Ledger
from jobledger.ledger.runs import submit
from jobledger.ledger.runs.accept import accept
from jobledger.model import lifecycle, limits, text
from jobledger.model.errors import Invalid, Refusal
from jobledger.model.floats import read_float
from jobledger.model.run import Error, Run
from jobledger.model.times import MAX_TIME, from_datetime
from jobledger.ports.inbox import Entry

_OPTIONS = [it.name for it in fields(submit.Request) if it.name not in ("job", "params")]
_TIMES = ("run_at", "start_by")
_TIME = TypeAdapter(AwareDatetime)


def request_of(entry: Entry) -> submit.Request:
    """Reads an entry as `POST /v1/runs` reads its body. An option that is null is not given."""
    try:
        options = {name: it for name, it in _object(entry.options).items() if it is not None}
        refuse_unknown(options, _OPTIONS)
        options |= {name: _time(name, options[name]) for name in _TIMES if name in options}
        asked = {"job": entry.job, "params": _object(entry.params), **options}
        return msgspec.convert(asked, submit.Request)
    except (ValueError, msgspec.ValidationError) as error:
        raise Invalid("invalid_request", f"the submit cannot be read: {error}") from None


async def accept_entry(ledger: Ledger, entry: Entry, request: submit.Request) -> None:
    """Stores the run that an entry asks for, which also removes the entry."""
    job = submit.adhoc_job(ledger, entry.job)
    if not any(fnmatchcase(job.name, pattern) for pattern in ledger.settings.inbox_jobs):
        raise Invalid(
            "job_not_in_inbox_jobs",
            f'job "{job.name}" may not be submitted in a transaction: add it to inbox_jobs',
        )
    run = submit.draft_request(ledger, job, request, "api", _author(entry), id=entry.id)
    await accept(ledger, run)


async def record_refusal(ledger: Ledger, entry: Entry, refusal: Refusal) -> None:
    """Stores the entry as a canceled run, since its application can no longer be told.

    The run takes no guard, lock or permit. Of the request it shows the parameters and labels.
    """
    job, now = ledger.deployment.catalog.jobs.get(entry.job), ledger.clock()
    options = job.options if job else ledger.settings.defaults
    run = Run(entry.id, text.name(entry.job), "api", now, created_by=_author(entry))
    run = replace(
        run, queue=options.queue, policy=options.policy(ledger.settings.run_retention_days)
    )
    with suppress(ValueError):
        params = _object(entry.params)
        # Only validation tells which values are the secret ones.
        if job is None or job.parameters.may_hold_secrets:
            params = dict.fromkeys(params, MASK)
        run = replace(run, params=text.lenient_json(params, limits.PARAMS_BYTES))
    with suppress(ValueError, msgspec.ValidationError, Refusal):
        labels = msgspec.convert(_object(entry.options).get("labels"), dict[str, str])
        submit.check_labels(labels)
        run = replace(run, labels=labels)
    error = Error(refusal.code, text.storable(str(refusal), limits.ERROR_BYTES))
    refused = lifecycle.refuse(lifecycle.enqueue(run), now, "jobledger", "refused", error)
    await ledger.write(None, refused)


def _author(entry: Entry) -> str:
    return text.name(f"db:{entry.role}")


def _object(sent: str) -> dict[str, Any]:
    too_deep = ValueError(f"its JSON is nested more than {limits.JSON_DEPTH} deep")
    try:
        parsed: dict[str, Any] = json.loads(sent, parse_float=read_float)
    except RecursionError:
        raise too_deep from None
    level: list[Any] = [parsed]
    for _ in range(limits.JSON_DEPTH):
        values = (it for held in level for it in (held.values() if type(held) is dict else held))
        if not (level := [it for it in values if isinstance(it, dict | list)]):
            return parsed
    raise too_deep


def _time(name: str, value: object) -> int:
    with suppress(ValidationError):
        if (time := from_datetime(_TIME.validate_python(value))) < MAX_TIME:
            return time
    raise ValueError(f"{name} must be a time before the year 2255, such as 2030-01-31T09:00:00Z")
