"""Reads a request's JSON within the stated limits."""

import json
from typing import Any

from fastapi import Request
from starlette.requests import ClientDisconnect

from jobledger.api.problems import Malformed, Unsupported
from jobledger.model import limits
from jobledger.model.errors import Invalid, TooLarge

_SQUARE = bytes.maketrans(b"{}", b"[]")
_NO_MARKS = bytes(set(range(256)) - set(b'",[]{}'))


async def read(request: Request) -> bytes:
    declared = request.headers.get("content-length", "")
    size = int(declared) if declared.isdecimal() else 0
    body = bytearray()
    try:
        if size <= limits.BODY_BYTES:
            async for chunk in request.stream():
                body += chunk
                if (size := len(body)) > limits.BODY_BYTES:
                    break
    except ClientDisconnect:
        raise Malformed("malformed_body", "the connection ended before the body did") from None
    if size > limits.BODY_BYTES:
        mebibytes = limits.BODY_BYTES // limits.MIB
        raise TooLarge("body_too_large", f"the body is larger than the limit of {mebibytes} MiB")
    return bytes(body)


def parse(body: bytes, content_type: str) -> Any:
    if content_type.partition(";")[0].strip().lower() != "application/json":
        raise Unsupported("not_json", "send the body with Content-Type: application/json")
    brackets = _brackets(body)
    try:
        value = json.loads(body.decode("utf-8-sig"))
    except RecursionError:
        raise _too_deep() from None
    except ValueError as error:
        raise Malformed("malformed_body", f"the body is not JSON: {error}") from None
    for _ in range(limits.JSON_DEPTH):
        if not (brackets := brackets.replace(b"[]", b"")):
            return value
    raise _too_deep()


def _brackets(body: bytes) -> bytes:
    """The brackets outside strings, all square. It refuses a body with too many values to parse."""
    unescaped = body.replace(b"\\\\", b"").replace(b'\\"', b"")
    # Taking out two quotes in a row moves nothing into a string or out of one.
    marks = unescaped.translate(_SQUARE, _NO_MARKS).replace(b'""', b"")
    if marks.count(b'"') <= 2 * limits.JSON_VALUES:
        marks = b"".join(marks.split(b'"')[::2])
    if marks.count(b",") + marks.count(b"[") > limits.JSON_VALUES or b'"' in marks:
        raise TooLarge("too_many_items", f"the body has more than {limits.JSON_VALUES} values")
    return marks.replace(b",", b"")


def _too_deep() -> Invalid:
    return Invalid("body_too_deep", f"the body is nested deeper than {limits.JSON_DEPTH} levels")
