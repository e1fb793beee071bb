"""Describes what triggered a rule, and makes of that a webhook's body or a job's parameters."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple
from urllib.parse import quote, urlencode

from msgspec import json
from msgspec.structs import replace

from jobledger.config.automations import Rule
from jobledger.ledger.core import views, waits
from jobledger.ledger.core.pauses import Pauses
from jobledger.model import approvals, limits, text
from jobledger.model.alerts import Digest, Group, Subject
from jobledger.model.run import Run
from jobledger.model.workers import WorkerStatus

_PLACEHOLDER = re.compile(
    r"\{(run\.(?:id|job|state)|reason|worker|alert\.(?:text|url|suppressed))\}"
)
# A webhook's body is a run's parameters, and must leave room for the error.
_PAYLOAD_JSON_BYTES = 32 * limits.KIB
_CHECKPOINT_BYTES = 4 * limits.KIB
# The console's filter for each name in `group_by` that has one.
_FILTERS = {"job": "job", "error": "error_group", "queue": "queue", "worker": "worker"}


class Trigger(NamedTuple):
    """Something that fires rules, with the data that their runs are given."""

    # Tells this trigger from every other, and so determines the ids of its firings.
    identity: tuple[str, ...]
    subject: Subject
    # Called only for a webhook that is sent.
    data: Callable[[], object]
    # Its address in the console.
    page: str
    run: Run | None = None
    digest: Digest | None = None


def of_run(run: Run, now: int, pauses: Pauses) -> Trigger:
    def data() -> views.Run:
        view = views.Run.of(run, waits.waiting_for(run, now, pauses))
        view.params = text.lenient_json(text.parse_json(view.params), _PAYLOAD_JSON_BYTES)
        view.result = text.lenient_json(text.parse_json(view.result), _PAYLOAD_JSON_BYTES)
        view.checkpoint = text.lenient_json(text.parse_json(view.checkpoint), _CHECKPOINT_BYTES)
        return view

    summary = f"{run.job} is {run.state}" if not run.finished else f"{run.job} {run.state}"
    identity: tuple[str, ...] = run.id, str(run.created_at)
    if run.approval is not None and run.awaits_approval:
        summary = f"{run.job} waits for approval"
        # A changed source makes it wait again, which is announced again.
        identity += (str(run.approval.round),)
    elif run.error is not None:
        summary += f": {run.error.type}: {text.storable(run.error.message, 300)}"
    placeholders = {"run.id": run.id, "run.job": run.job, "run.state": run.state}
    subject = Subject(
        f"{summary} (run {run.id})",
        {**placeholders, "reason": run.reason, "worker": run.worker},
        approvals.askers_of(run) + approvals.named(run.canceled_by),
    )
    page = f"runs/{quote(run.id, safe='')}"
    return Trigger(identity, subject, data, page, run)


def of_recovery(success: Trigger, run: Run) -> Trigger:
    summary = f"{run.job} recovered (run {run.id})"
    return success._replace(subject=replace(success.subject, summary=summary))


def of_worker(worker: WorkerStatus, revision: int) -> Trigger:
    subject = Subject(
        f"worker {worker.name} is offline ({worker.departure})",
        {"reason": worker.departure, "worker": worker.name},
    )
    identity = worker.name, str(worker.last_heartbeat), str(revision)
    return Trigger(identity, subject, lambda: views.Worker.of(worker), "workers")


def of_digest(rule: Rule, it: Digest) -> Trigger:
    data = {
        "rule": rule.name,
        "on": rule.on,
        "group": it.group,
        "count": it.count,
        "first_at": views.moment(it.first_at),
        "last_at": views.moment(it.last_at),
        "run_id": it.last.placeholders.get("run.id"),
    }
    where = " in several groups" if it.group is None else ""
    summary = f"{it.count:,} more followed{where}. The last: {it.last.summary}"
    subject = replace(it.last, summary=summary)
    page = _group_page(rule, it.group or {})
    return Trigger(("digest", it.identity), subject, lambda: data, page, digest=it)


def params_of(
    rule: Rule, trigger: Trigger, now: int, public_url: str | None, missed: int
) -> dict[str, Any]:
    """`missed` is how many triggers were suppressed since the last message, and had no digest."""
    summary = trigger.subject.summary
    if missed:
        summary += f". {missed:,} more suppressed since the last message"
    suppressed = trigger.digest.count if trigger.digest else missed
    url = public_url and f"{public_url.rstrip('/')}/#/{trigger.page}"
    if rule.webhook is None:
        alert = {"alert.text": summary, "alert.url": url, "alert.suppressed": str(suppressed)}
        values = trigger.subject.placeholders | alert
        return {name: _fill(value, values) for name, value in rule.params.items()}
    summary += f" {url}" if url else ""
    body = {
        "type": "digest" if trigger.digest else rule.on,
        "timestamp": views.moment(now),
        # Slack reads these three characters as markup, with which an error could ping a channel.
        "text": summary.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;"),
        "data": trigger.data(),
    }
    body |= {name: it for name, it in (("url", url), ("suppressed", suppressed)) if it}
    payload: dict[str, Any] = json.decode(json.encode(body))
    return payload


def _group_page(rule: Rule, group: Group) -> str:
    if rule.on == "worker.offline":
        return "workers"
    query = {_FILTERS[name]: it for name, it in group.items() if it and name in _FILTERS}
    if "error_group" in query:
        # An error group is of one job's failed runs.
        query.pop("job", None)
    elif rule.announces_approval:
        query["waiting_for"] = "approval"
    elif rule.ends_run:
        query["state"] = "succeeded" if rule.on == "job.recovered" else rule.on.removeprefix("run.")
    return f"runs?{urlencode(query)}"


def _fill(value: Any, values: dict[str, str | None]) -> Any:
    if not isinstance(value, str):
        return value
    return _PLACEHOLDER.sub(lambda match: values.get(match[1]) or "", value)
