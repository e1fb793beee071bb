"""The commands that a worker can be given, and what Celery calls each."""

import re
from collections.abc import Mapping
from typing import Any, Final, NamedTuple

from jobledger.model import limits
from jobledger.model.errors import FieldError, Invalid, suggestion

# The one command of jobledger's own workers.
DRAIN: Final = "drain"


class Command(NamedTuple):
    """Celery's name for a command and for each of its arguments, and which may be left out."""

    method: str
    arguments: Mapping[str, str] = {}
    defaults: Mapping[str, Any] = {}


CELERY: Final = {
    "shutdown": Command("shutdown"),
    "grow": Command("pool_grow", {"by": "n"}, {"by": 1}),
    "shrink": Command("pool_shrink", {"by": "n"}, {"by": 1}),
    "autoscale": Command("autoscale", {"min": "min", "max": "max"}),
    "restart_pool": Command("pool_restart"),
    "add_queue": Command("add_consumer", {"queue": "queue"}),
    "remove_queue": Command("cancel_consumer", {"queue": "queue"}),
    "rate_limit": Command("rate_limit", {"task": "task_name", "rate": "rate_limit"}),
    "time_limit": Command(
        "time_limit",
        {"task": "task_name", "soft_seconds": "soft", "hard_seconds": "hard"},
        {"soft_seconds": None, "hard_seconds": None},
    ),
}
_ALL: Final = {DRAIN: Command(DRAIN), **CELERY}

_NAME: Final = (r"[^\x00-\x1f]+", "must not be empty, or hold a control character")
# The form of each argument that is text, and what to say of one that lacks it.
_FORMS: Final = {
    "queue": _NAME,
    "task": _NAME,
    "rate": (
        r"[0-9]{1,9}(\.[0-9]{1,9})?(/[smh])?",
        "must be a rate such as 10/s, 100/m or 5/h, or 0 for no limit",
    ),
}


def checked(name: str, given: Mapping[str, Any]) -> dict[str, Any]:
    """The command's arguments with their defaults. Raises Invalid if they do not fit it."""
    if (command := _ALL.get(name)) is None:
        wrong = [FieldError("command", f"is not one of {', '.join(_ALL)}{suggestion(name, _ALL)}")]
        raise _invalid(wrong)
    arguments = {**command.defaults, **given}
    wrong = [
        FieldError(it, f"is needed by {name}") for it in command.arguments if it not in arguments
    ]
    wrong += [
        FieldError(it, f"is not used by {name}") for it in given if it not in command.arguments
    ]
    wrong += [
        FieldError(it, advice)
        for it, (form, advice) in _FORMS.items()
        if it in given and not re.fullmatch(form, given[it])
    ]
    # Celery accepts these names, and on RabbitMQ then stops with an error.
    if name == "add_queue" and (queue := given.get("queue")):
        if queue.startswith("amq."):
            wrong.append(FieldError("queue", 'starts with "amq.", which RabbitMQ reserves'))
        if len(queue.encode(errors="replace")) > limits.NAME_BYTES:
            wrong.append(FieldError("queue", f"is longer than {limits.NAME_BYTES} bytes"))
    for low, high in (("min", "max"), ("soft_seconds", "hard_seconds")):
        if low in given and high in given and given[low] > given[high]:
            wrong.append(FieldError(low, f"is greater than {high}"))
    if wrong:
        raise _invalid(wrong)
    return arguments


def _invalid(wrong: list[FieldError]) -> Invalid:
    detail = "; ".join(f"{it.field}: {it.message}" for it in wrong)
    return Invalid("invalid_request", detail, fields=wrong)
