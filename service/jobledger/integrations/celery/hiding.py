"""Decides which of a task's arguments stay out of its events."""

import inspect
from collections.abc import Iterable, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Any, NamedTuple

from jobledger.model.reported.celery_calls import HIDDEN

_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)


class _Choice(NamedTuple):
    """What to hide of one task's arguments."""

    # For each position, and for all further ones.
    positions: tuple[bool, ...]
    further: bool
    keywords: tuple[str, ...]


class Hiding:
    """The argument `hide` of `install`: patterns of argument names, by patterns of task names."""

    def __init__(self, hide: Iterable[str] | Mapping[str, Iterable[str]]) -> None:
        by_task = hide if isinstance(hide, Mapping) else {"*": hide}
        self._patterns = {task: _names(names) for task, names in by_task.items()}
        self._choice = lru_cache(maxsize=4096)(self._choose)

    def masked(
        self, name: str, task: Any, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> tuple[tuple[Any, ...], dict[str, Any]] | None:
        """The arguments with a mask for each hidden one, or None if none is hidden.

        `task` is None if this process does not have the task's code.
        """
        if (choice := self._choice(name, task)) is None:
            return None
        positions, further, keywords = choice
        gone = [positions[n] if n < len(positions) else further for n in range(len(args))]
        keys = {key for key in kwargs if _matches(str(key), keywords)}
        if not (keys or any(gone)):
            return None
        return (
            tuple(HIDDEN if hidden else it for it, hidden in zip(args, gone, strict=True)),
            {key: HIDDEN if key in keys else it for key, it in kwargs.items()},
        )

    def _choose(self, name: str, task: Any) -> _Choice | None:
        patterns = tuple(
            it
            for tasks, names in self._patterns.items()
            if fnmatchcase(name, tasks)
            for it in names
        )
        if not patterns:
            return None
        if task is None:
            # Without the signature, any position may be one of them.
            return _Choice((), True, patterns)
        positions, further, keywords = [], False, patterns
        for parameter in inspect.signature(task.run).parameters.values():
            hidden = _matches(parameter.name, patterns)
            if parameter.kind in _POSITIONAL:
                positions.append(hidden)
            elif parameter.kind is parameter.VAR_POSITIONAL:
                # A decorator without `functools.wraps` leaves only `*args` to go by.
                further = hidden or parameter.name == "args"
            elif parameter.kind is parameter.VAR_KEYWORD and hidden:
                keywords = ("*",)
        return _Choice(tuple(positions), further, keywords)


def is_overridden(shown: str | None, values: Any, longest: int) -> bool:
    """Whether the sender chose `shown` with `argsrepr` or `kwargsrepr`, to keep a value private.

    A message does not say so. But Celery's own repr has every string and number near the top,
    unless it was cut at about `longest` characters.
    """
    if shown is None or (len(shown) >= longest * 0.9 and "..." in shown):
        return False
    return any(
        text not in shown and not _is_cut(text, shown, longest) for text in _texts(values, 3)
    )


def _is_cut(text: str, shown: str, longest: int) -> bool:
    """Whether Celery cut the text before a word that did not fit, which can leave `shown` short."""
    words = text[:longest].split(" ")
    return any(
        len(shown) + len(word) >= longest and f"'{' '.join(words[:n])}...'" in shown
        for n, word in enumerate(words[1:], 1)
    )


def _texts(value: Any, levels: int) -> Iterator[str]:
    if type(value) is str:
        yield value.replace("'", "\\'")
    elif type(value) in (int, float):
        yield repr(value)
    elif levels and isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item, levels - 1)


def _names(given: Iterable[str]) -> tuple[str, ...]:
    names = (given,) if isinstance(given, str) else tuple(given)
    if not all(isinstance(it, str) for it in names):
        raise TypeError(f'hide takes names of arguments, such as ["password"], and not {names!r}')
    return names


def _matches(name: str, patterns: tuple[str, ...]) -> bool:
    return any(fnmatchcase(name, it) for it in patterns)
