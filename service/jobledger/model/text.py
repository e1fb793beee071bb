"""Makes any text or value fit for every store. Adapters rely on it and clean nothing."""

import hashlib
import json
import math
from typing import Any

from msgspec import Raw

from jobledger.model import limits

NULL = Raw(b"null")
EMPTY_OBJECT = Raw(b"{}")


def storable(text: str, max_bytes: int, *, keep_end: bool = False, unseen: int = 0) -> str:
    """`text` with NUL and lone surrogates as visible escapes, cut with a mark to `max_bytes`.

    `unseen` bytes of it were already let go.
    """
    # No encoder takes a subclass, such as Django's `SafeString`.
    is_plain = type(text) is str and text.isascii() and "\0" not in text
    if is_plain and len(text) <= max_bytes and not unseen:
        return text
    data = text.replace("\0", "\\x00").encode(errors="backslashreplace")
    if len(data) <= max_bytes and not unseen:
        return data.decode()
    mark = f"[cut from {len(data) + unseen} bytes]"
    room = max_bytes - len(mark) - 1
    if keep_end:
        return f"{mark} {data[-room:].decode(errors='ignore')}"
    return f"{data[:room].decode(errors='ignore')} {mark}"


def name(text: str) -> str:
    """`text` as the name of a job, worker, user or logger."""
    return storable(text, limits.NAME_BYTES)


def exact_json(value: Any) -> Raw:
    """`value` as JSON text. Raises ValueError for NaN, infinity or a lone surrogate."""
    text = json.dumps(value, ensure_ascii=False, allow_nan=False, separators=(",", ":"))
    return Raw(text.encode())


def lenient_json(value: Any, max_bytes: int) -> Raw:
    """Any `value` as JSON text: what JSON cannot hold becomes a visible string."""
    data = exact_json(_plain(value, limits.JSON_DEPTH))
    if len(data) <= max_bytes:
        return data
    text, room = bytes(data).decode(), max_bytes
    # Quoting lengthens the text by an amount that depends on where it is cut.
    while len(data := exact_json(storable(text, room))) > max_bytes:
        room = room * max_bytes // len(data) - 1
    return data


def parse_json(text: Raw) -> Any:
    return json.loads(bytes(text))


def digest(*parts: str) -> str:
    """32 hex digits that stand for `parts` wherever users' text cannot be a key."""
    return hashlib.blake2b(json.dumps(parts).encode(), digest_size=16).hexdigest()


def _plain(value: Any, depth: int) -> Any:
    if isinstance(value, str):
        return value.encode(errors="backslashreplace").decode()
    if isinstance(value, float):
        return value if math.isfinite(value) else repr(value)
    if isinstance(value, int):
        # Python refuses to read or write more than 4,300 decimal digits.
        return value if value.bit_length() < 14_000 else hex(value)
    if value is None:
        return None
    if not isinstance(value, dict | list | tuple):
        return _plain(repr(value), depth)
    if depth == 0:
        return f"[cut at depth {limits.JSON_DEPTH}]"
    if isinstance(value, dict):
        return {_plain(str(key), depth): _plain(item, depth - 1) for key, item in value.items()}
    return [_plain(item, depth - 1) for item in value]
