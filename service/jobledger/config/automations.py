"""`[[automations]]`: rules that submit a run when another run or a worker reaches some state."""

from fnmatch import fnmatchcase
from typing import Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import Field, SecretStr, model_validator

from jobledger.jobs import webhook as webhooks
from jobledger.jobs.validation import Table
from jobledger.model.run import Run

Trigger = Literal[
    "run.queued",
    "run.running",
    "run.retrying",
    "run.succeeded",
    "run.failed",
    "run.canceled",
    "worker.offline",
]


class Match(Table):
    """Shell-style patterns, all of which must match."""

    job: str | None = None
    reason: str | None = None
    origin: str | None = None
    worker: str | None = None
    labels: dict[str, str] = Field({})

    def fits_run(self, run: Run) -> bool:
        return (
            _fits(run.job, self.job)
            and _fits(run.origin, self.origin)
            and self.fits_worker(run.worker, run.reason)
            and all(_fits(run.labels.get(key), pattern) for key, pattern in self.labels.items())
        )

    def fits_worker(self, worker: str | None, reason: str | None) -> bool:
        return _fits(worker, self.worker) and _fits(reason, self.reason)


class Rule(Table):
    name: str = Field(pattern=r"^[A-Za-z0-9_][A-Za-z0-9_.-]{0,79}$")
    on: Trigger
    match: Match = Field(default_factory=Match)
    job: str | None = None
    params: dict[str, Any] = Field({})
    webhook: SecretStr | None = None
    secret: SecretStr | None = None
    cooldown_seconds: float = Field(0, ge=0)

    @property
    def target(self) -> str:
        return self.job or webhooks.job_name(self.name)

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if (self.job is None) == (self.webhook is None):
            raise ValueError("a rule has either a job or a webhook")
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
        if self.on == "worker.offline" and self.match.model_fields_set - {"worker", "reason"}:
            raise ValueError("worker.offline can match only on worker and reason")
        return self


def _fits(value: str | None, pattern: str | None) -> bool:
    return pattern is None or (value is not None and fnmatchcase(value, pattern))
