"""The `@job` decorator. It only marks a function: `catalog` checks the options at the start."""

import sys
from collections.abc import Callable, Sequence
from types import MethodType
from typing import Any, Literal, TypedDict, TypeVar, Unpack, overload

F = TypeVar("F", bound=Callable[..., Any])

MARK = "__jobledger_options__"
# The global in which a module lists all that it has marked, so that no job goes missing silently.
MARKED = "__jobledger_marked__"
# The attribute in which a job has the name of the module that marked it.
MARKED_IN = "__jobledger_marked_in__"


class _Options(TypedDict, total=False):
    name: str
    queue: str
    adhoc: bool
    exclusive: bool
    retry_on: type[BaseException] | tuple[type[BaseException], ...]
    max_retries: int
    retry_max_delay: float
    retry_lost: bool
    soft_time_limit: float
    hard_time_limit: float
    retention_days: float
    max_log_lines: int
    shared: bool
    retry_backoff: float
    priority: Literal["high", "normal", "low"]
    max_running: int
    max_rate: str
    limit_by: str | Sequence[str]
    preview: bool
    approval: bool


@overload
def job(function: F, /) -> F: ...
@overload
def job(**options: Unpack[_Options]) -> Callable[[F], F]: ...
def job(function: F | None = None, /, **options: Unpack[_Options]) -> F | Callable[[F], F]:
    """Makes a function a job. Its signature is the schema of its parameters.

    The function is returned unchanged, so it can still be called directly.
    """

    module = sys._getframe(1).f_globals

    def mark(function: F) -> F:
        if isinstance(function, classmethod | MethodType):
            raise TypeError(
                "@job goes below @classmethod, and a bound method needs a partial, as in "
                'sync = job(name="sync")(functools.partial(client.sync))'
            )
        if not callable(function):
            raise TypeError(f"@job takes its options by name, as in @job(name={function!r})")
        setattr(function, MARK, own := dict(options))
        setattr(function, MARKED_IN, module.get("__name__"))
        module.setdefault(MARKED, []).append((function, own))
        return function

    return mark if function is None else mark(function)
