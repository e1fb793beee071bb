"""Submits runs in the caller's database transaction, through the store's inbox."""

import json
import os
import re
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from typing import Any

from jobledger.client.answers import Problem, Run
from jobledger.client.connections import Statement
from jobledger.client.errors import Invalid
from jobledger.client.session import encode
from jobledger.client.steps import Steps
from jobledger.jobs import calls, parameters, signatures, tracing
from jobledger.jobs.secret_values import MASK, secrets_in
from jobledger.model import limits
from jobledger.model.errors import ConfigError, Refusal

# The fields of a run that has not started.
_UNSTARTED = dict.fromkeys(name for name, it in Run.model_fields.items() if it.is_required()) | {
    "state": "queued",
    "origin": "api",
    "attempt": 0,
    "cancel_requested": False,
    # The service chooses it.
    "queue": "",
}


def submit(
    connection: object,
    store_prefix: str | None,
    idempotency_key: str | None,
    runs: Iterable[tuple[calls.Target, Mapping[str, Any]]],
) -> Steps[list[Run]]:
    """Takes each job with the body that `POST /v1/runs` would get.

    All are checked before the first is written, so a refusal leaves the transaction as it was.
    """
    if idempotency_key is not None:
        raise _invalid(
            "invalid_request",
            "idempotency_key does not apply to a submit in a transaction, which is never "
            "retried: to keep a run from happening twice, use `once`",
        )
    schema = store_prefix or os.environ.get("JOBLEDGER_STORE_PREFIX") or "jobledger"
    if not re.fullmatch(r"[a-z][a-z0-9_]{2,39}", schema):
        raise ConfigError("store_prefix is 3 to 40 of a-z, 0-9 and _, starting with a letter")
    submitted = []
    for (name, params, options), known in [_checked(job, body) for job, body in runs]:
        with tracing.sending(name) as send:
            if send.headers:
                options = json.dumps(json.loads(options) | send.headers)
            id = yield Statement(connection, schema, (name, params, options))
            send.stored(id)
        submitted.append(Run(**_UNSTARTED | known | {"id": id, "created_at": datetime.now(UTC)}))
    return submitted


def _checked(
    job: calls.Target, body: Mapping[str, Any]
) -> tuple[tuple[str, str, str], dict[str, Any]]:
    """The SQL function's arguments, and what is known of the run."""
    options = dict(body)
    name, given = options.pop("job"), options.pop("params")
    params = encode(given)
    if len(params) > limits.PARAMS_BYTES:
        raise _invalid(
            "params_too_large",
            f"the parameters take {len(params)} bytes, and the limit is {limits.PARAMS_BYTES}",
        )
    sent = json.loads(params)
    if secrets_in(given) or _is_typed_as_secret(job, sent):
        raise _invalid(
            "secret_in_transaction",
            f'job "{name}" is given a secret, which the inbox and the database\'s logs would hold '
            "in the clear: let the job look it up, or submit without `connection`",
        )
    known = {"job": name, "params": sent, "labels": options.get("labels") or {}}
    known |= {
        it: options[it] for it in ("run_at", "start_by", "priority", "preview") if options.get(it)
    }
    return (name, params.decode(), encode(options).decode()), known


@calls.cached_by_job
def _parameters_of(job: Any) -> parameters.Parameters:
    return parameters.of_function(signatures.name_of(job), job)[0]


def _is_typed_as_secret(job: calls.Target, params: Mapping[str, Any]) -> bool:
    """Whether a plain value goes to a parameter that the job's function declares secret."""
    if isinstance(job, str):
        return False
    declared = _parameters_of(job)
    try:
        return declared.declares_secrets and MASK.encode() in bytes(declared.check(params).masked)
    except Refusal as refusal:
        raise _invalid(refusal.code, str(refusal)) from None


def _invalid(code: str, detail: str) -> Invalid:
    return Invalid(Problem(status=422, code=code, detail=detail))
