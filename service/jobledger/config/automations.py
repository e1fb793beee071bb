"""`[[automations]]`: rules that submit a run when another run or a worker reaches some state."""

import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from typing import Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import Field, SecretStr, model_validator

from jobledger.config.celery_tasks import Name, SendOptions, TaskCall
from jobledger.jobs import webhook as webhooks
from jobledger.jobs.validation import Table
from jobledger.model.alerts import Group
from jobledger.model.error_groups import error_group
from jobledger.model.run import Run
from jobledger.model.times import SECOND

Trigger = Literal[
    "run.queued",
    "run.awaiting_approval",
    "run.running",
    "run.retrying",
    "run.succeeded",
    "run.failed",
    "run.canceled",
    "job.recovered",
    "worker.offline",
]

_GROUP_NAME = re.compile(r"job|error|queue|reason|worker|labels\..+")
_OF_WORKERS = {"worker", "reason"}


class Match(Table):
    """What a run or a worker must be like to trigger a rule. Strings are shell-style patterns."""

    job: str | None = None
    reason: str | None = None
    origin: str | None = None
    worker: str | None = None
    labels: dict[str, str] = Field({})
    queue: str | None = None
    # Matched against "TYPE: MESSAGE".
    error: str | None = None
    min_seconds: float | None = Field(None, ge=0)

    def fits_run(self, run: Run) -> bool:
        return (
            self.fits_work(run)
            and self.fits_worker(run.worker, run.reason)
            and _fits(f"{run.error.type}: {run.error.message}" if run.error else None, self.error)
            and (self.min_seconds is None or _took(run, self.min_seconds))
        )

    def fits_work(self, run: Run) -> bool:
        """The tests of what was run, without those of where and how it ended."""
        return (
            _fits(run.job, self.job)
            and _fits(run.origin, self.origin)
            and _fits(run.queue, self.queue)
            and all(_fits(run.labels.get(key), pattern) for key, pattern in self.labels.items())
        )

    def fits_worker(self, worker: str | None, reason: str | None) -> bool:
        return _fits(worker, self.worker) and _fits(reason, self.reason)


class Rule(Table):
    name: str = Field(pattern=r"^[A-Za-z0-9_][A-Za-z0-9_.-]{0,79}$")
    on: Trigger
    match: Match = Field(default_factory=Match)
    job: str | None = None
    # A Celery task, which takes `params` as its keyword arguments.
    task: Name | None = None
    options: SendOptions | None = None
    params: dict[str, Any] = Field({})
    webhook: SecretStr | None = None
    secret: SecretStr | None = None
    cooldown_seconds: float = Field(0, ge=0)
    # None sends no digests. Empty makes one group of all triggers.
    group_by: tuple[str, ...] | None = None

    @property
    def target(self) -> str:
        return self.job or self.task or webhooks.job_name(self.name)

    def task_call(self, kwargs: dict[str, Any]) -> TaskCall:
        return TaskCall(self.target, [], kwargs, self.options or SendOptions())

    @property
    def ends_run(self) -> bool:
        """Whether its triggers are finished runs."""
        return self.on in ("run.succeeded", "run.failed", "run.canceled", "job.recovered")

    @property
    def announces_approval(self) -> bool:
        return self.on == "run.awaiting_approval"

    def concerns(self, run: Run) -> bool:
        """Whether the run triggers the rule, or tells it that a job fails or succeeds."""
        if self.on == "run.awaiting_approval":
            return run.awaits_approval and self.match.fits_run(run)
        if self.on != "job.recovered":
            return self.on == f"run.{run.state}" and self.match.fits_run(run)
        if run.state == "failed":
            return self.match.fits_run(run)
        return run.state == "succeeded" and self.match.fits_work(run)

    def group_of(self, run: Run | None, worker: str | None, reason: str | None) -> Group:
        values = {"worker": worker, "reason": reason}
        if run is not None:
            values |= {"job": run.job, "queue": run.queue, "error": error_group(run)}
            values |= {f"labels.{name}": value for name, value in run.labels.items()}
        return {name: values.get(name) for name in self.group_by or ()}

    def format_2_options(self) -> Iterator[str]:
        """Names what it uses that a store of format 1 does not allow."""
        if self.group_by is not None:
            yield "group_by"
        if self.on in ("job.recovered", "run.awaiting_approval"):
            yield f'on = "{self.on}"'
        for name in ("queue", "error", "min_seconds"):
            if getattr(self.match, name) is not None:
                yield f"match.{name}"

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if [self.job, self.webhook, self.task].count(None) != 2:
            raise ValueError("a rule has either a job or a webhook, or else a Celery task")
        if self.options is not None and self.task is None:
            raise ValueError("options go with a Celery task, and this rule has none")
        if self.webhook is None:
            if self.secret is not None:
                raise ValueError("secret signs a webhook, and this rule has none")
        else:
            url = urlsplit(self.webhook.get_secret_value())
            if url.scheme not in ("http", "https") or not url.hostname:
                raise ValueError("webhook must be an http:// or https:// URL")
            if self.params:
                raise ValueError("params go with a job; a webhook's body is fixed")
        if self.secret is not None:
            try:
                webhooks.signing_key(self.secret.get_secret_value())
            except ValueError:
                raise ValueError(
                    "secret is whsec_ and base64, as of `openssl rand -base64 32`"
                ) from None
        if self.on == "worker.offline" and self.match.model_fields_set - _OF_WORKERS:
            raise ValueError("worker.offline can match only on worker and reason")
        if self.match.min_seconds is not None and not self.ends_run:
            raise ValueError(f"min_seconds needs a finished run, and the rule is on {self.on}")
        return self

    @model_validator(mode="after")
    def _can_group(self) -> Self:
        if self.group_by is not None and not self.cooldown_seconds:
            raise ValueError("group_by gives each group a cooldown: set cooldown_seconds too")
        for name in self.group_by or ():
            if not _GROUP_NAME.fullmatch(name):
                raise ValueError(
                    f'group_by takes job, error, queue, reason, worker or labels.NAME, not "{name}"'
                )
            if self.on == "worker.offline" and name not in _OF_WORKERS:
                raise ValueError("worker.offline can group only by worker and reason")
            if name == "error" and self.on != "run.failed":
                raise ValueError("only a rule on run.failed can group by error")
        return self


def _took(run: Run, seconds: float) -> bool:
    if run.started_at is None or run.finished_at is None:
        return False
    return run.finished_at - run.started_at >= seconds * SECOND


def _fits(value: str | None, pattern: str | None) -> bool:
    return pattern is None or (value is not None and fnmatchcase(value, pattern))
