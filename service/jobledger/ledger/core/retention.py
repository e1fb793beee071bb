"""The retention windows in force, and when a prune applies them."""

from dataclasses import dataclass, fields

from jobledger.config.settings import Settings
from jobledger.model.ticks import Cron


@dataclass(frozen=True, slots=True)
class Windows:
    """How long each kind of record is kept.

    In days, each named as its setting is. 0 keeps for ever.
    """

    run_retention_days: float
    event_retention_days: float
    heartbeat_retention_days: float
    automation_run_retention_days: float
    guard_retention_days: float
    audit_retention_days: float

    @classmethod
    def of(cls, settings: Settings) -> "Windows":
        return cls(*(getattr(settings, field.name) for field in fields(cls)))

    def __str__(self) -> str:
        days = {field.name: getattr(self, field.name) for field in fields(self)}
        on = ", ".join(f"{name}={value:g}" for name, value in days.items() if value)
        off = ", ".join(name for name, value in days.items() if not value)
        return f"on: {on or 'none'}; off: {off or 'none'}"


def prune_cron(settings: Settings) -> Cron | None:
    return Cron(settings.retention_cron) if settings.retention_cron else None
