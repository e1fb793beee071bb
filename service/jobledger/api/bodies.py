"""Reads a request's JSON within the stated limits."""

import json
from typing import Any

from fastapi import Request
from starlette.requests import ClientDisconnect

from jobledger.api.problems import Malformed, Unsupported
from jobledger.model import limits
from jobledger.model.errors import Invalid, TooLarge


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
    try:
        value = json.loads(body)
    except RecursionError:
        raise _too_deep() from None
    except ValueError as error:
        raise Malformed("malformed_body", f"the body is not JSON: {error}") from None
    if body.count(b"[") + body.count(b"{") > limits.JSON_DEPTH:
        _check_depth(value)
    return value


def _check_depth(value: Any) -> None:
    level = [value] if isinstance(value, dict | list) else []
    for _ in range(limits.JSON_DEPTH):
        level = [
            item
            for parent in level
            for item in (parent.values() if type(parent) is dict else parent)
            if type(item) in (dict, list)
        ]
    if level:
        raise _too_deep()


def _too_deep() -> Invalid:
    return Invalid("body_too_deep", f"the body is nested deeper than {limits.JSON_DEPTH} levels")
