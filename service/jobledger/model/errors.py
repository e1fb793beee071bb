"""Failures that a person can act on. Front ends show their text, and no traceback."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from typing import NamedTuple

from jobledger.model.guards import Guard


class JobledgerError(Exception):
    """The base of jobledger's errors. Its text names the thing, the cause and the way out."""


class ConfigError(JobledgerError):
    """A setting, or a file that one names, is wrong."""


class StoreUnavailable(JobledgerError):
    """The store cannot be used now. A write that raised this may or may not have landed."""


class StoreRefused(StoreUnavailable, ConfigError):
    """The store answers, but refuses until an operator mends a password, a right or the like.

    At start it is a wrong setting. Later, callers retry it as they would an outage, so that they
    carry on once it is mended.
    """


class StoreFull(StoreRefused):
    """The store has no room for new runs, but took the other changes of the batch."""

    def __init__(self, message: str, landed: Sequence[bool | None]) -> None:
        super().__init__(message)
        # The answer to each change. None stands for one that there was no room for.
        self.landed = landed


class IssuerUnavailable(JobledgerError):
    """An OpenID Connect issuer gives no usable answer."""


class FieldError(NamedTuple):
    """What is wrong with one field of a request."""

    field: str
    message: str


class Refusal(JobledgerError):
    """A request that cannot be met. `code` is stable."""

    def __init__(
        self,
        code: str,
        detail: str,
        *,
        fields: Iterable[FieldError] = (),
        guard: Guard | None = None,
        run_id: str | None = None,
    ) -> None:
        super().__init__(detail)
        self.code = code
        self.fields = tuple(fields)
        self.guard = guard
        self.run_id = run_id


class Invalid(Refusal):
    """The request is wrong in itself."""


class TooLarge(Refusal):
    """The request is past a stated limit."""


class Unauthenticated(Refusal):
    """The request has no known token."""


class Forbidden(Refusal):
    """The caller may not do this."""


class NotFound(Refusal):
    """The request names something that is not there."""


class Conflict(Refusal):
    """The request does not fit the state of what it names."""


def suggestion(wrong: str, known: Iterable[str]) -> str:
    """` (did you mean "x"?)`, or nothing if no known name is close."""
    close = get_close_matches(wrong[:200], list(known), n=1)
    return f' (did you mean "{close[0]}"?)' if close else ""
