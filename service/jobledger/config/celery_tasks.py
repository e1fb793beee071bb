"""The options with which a request, a schedule or a rule sends a Celery task."""

from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import Annotated, Any, NamedTuple

from pydantic import AfterValidator, Field

from jobledger.jobs.validation import Table
from jobledger.model import limits, text
from jobledger.model.errors import Invalid
from jobledger.model.reported.celery_sends import DEFAULT_QUEUE, Message, params_of
from jobledger.model.times import later

_TEN_YEARS = 3660 * 86_400


def _whole_name(name: str) -> str:
    if text.name(name) != name or not name.isprintable():
        raise ValueError(f"a name is printable text of up to {limits.NAME_BYTES} bytes")
    return name


Name = Annotated[str, Field(min_length=1), AfterValidator(_whole_name)]
Seconds = Annotated[float, Field(ge=0, le=_TEN_YEARS)]
TaskPriority = Annotated[int, Field(ge=0, le=255)]


class SendOptions(Table):
    """They have the names and meanings that Celery's `apply_async` gives them."""

    queue: Name = DEFAULT_QUEUE
    countdown: Seconds | None = None
    expires: Seconds | None = None
    priority: TaskPriority | None = None


class TaskCall(NamedTuple):
    """A task with its arguments and options, whose times count from when it is sent."""

    name: str
    args: list[Any]
    kwargs: dict[str, Any]
    options: SendOptions

    def message(self, now: int) -> Message:
        it = self.options
        eta = later(now, it.countdown) if it.countdown else None
        expires = None if it.expires is None else later(now, it.expires)
        return Message(self.name, self.args, self.kwargs, it.queue, eta, expires, it.priority)

    def check(self, celery_send: Iterable[str]) -> None:
        """Raises a Refusal unless it can be sent."""
        if not may_send(self.name, celery_send):
            raise Invalid("task_not_allowed", NOT_ALLOWED.format(job=self.name))
        params_of(self.args, self.kwargs)


NOT_ALLOWED = 'the Celery task "{job}" may not be sent: add it to the setting celery_send'


def may_send(task: str, celery_send: Iterable[str]) -> bool:
    return any(fnmatchcase(task, pattern) for pattern in celery_send)
