"""Validates and merges a job's options from the decorator and the config file."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, field_serializer, field_validator, model_validator

from jobledger.jobs.validation import Table
from jobledger.model import limits
from jobledger.model.permits import Limits, parse_rate
from jobledger.model.run import Policy, Priority

NAME_PATTERN = r"^[A-Za-z0-9_][A-Za-z0-9_.:-]{0,99}$"
QueueName = Annotated[str, Field(pattern=NAME_PATTERN)]

_DEFAULT = Policy()


def _as_tuple(value: Any) -> Any:
    return (value,) if isinstance(value, type | str) else value


class Options(Table):
    """A job's options, with their defaults."""

    queue: QueueName = "default"
    # None: true, unless the manifest names the job.
    adhoc: bool | None = None
    exclusive: bool = _DEFAULT.exclusive
    # A config file gives exceptions by their class names.
    retry_on: Annotated[tuple[type[BaseException] | str, ...], BeforeValidator(_as_tuple)] = ()
    max_retries: int = Field(_DEFAULT.max_retries, ge=0, le=limits.RETRIES)
    retry_max_delay: float = Field(_DEFAULT.retry_max_delay, ge=0)
    retry_lost: bool = _DEFAULT.retry_lost
    soft_time_limit: float = Field(_DEFAULT.soft_time_limit, gt=0)
    hard_time_limit: float = Field(_DEFAULT.hard_time_limit, gt=0)
    # None: the deployment's `run_retention_days`.
    retention_days: float | None = Field(None, ge=0)
    max_log_lines: int = Field(_DEFAULT.max_log_lines, ge=1, le=limits.LOG_LINES)
    shared: bool = _DEFAULT.shared
    retry_backoff: float | None = Field(None, gt=0)
    priority: Priority = "normal"
    max_running: int | None = Field(None, ge=1, le=limits.MAX_RUNNING)
    max_rate: str | None = None
    limit_by: Annotated[tuple[str, ...], BeforeValidator(_as_tuple)] = ()
    preview: bool = False
    approval: bool = False

    @field_validator("max_rate")
    @classmethod
    def _is_rate(cls, rate: str | None) -> str | None:
        if rate is not None:
            parse_rate(rate)
        return rate

    @property
    def limited(self) -> bool:
        return self.max_running is not None or self.max_rate is not None

    def limits(self) -> Limits:
        return Limits(self.max_running, parse_rate(self.max_rate) if self.max_rate else None)

    @field_serializer("retry_on")
    @staticmethod
    def names(kinds: Sequence[str | type[BaseException]]) -> list[str]:
        return [kind if isinstance(kind, str) else kind.__name__ for kind in kinds]

    def policy(self, default_retention_days: float) -> Policy:
        fields = {name: getattr(self, name) for name in Policy.__struct_fields__}
        if self.retention_days is None:
            fields["retention_days"] = default_retention_days or None
        return Policy(**fields)

    def retries(self, error: BaseException) -> bool:
        return any(
            kind in self.retry_on or kind.__name__ in self.retry_on for kind in type(error).__mro__
        )


class CommandParam(Table):
    """A parameter of a command job, in JSON Schema's words. Without a default it is required."""

    type: Literal["string", "integer", "number", "boolean"] = "string"
    description: str | None = None
    default: str | int | float | bool | None = None
    enum: tuple[str | int | float, ...] | None = Field(None, min_length=1)
    pattern: str | None = None
    minimum: int | float | None = None
    maximum: int | float | None = None
    secret: bool = False

    @model_validator(mode="after")
    def _keys_fit_the_type(self) -> Self:
        if self.type != "string" and (self.secret or self.pattern):
            raise ValueError("secret and pattern apply only to a string")
        if self.type in ("string", "boolean") and {self.minimum, self.maximum} != {None}:
            raise ValueError("minimum and maximum apply only to a number")
        if self.secret and (self.enum or self.pattern):
            raise ValueError("a secret takes no enum or pattern")
        return self


class JobTable(Options):
    """The config table `[jobs.NAME]`: overrides for a function, or a whole command job."""

    command: tuple[str, ...] | None = Field(None, min_length=1)
    params: dict[Annotated[str, Field(pattern=r"^[A-Za-z_]\w*$")], CommandParam] = Field({})
    description: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _no_shell(cls, data: Any) -> Any:
        if isinstance(data, dict) and isinstance(data.get("command"), str):
            raise ValueError(
                'command is a list of arguments, such as ["ls", "-l"]: no shell runs it'
            )
        return data

    @model_validator(mode="after")
    def _params_need_a_command(self) -> Self:
        if self.params and not self.command:
            raise ValueError("params belong to a command job; a function's come from its signature")
        return self


def merge(layers: Sequence[Options]) -> Options:
    """A later layer beats an earlier one."""
    given = [layer.model_fields_set & Options.model_fields.keys() for layer in layers]
    merged = Options(
        **{n: getattr(layer, n) for layer, names in zip(layers, given, strict=True) for n in names}
    )
    # A short hard limit may cut in before a soft limit that was only inherited.
    last = next((n for n in reversed(given) if n & {"soft_time_limit", "hard_time_limit"}), set())
    if "soft_time_limit" in last and merged.soft_time_limit > merged.hard_time_limit:
        raise ValueError(
            f"soft_time_limit ({merged.soft_time_limit:g}) is above hard_time_limit "
            f"({merged.hard_time_limit:g}): raise hard_time_limit"
        )
    if (merged.retry_backoff or 0) > merged.retry_max_delay:
        raise ValueError(
            f"retry_backoff ({merged.retry_backoff:g}) is above retry_max_delay "
            f"({merged.retry_max_delay:g}): raise retry_max_delay"
        )
    if merged.limit_by and not merged.limited:
        raise ValueError("limit_by divides a limit, and there is none: set max_running or max_rate")
    return merged
