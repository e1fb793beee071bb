"""The results that `testing.run` returns."""

from dataclasses import dataclass, field
from typing import Any

from jobledger.jobs.requests import ChildOptions
from jobledger.model.logs import LogLine
from jobledger.model.run import Error, Progress


@dataclass(frozen=True)
class Child:
    """A run that the job submitted. It has not been executed."""

    id: str
    job: str
    params: dict[str, Any]
    options: ChildOptions


@dataclass
class Run:
    """The outcome of a job under test. Secrets are masked in `params`, `result`, `error`, `log`."""

    id: str
    job: str
    params: Any
    state: str = "running"
    """`succeeded` or `failed`; `retrying` if a retry would follow; `queued` after a `Snooze`."""
    attempt: int = 0
    result: Any = None
    """As JSON gives it back."""
    error: Error | None = None
    exception: BaseException | None = field(default=None, repr=False)
    """What the last attempt raised."""
    delay: float | None = None
    """The seconds that a `Snooze` or a `Retry` asked for."""
    progress: Progress | None = None
    log: list[LogLine] = field(default_factory=list, repr=False)
    checkpoints: list[Any] = field(default_factory=list)
    children: list[Child] = field(default_factory=list)
    preview: bool = False

    @property
    def messages(self) -> list[str]:
        return [line.message for line in self.log]
