"""Runs the store's Lua scripts on the server, and says what a failure means."""

import asyncio
import hashlib
import re
import ssl
from collections.abc import Awaitable, Callable, Sequence
from functools import cache
from importlib.resources import files
from typing import Any

from msgspec import msgpack
from redis import exceptions

from jobledger.model.errors import ConfigError, StoreRefused, StoreUnavailable
from jobledger_adapters.redis.clients import FAILURES, NODE_SECONDS, Clients
from jobledger_adapters.redis.url import Target

_CALL_SECONDS = 4.5
_CONNECTIONS = 32
# Redis serves nobody else during a script, so a batch of large items goes in several.
_CALL_BYTES = 8 * 2**20

MAKE_ROOM = "raise maxmemory, or delete finished runs with `jobledger prune`"
_LOGIN = "check the user and the password in the URL"
# Patterns of what the server or the client says of a fault that no waiting mends, and the way out.
_MISTAKES = {
    "without any password configured": "it has no password, so give none",
    "DB index is out of range": "choose a lower database number",
    "SELECT is not allowed in cluster mode": "it is a Cluster, so write redis+cluster://",
    "Cluster mode is not enabled": "it is no Cluster, so write redis://",
    "unknown command .SENTINEL": "it is no sentinel, so write redis://",
    "unknown command .EVAL": "it runs no scripts; if it is a sentinel, write redis+sentinel://",
    "can't run this command": "allow its user the commands that the Redis store needs",
    "can't access at least one of the keys": "allow its user the keys of this store_prefix",
    "used memory > 'maxmemory'": MAKE_ROOM,
    "against a read only": "unless a failover is under way, name the primary and not a replica",
    "MISCONF": "it cannot write to its disk, so see its log",
    "WRONGTYPE": "another program uses these keys, so choose another store_prefix",
    "WRONG_VERSION_NUMBER": "that port has no TLS, so write redis:// or give its TLS port",
    "CERTIFICATE_REQUIRED": "give a client certificate as ssl_certfile and ssl_keyfile",
    r"\[X509": "give ssl_ca_certs a file of PEM certificates",
    "PEM lib": "give ssl_certfile and ssl_keyfile a PEM certificate and its key",
}
_MISTAKE_TYPES = {
    exceptions.AuthenticationError: _LOGIN,
    exceptions.NoPermissionError: "allow its user scripts, and the keys of this store_prefix",
    exceptions.MovedError: "it is a Cluster, so write redis+cluster://",
    ssl.SSLCertVerificationError: (
        "use its certified name, and give its CA as ssl_ca_certs. If it has no CA, as on Heroku, "
        "ssl_cert_reqs=none turns the check off"
    ),
}

_pack = msgpack.Encoder().encode


class Server:
    """Calls one deployment's Lua scripts, and turns failures into the store's errors."""

    def __init__(self, target: Target, prefix: str) -> None:
        self.name = f"the Redis store at {target}"
        self._target = target
        # The braces put every key of a deployment in one slot of a Cluster.
        self._base = f"{{{prefix}}}:"
        # While a slot migrates, a script would fail half-way at the first key that has moved.
        # Naming one key that exists and one that never does makes both nodes refuse it instead.
        self._keys = (2, f"{self._base}meta", f"{self._base}absent")
        self._clients = Clients(target)
        self._turns = asyncio.Semaphore(_CONNECTIONS)
        self._closed = False

    async def open(self, script: str, *args: object) -> Any:
        """Makes the first call, after checking that the sentinels, if any, know the master."""

        async def first_call() -> Any:
            await self._check_sentinels()
            return await self._evaluate(script, _pack(args))

        # A port that takes only TLS hangs up or stays silent, just as in an outage.
        hint = " (if it takes only TLS, write rediss://)" if self._target.tls is None else ""
        return await self._attempt(first_call, hint)

    async def call(self, script: str, *args: object) -> Any:
        """The reply of lua/`script`.lua. It has no use for None: pass False."""
        return await self._attempt(lambda: self._evaluate(script, _pack(args)))

    async def call_in_parts(self, script: str, items: Sequence[object], *args: object) -> list[Any]:
        """The replies to consecutive parts of `items`: one part, unless they are very large."""
        if not items:
            return []
        payload = _pack((items, *args))
        if len(payload) <= _CALL_BYTES or len(items) == 1:
            return [await self._attempt(lambda: self._evaluate(script, payload))]
        half = len(items) // 2
        first = await self.call_in_parts(script, items[:half], *args)
        return first + await self.call_in_parts(script, items[half:], *args)

    async def next_entry(self, stream: str, after: bytes) -> bytes | None:
        """The id of an entry of `stream` later than `after`, if one comes soon."""
        streams = {self._base + stream: after}
        block = NODE_SECONDS * 1000 // 2
        reply = await self._attempt(lambda: self._clients.data.xread(streams, block=block))
        return bytes(reply[0][1][-1][0]) if reply else None

    async def close(self) -> None:
        self._closed = True
        await self._clients.close()

    async def _evaluate(self, script: str, payload: bytes) -> Any:
        source, sha = _script(script)
        try:
            return await self._clients.execute("EVALSHA", sha, *self._keys, payload)
        except exceptions.NoScriptError:
            return await self._clients.execute("EVAL", source, *self._keys, payload)

    async def _attempt(self, work: Callable[[], Awaitable[Any]], unanswered_hint: str = "") -> Any:
        if self._closed:
            raise StoreUnavailable(f"{self.name} is closed")
        task = asyncio.current_task()
        assert task is not None
        cancels = task.cancelling()
        try:
            try:
                async with asyncio.timeout(_CALL_SECONDS), self._turns:
                    return await work()
            finally:
                # The client sends under `wait_for`, which in Python 3.11 can swallow a cancel.
                if task.cancelling() > cancels:
                    raise asyncio.CancelledError
        except FAILURES as error:
            cause = self._target.masked(str(error)) or f"no answer in {_CALL_SECONDS:g} s"
            way_out = _way_out(error)
            hint = "" if isinstance(error, exceptions.ResponseError) else unanswered_hint
            await self._clients.recover(error)
        # Outside the handler, so that the client's error and its settings are not chained to it.
        if way_out:
            raise StoreRefused(f"{self.name} said '{cause}': {way_out}")
        raise StoreUnavailable(f"{self.name} failed: {cause}{hint}")

    async def _check_sentinels(self) -> None:
        """Discovery gives one error for a wrong password, a wrong name and an outage alike."""
        asked = (sentinel.sentinel_masters() for sentinel in self._clients.sentinels)
        replies = await asyncio.gather(*asked, return_exceptions=True)
        answers = [reply for reply in replies if isinstance(reply, dict)]
        names = sorted({name for answer in answers for name in answer})
        if answers and self._target.name not in names:
            raise ConfigError(
                f'the Redis sentinels at {self._target} know no master "{self._target.name}": '
                f"name one of theirs ({', '.join(names)})"
            )
        if replies and not answers:
            raise next((error for error in replies if _way_out(error)), replies[0])


@cache
def _script(name: str) -> tuple[bytes, str]:
    folder = files(__package__) / "lua"
    source = b"\n".join((folder / f"{part}.lua").read_bytes() for part in ("base", "stubs", name))
    return source, hashlib.sha1(source, usedforsecurity=False).hexdigest()


def _way_out(error: BaseException | None) -> str | None:
    while error is not None:
        for pattern, way_out in _MISTAKES.items():
            if re.search(pattern, str(error)):
                return way_out
        for kind, way_out in _MISTAKE_TYPES.items():
            if isinstance(error, kind):
                return way_out
        error = error.__cause__ or error.__context__
    return None
