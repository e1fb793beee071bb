"""What `jobledger.integrations.celery.install` adds to Celery's events, for both ends."""

from typing import Final

from jobledger.model import limits
from jobledger.model.run import Stored

# The field of `task-sent` and `task-received` that holds the additions.
FIELD: Final = "jobledger"
# The type of the events that carry log lines. Flower would fail on a `task-` type without an id.
LOG_EVENT: Final = "jobledger-log"
HIDDEN: Final = "**********"
# Quoted within an event, they take up to twice as much.
ARGUMENTS_BYTES: Final = limits.PARAMS_BYTES // 2

# The labels that tie a task to its family: the ids of its first ancestor, of its group, and of the
# callback that waits for that group.
ROOT: Final = "celery_root"
GROUP: Final = "celery_group"
CHORD: Final = "celery_chord"

# Whose word on a task's arguments counts: any sender's beats a repr, and the worker's beats both.
BY_SENDER: Final = 1
BY_WORKER: Final = 2


class Call(Stored, frozen=True):
    """What is known of a task's message, beyond the arguments that are its run's `params`."""

    # Why they may not be sent again: hidden, not_json, too_large or shadow. None if they are exact.
    unfit: str | None = None
    priority: int | None = None
    # Of a task that jobledger sends.
    expires: int | None = None
