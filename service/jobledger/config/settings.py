"""Every setting. It comes from a flag, else `JOBLEDGER_<NAME>`, else the config file."""

import os
import re
import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    SecretStr,
    ValidationError,
    field_validator,
    model_validator,
)
from pydantic_settings import (
    BaseSettings,
    InitSettingsSource,
    NoDecode,
    PydanticBaseSettingsSource,
    SettingsConfigDict,
    SettingsError,
)

from jobledger.config.automations import Rule
from jobledger.config.files import at, read_text
from jobledger.config.monitors import MonitorTable
from jobledger.config.oidc import Oidc
from jobledger.config.tokens import Token
from jobledger.jobs import modules
from jobledger.jobs.options import JobTable, Options, QueueName
from jobledger.jobs.validation import field_errors, refuse_unknown, sentence
from jobledger.model import limits
from jobledger.model.errors import ConfigError
from jobledger.model.ticks import Cron

DEFAULT_FILE = Path("jobledger.toml")
_PATHS = ("manifest", "schedules", "log_levels", "kubeconfig")
# TaskOwl's names, which also work without the prefix.
_UNPREFIXED = (
    "event_retention_days",
    "automation_run_retention_days",
    "retention_check_seconds",
    "retention_batch_size",
)


def _split(value: Any) -> Any:
    if isinstance(value, str):
        return [item.strip() for item in value.split(",") if item.strip()]
    return [str(item) for item in value] if isinstance(value, list | tuple) else value


def _split_keys(value: Any) -> Any:
    return _split(value) if isinstance(value, str) else value


Names = Annotated[tuple[str, ...], NoDecode, BeforeValidator(_split)]
Days = Annotated[float, Field(ge=0)]


class Settings(BaseSettings):
    """Keyword arguments beat the environment, which beats the config file."""

    model_config = SettingsConfigDict(
        env_prefix="JOBLEDGER_",
        env_ignore_empty=True,
        frozen=True,
        allow_inf_nan=False,
        hide_input_in_errors=True,
    )

    config: Path | None = None
    store: str = Field("sqlite:///jobledger.db", repr=False)
    store_prefix: str = Field("jobledger", pattern=r"^[a-z][a-z0-9_]{2,39}$")
    log_format: Literal["text", "json"] = "text"
    log_levels: Path | None = None
    acknowledged_warnings: Names = ()

    jobs: Names = ()
    # The Django project's settings module.
    django: str | None = Field(None, pattern=r"^\w+(\.\w+)*$")
    setup: Names = ()
    middleware: Names = ()
    defaults: Options = Field(default_factory=Options)
    # The config file's `[jobs.NAME]` tables.
    job_options: dict[str, JobTable] = Field({})
    manifest: Path | None = None
    schedules: Path | None = None
    automations: tuple[Rule, ...] = ()
    monitors: dict[str, MonitorTable] = Field({})
    inbox_jobs: Names = ("*",)
    secret_keys: Annotated[tuple[SecretStr, ...], NoDecode, BeforeValidator(_split_keys)] = ()

    host: str = "127.0.0.1"
    port: int = Field(8080, ge=0, le=65535)
    root_path: str = Field("", pattern=r"^(/[A-Za-z0-9._~-]+)*/?$")
    public_url: str | None = None
    tokens: tuple[Token, ...] = ()
    oidc: Oidc | None = None
    # Beats `oidc.client_secret`, so that the table can be in a file and the secret in a variable.
    oidc_client_secret: SecretStr | None = None
    allow_anonymous: bool = False
    allowed_hosts: Names = ()
    cors_origins: Names = ()
    trusted_user_header: str | None = None

    no_worker: bool = False
    queue: Annotated[tuple[QueueName, ...], NoDecode, BeforeValidator(_split)] = ()
    concurrency: int = Field(default_factory=lambda: os.cpu_count() or 1, ge=1, le=1000)
    shared_concurrency: int = Field(100, ge=1, le=10_000)
    max_runs_per_child: int = Field(0, ge=0)
    child_start_seconds: float = Field(120, gt=0)
    lease_seconds: float = Field(30, ge=1)
    shutdown_grace_seconds: float = Field(30, ge=0)
    cancel_grace_seconds: float = Field(10, ge=0)
    metrics_port: int | None = Field(None, ge=1, le=65535)
    engine: Literal["local", "celery"] = "local"
    broker_url: str | None = Field(None, repr=False)
    celery_events: str | None = Field(None, repr=False)
    celery_send: Names = ()
    celery_transport_options: dict[str, Any] = Field({}, repr=False)
    celery_queues: Names = ()
    celery_event_exchange: str = Field("celeryev", min_length=1)
    celery_control_exchange: str = Field("celery", min_length=1)

    run_retention_days: Days = 90
    event_retention_days: Days = 0
    heartbeat_retention_days: Days = 1
    automation_run_retention_days: Days = 0
    guard_retention_days: Days = 0
    audit_retention_days: Days = 365
    trend_minute_days: Days = 2
    trend_hour_days: Days = 90
    trend_day_days: Days = 730
    # With the longest names and messages, this many still fit the smallest record of any store.
    trend_jobs: int = Field(200, ge=1, le=500)
    error_groups: int = Field(200, ge=1, le=500)
    retention_check_seconds: float = Field(3600, ge=0)
    retention_cron: str | None = None
    retention_batch_size: int = Field(10_000, ge=1)
    backfill_seconds: float = Field(300, ge=0)
    kubeconfig: Path | None = None

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        unprefixed = {n: os.environ[n.upper()] for n in _UNPREFIXED if os.environ.get(n.upper())}
        lower = _read_file(init_settings().get("config")) | unprefixed
        return init_settings, env_settings, InitSettingsSource(settings_cls, lower)

    @property
    def authenticates(self) -> bool:
        """Whether a caller must say who it is."""
        return bool(self.tokens) or self.oidc is not None

    def acknowledges(self, warning: str) -> bool:
        """Whether a warning's name, such as `unsafe_store:fsync`, or its code alone is listed."""
        return bool({warning, warning.partition(":")[0]} & set(self.acknowledged_warnings))

    @field_validator("port", mode="before")
    @classmethod
    def _not_a_service_link(cls, port: Any) -> Any:
        # Kubernetes sets JOBLEDGER_PORT=tcp://… in every pod beside a Service called jobledger.
        is_link = isinstance(port, str) and port.startswith("tcp://")
        return cls.model_fields["port"].default if is_link else port

    @field_validator("public_url")
    @classmethod
    def _is_address(cls, url: str | None) -> str | None:
        if url is not None and not re.fullmatch(r"https?://[^\s/?#@]+(/[^\s?#]*)?", url):
            raise ValueError("must be the console's address, such as https://example.com/jobs")
        return url

    @field_validator("secret_keys")
    @classmethod
    def _are_keys(cls, keys: tuple[SecretStr, ...]) -> tuple[SecretStr, ...]:
        texts = [key.get_secret_value().strip() for key in keys]
        if not all(re.fullmatch(r"[A-Za-z0-9+/=_-]{32,}", it) for it in texts):
            raise ValueError(
                "each key needs 32 or more characters of hex or base64, as of "
                "`openssl rand -hex 32`. In a variable, separate keys by commas"
            )
        return tuple(map(SecretStr, texts))

    @field_validator("retention_cron")
    @classmethod
    def _is_cron(cls, cron: str | None) -> str | None:
        if cron is not None:
            Cron(cron)
        return cron

    @model_validator(mode="after")
    def _parts_agree(self) -> Self:
        if self.engine == "celery" and not self.broker_url:
            raise ValueError('engine = "celery" needs a broker_url')
        if len({rule.name for rule in self.automations}) < len(self.automations):
            raise ValueError("two automations have the same name")
        if sum(rule.on == "worker.offline" for rule in self.automations) > limits.RUNS_PER_CHANGE:
            raise ValueError(
                f"at most {limits.RUNS_PER_CHANGE} automations can be on worker.offline"
            )
        if len({token.secret for token in self.tokens}) < len(self.tokens):
            raise ValueError("two tokens have the same secret")
        return self


def load_settings(**flags: Any) -> Settings:
    """Flags that were not given are None."""
    given = {name: value for name, value in flags.items() if value is not None}
    path = _file(given.get("config"))
    try:
        return Settings(**given)
    except SettingsError as error:
        raise ConfigError(f"a JOBLEDGER_* variable is not valid JSON: {error}") from None
    except ValidationError as error:
        cause = sentence(field_errors(error.errors())).replace("job_options.", "jobs.")
        place = f"{path}, a flag or a variable" if path else "a flag or a variable"
        raise ConfigError(f"a bad setting in {place}: {cause}") from None


def _file(given: Path | str | None) -> Path | None:
    named = given or os.environ.get("JOBLEDGER_CONFIG")
    return Path(named) if named else DEFAULT_FILE if DEFAULT_FILE.exists() else None


def _from_folder(folder: Path, source: str) -> str:
    """Anchors `FILE` or `FILE:FUNCTION` at the folder, and leaves a module's name as it is."""
    return str(folder / source) if modules.is_file(source.partition(":")[0]) else source


def _read_file(given: Path | str | None) -> dict[str, Any]:
    if (path := _file(given)) is None:
        return {}
    with at(path):
        values = tomllib.loads(read_text(path))
        refuse_unknown(values, [*Settings.model_fields, "job_modules"])
        # TOML cannot have both a list called `jobs` and `[jobs.NAME]` tables.
        if isinstance(values.get("jobs"), dict):
            values["job_options"] = values.pop("jobs")
        if "job_modules" in values:
            if "jobs" in values:
                raise ValueError("jobs and job_modules mean the same: keep one")
            values["jobs"] = values.pop("job_modules")
    for name in ("jobs", "setup", "middleware"):
        if isinstance(sources := _split(values.get(name)), list):
            values[name] = [_from_folder(path.parent, source) for source in sources]
    if isinstance(oidc := values.get("oidc"), dict):
        others = oidc.get("other_issuers")
        for table in (oidc, *(others if isinstance(others, list) else ())):
            if isinstance(table, dict):
                table |= _anchored(path.parent, table, ("ca_file", "token_file"))
    return values | _anchored(path.parent, values, _PATHS)


def _anchored(folder: Path, table: dict[str, Any], names: tuple[str, ...]) -> dict[str, Path]:
    return {it: folder / table[it] for it in names if isinstance(table.get(it), str)}
