"""Reads a request's JSON within the stated limits."""

import asyncio
import json
from typing import Any

import msgspec
from fastapi import Request
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from jobledger.api.memory import Reservation
from jobledger.api.problems import Malformed, Unsupported
from jobledger.model import limits
from jobledger.model.errors import Invalid, TooLarge
from jobledger.model.floats import read_float

# An upload that takes longer than this for its next `_STEP_BYTES` has stalled.
STALL_SECONDS = 30
_STEP_BYTES = 64 * limits.KIB
# A request holds its body as it came, parsed, as records, in the store's driver and in its answer.
_COPIES = 5
_BYTES_PER_VALUE = 100

_decode_with_digits = msgspec.json.Decoder(float_hook=read_float).decode
_SQUARE = bytes.maketrans(b"{}", b"[]")
_NO_MARKS = bytes(set(range(256)) - set(b'",[]{}'))


async def read(request: Request, memory: Reservation, most: int = limits.BODY_BYTES) -> bytes:
    """Reads the body within the memory budget. One that is too large or stalls is refused."""
    declared = request.headers.get("content-length", "")
    size = int(declared) if declared.isdecimal() else 0
    _check_size(size, most)
    await memory.wait_for(size)
    body, next_step = bytearray(), _STEP_BYTES
    try:
        async with asyncio.timeout(STALL_SECONDS) as stall:
            async for chunk in request.stream():
                body += chunk
                if len(body) >= next_step:
                    _check_size(len(body), most)
                    await memory.wait_for(max(size, len(body)))
                    stall.reschedule(asyncio.get_running_loop().time() + STALL_SECONDS)
                    next_step = min(len(body) + _STEP_BYTES, most + 1)
    except ClientDisconnect:
        raise Malformed("malformed_body", "the connection ended before the body did") from None
    except TimeoutError:
        detail = f"the body stalled for {STALL_SECONDS} s after {len(body)} bytes: send it again"
        raise HTTPException(408, detail, {"Connection": "close"}) from None
    return bytes(body)


async def parse(body: bytes, content_type: str, memory: Reservation, *, keep_digits: bool) -> Any:
    """Parses the body as JSON, within the memory budget. `keep_digits` is for jobs' parameters."""
    if content_type.partition(";")[0].strip().lower() != "application/json":
        raise Unsupported("not_json", "send the body with Content-Type: application/json")
    brackets, values = _outline(body)
    await memory.wait_for(len(body) * _COPIES + values * _BYTES_PER_VALUE)
    try:
        value = _decode(body, keep_digits)
    except RecursionError:
        raise _too_deep() from None
    except ValueError as error:
        raise Malformed("malformed_body", f"the body is not JSON: {error}") from None
    for _ in range(limits.JSON_DEPTH):
        if not (brackets := brackets.replace(b"[]", b"")):
            return value
    raise _too_deep()


def _decode(body: bytes, keep_digits: bool) -> Any:
    try:
        # It needs no copy of the body as text, which one emoji makes four times as large.
        return _decode_with_digits(body) if keep_digits else msgspec.json.decode(body)
    except (msgspec.DecodeError, ValueError):
        # This one also takes a BOM, NaN and lone surrogates, and says where a mistake is.
        return json.loads(body.decode("utf-8-sig"), parse_float=read_float if keep_digits else None)


def _check_size(size: int, most: int) -> None:
    if size > most:
        limit = f"{most // limits.MIB} MiB" if most >= limits.MIB else f"{most // limits.KIB} KiB"
        raise TooLarge("body_too_large", f"the body is larger than the limit of {limit}")


def _outline(body: bytes) -> tuple[bytes, int]:
    """The brackets outside strings, all square, and the number of values. It refuses too many."""
    unescaped = body.replace(b"\\\\", b"").replace(b'\\"', b"")
    # Taking out two quotes in a row moves nothing into a string or out of one.
    marks = unescaped.translate(_SQUARE, _NO_MARKS).replace(b'""', b"")
    if marks.count(b'"') <= 2 * limits.JSON_VALUES:
        marks = b"".join(marks.split(b'"')[::2])
    values = marks.count(b",") + marks.count(b"[")
    if values > limits.JSON_VALUES or b'"' in marks:
        raise TooLarge("too_many_items", f"the body has more than {limits.JSON_VALUES} values")
    return marks.replace(b",", b""), values


def _too_deep() -> Invalid:
    return Invalid("body_too_deep", f"the body is nested deeper than {limits.JSON_DEPTH} levels")
