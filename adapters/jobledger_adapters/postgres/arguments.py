"""Encodes batches as the arguments of the schema's functions."""

import secrets
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Any, TypeVar

from msgspec import json

from jobledger.model import codec, limits

T = TypeVar("T")

# About the most that one call sends, so that a batch of large items does not outlast its timeout.
CALL_BYTES = 8 * limits.MIB
# With no more rows than this, `Texts` would cost the server more than it saves.
_FEW_ROWS = 16


class Numbers(str):
    """A bigint[] as a literal. To send it as an array, asyncpg would first alter the session."""


class Texts(str):
    """A text[] as one text, since asyncpg inspects each item of an array in Python."""

    # They are random, so that no text holds them.
    SEPARATOR, NULL = (f"\x1e{secrets.token_hex(6)}" for _ in range(2))

    @classmethod
    def of(cls, items: Sequence[str | None]) -> "Texts":
        # The empty first item tells an array of one empty text from an empty array.
        return cls(cls.SEPARATOR.join(["", *[cls.NULL if it is None else it for it in items]]))


Argument = int | str | Sequence[str | None]
Row = tuple[Any, ...]


def text(value: object) -> str:
    return codec.encode(value).decode()


def columns(rows: Sequence[Row], *, numbers: int, texts: int) -> list[Argument]:
    """An array for each column of rows that hold numbers first, and then texts."""
    arrays = list(zip(*rows, strict=True)) or [()] * (numbers + texts)
    literals = [Numbers(f"{{{json.encode(array)[1:-1].decode()}}}") for array in arrays[:numbers]]
    return [*literals, *map(text_array, arrays[numbers:])]


def text_array(items: Sequence[str | None]) -> Argument:
    return Texts.of(items) if len(items) > _FEW_ROWS else items


@lru_cache(maxsize=256)
def placeholders(types: tuple[type, ...]) -> str:
    """The SQL for arguments of these types."""
    forms: dict[type, str] = {
        Numbers: "${}::text::bigint[]",
        Texts: f"(string_to_array(${{}}, '{Texts.SEPARATOR}', '{Texts.NULL}'))[2:]",
    }
    return ", ".join(forms.get(it, "${}").format(n) for n, it in enumerate(types, 1))


def portions(items: Iterable[T], size: Callable[[T], int]) -> Iterator[list[T]]:
    """`items` in order, in as few calls as their size allows."""
    portion: list[T] = []
    total = 0
    for item in items:
        portion.append(item)
        total += size(item)
        if total >= CALL_BYTES:
            yield portion
            portion, total = [], 0
    if portion:
        yield portion
