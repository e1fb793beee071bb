"""Makes the API's answers small enough for a language model's context."""

from collections.abc import Awaitable, Sequence
from decimal import Decimal
from typing import Any

from fastapi import Response
from msgspec import json
from pydantic import Field

from jobledger.api.routing import Input

MOST_ITEMS = 50
# In characters. A value that is longer loses its middle.
_LONGEST_VALUE = 4000
_LONGEST_IN_A_LIST = 500
# Users' own JSON, in which a null means something.
_VALUES = frozenset({"params", "result", "checkpoint", "labels", "params_schema", "data"})
_ROW = ("id", "job", "state", "reason", "attempt", "created_by", "created_at", "finished_at")

_decode = json.Decoder(float_hook=Decimal).decode
_encode = json.Encoder(decimal_format="number").encode


class Listed(Input):
    limit: int = Field(20, ge=1, le=MOST_ITEMS)
    cursor: str | None = Field(None, pattern=r"^[0-9]{1,9}$")
    """The `next_cursor` of the answer before."""

    def page(self, items: Sequence[Any]) -> dict[str, Any]:
        """One page of a list that the API gives whole."""
        last = (first := int(self.cursor or 0)) + self.limit
        cursor = str(last) if last < len(items) else None
        return {"items": items[first:last], "total": len(items), "next_cursor": cursor}


async def body_of(route: Awaitable[Response]) -> Any:
    """What a route answers, as plain values."""
    return _decode((await route).body or b'{"done":true}')


def row_of(run: dict[str, Any]) -> dict[str, Any]:
    """The fields of a run that a list shows."""
    error, waits = run["error"], run["waiting_for"]
    return {name: run[name] for name in (*_ROW, "error_group", "rerun_id")} | {
        "error": error and f"{error['type']}: {error['message']}",
        "waiting_for": waits and waits["detail"],
        "preview": run["preview"] or None,
    }


def as_text(answer: object) -> str:
    """JSON without null fields, and with long values and lists cut."""
    return _encode(_small(answer, _LONGEST_VALUE)).decode()


def _small(value: Any, longest: int) -> Any:
    if isinstance(value, dict):
        return {
            name: _cut(it, longest) if name in _VALUES else _small(it, longest)
            for name, it in value.items()
            if it is not None
        }
    if isinstance(value, list):
        rest = [f"[{len(value) - MOST_ITEMS} more cut]"] if len(value) > MOST_ITEMS else []
        return [_small(it, _LONGEST_IN_A_LIST) for it in value[:MOST_ITEMS]] + rest
    return _cut(value, longest)


def _cut(value: Any, longest: int) -> Any:
    whole = value if isinstance(value, str) else _encode(value).decode()
    if len(whole) <= longest:
        return value
    half = longest // 2
    return f"{whole[:half]} [{len(whole) - longest} characters cut] {whole[-half:]}"
