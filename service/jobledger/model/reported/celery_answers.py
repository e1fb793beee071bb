"""Reads what a Celery worker answers to `inspect` commands.

An answer of the wrong shape, such as an error, reads as empty. Task arguments are never read,
since `reserved` and `scheduled` give them whole, also those that `argsrepr` hides.
"""

import re
from collections.abc import Mapping
from typing import Any, Final, NamedTuple, TypeVar

from msgspec import Struct, ValidationError, convert

from jobledger.model import text

T = TypeVar("T")

# Commands with their arguments, and one worker's answer to each.
Commands = Mapping[str, Mapping[str, Any]]
Answers = Mapping[str, Any]

PROFILE: Final[Commands] = {"active_queues": {}, "stats": {}}
EVERYTHING: Final[Commands] = {
    **PROFILE,
    "registered": {"taskinfoitems": ["rate_limit", "soft_time_limit", "time_limit"]},
    "active": {"safe": True},
    "reserved": {},
    "scheduled": {},
}
# As many as fit in a worker's record on any store.
MOST_QUEUES: Final = 500

_REGISTERED = re.compile(r"(.*?)(?: \[(\w+=.*)\])?", re.DOTALL)


class Profile(NamedTuple):
    """The queues that a worker consumes from, and how many tasks it runs at once."""

    queues: tuple[str, ...]
    concurrency: int | None


class _Named(Struct):
    name: str


class Queue(Struct):
    name: str
    routing_key: str | None = None
    exchange: _Named | None = None


class Pool(Struct, rename="kebab"):
    implementation: str = ""
    max_concurrency: int | None = None
    processes: list[int] | None = None

    @property
    def kind(self) -> str | None:
        """Such as `prefork`, from `celery.concurrency.prefork:TaskPool`."""
        module = self.implementation.partition(":")[0].removeprefix("celery.concurrency.")
        return "threads" if module == "thread" else module or None

    @property
    def size(self) -> int | None:
        """`max-concurrency` stays as it was at start when a pool grows or shrinks."""
        return self.max_concurrency if self.processes is None else len(self.processes)


class Delivery(Struct):
    exchange: str | None = None
    routing_key: str | None = None

    def queue(self, queues: list[Queue]) -> str | None:
        """Which of a worker's queues the message came through, if that can be told."""
        if not self.exchange:
            return self.routing_key
        bound = [it for it in queues if it.exchange and it.exchange.name == self.exchange]
        fitting = [it for it in bound if it.routing_key == self.routing_key] or bound
        return fitting[0].name if len(fitting) == 1 else None


class Request(Struct):
    """A task that a worker holds."""

    id: str
    name: str
    time_start: float | None = None
    delivery_info: Delivery | None = None


class Scheduled(Struct):
    request: Request
    eta: str | None = None


def read(answers: Answers, command: str, kind: type[T]) -> list[T]:
    """The items of an answer that is a list."""
    return _convert(answers.get(command), list[kind], [])  # type: ignore[valid-type]


def statistics(answers: Answers) -> dict[str, Any]:
    """The answer to `stats` without `broker`, whose options can hold passwords."""
    stats: dict[str, Any] = _convert(answers.get("stats"), dict[str, Any], {})
    return {name: it for name, it in stats.items() if name != "broker"}


def pool(answers: Answers) -> Pool:
    return _convert(statistics(answers).get("pool"), Pool, Pool())


def profile(answers: Answers) -> Profile | None:
    """None unless the worker has answered all of `PROFILE`."""
    if not isinstance(answers.get("active_queues"), list) or "stats" not in answers:
        return None
    names = {text.name(it.name) for it in read(answers, "active_queues", Queue)}
    return Profile(tuple(sorted(names)[:MOST_QUEUES]), pool(answers).size)


def registered(answers: Answers) -> dict[str, dict[str, str]]:
    """Each task's name, with its limits. Celery gives them as `name [rate_limit=10/m]`."""
    matches = filter(None, map(_REGISTERED.fullmatch, read(answers, "registered", str)))
    return {it[1]: dict(re.findall(r"(\w+)=(\S+)", it[2] or "")) for it in matches}


def error(answer: object) -> str | None:
    """Why the worker refused a command, if it did."""
    return str(answer["error"]) if isinstance(answer, dict) and "error" in answer else None


def _convert(value: object, kind: Any, otherwise: T) -> T:
    try:
        converted: T = convert(value, kind)
    except ValidationError:
        return otherwise
    return converted
