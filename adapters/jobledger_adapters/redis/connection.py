"""The client of each topology, and the one way in which scripts reach it."""

import asyncio
import hashlib
import ssl
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from importlib.resources import files
from typing import Any

from msgspec import msgpack
from redis import exceptions
from redis.asyncio import Redis, RedisCluster, Sentinel
from redis.asyncio.cluster import ClusterNode
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff

from jobledger.model.errors import ConfigError, StoreUnavailable
from jobledger_adapters.redis.url import Target

_CALL_SECONDS = 4.5
# Shorter than a call, so that one silent node or sentinel leaves time to ask the next.
_NODE_SECONDS = 3
_SENTINEL_SECONDS = 1
_CONNECTIONS = 32
# Redis serves nobody else during a script, so a batch of large items goes in several.
_CALL_BYTES = 8 * 2**20

_FAILURES = (exceptions.RedisError, exceptions.RedisClusterException, OSError)
_LOGIN = "check the user and the password in the URL"
# What the server or the client says of a mistake that no waiting mends, and the way out.
_MISTAKES = {
    "without any password configured": "it has no password, so give none",
    "DB index is out of range": "choose a lower database number",
    "SELECT is not allowed in cluster mode": "it is a Cluster, so write redis+cluster://",
    "Cluster mode is not enabled": "it is no Cluster, so write redis://",
    "unknown command 'SENTINEL'": "it is no sentinel, so write redis://",
    "unknown command 'EVAL": "it runs no scripts; if it is a sentinel, write redis+sentinel://",
    "can't run this command": "allow its user the commands that the Redis store needs",
}
_MISTAKE_TYPES = {
    exceptions.AuthenticationError: _LOGIN,
    exceptions.NoPermissionError: "allow its user scripts, and the keys of this store_prefix",
    exceptions.MovedError: "it is a Cluster, so write redis+cluster://",
    ssl.SSLCertVerificationError: "use its certified name, and give its CA as ssl_ca_certs",
}

_pack = msgpack.Encoder().encode


class Server:
    def __init__(self, target: Target, prefix: str) -> None:
        self._target = target
        # The braces put every key of a deployment in one slot of a Cluster.
        self._base = f"{{{prefix}}}:"
        # While a slot migrates, a script would fail half-way at the first key that has moved.
        # Naming one key that exists and one that never does makes both nodes refuse it instead.
        self._keys = (2, f"{self._base}meta", f"{self._base}absent")
        self._client, self._sentinels = _connect(target)
        self._turns = asyncio.Semaphore(_CONNECTIONS)
        self._closed = False

    async def open(self, script: str, *args: object) -> Any:
        """Makes the first call, at which a wrong setting is told apart from an outage."""

        async def first_call() -> Any:
            await self._check_sentinels()
            return await self._evaluate(script, _pack(args))

        return await self._attempt(first_call, opening=True)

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
        block = _NODE_SECONDS * 1000 // 2
        reply = await self._attempt(lambda: self._client.xread(streams, block=block))
        return bytes(reply[0][1][-1][0]) if reply else None

    async def close(self) -> None:
        self._closed = True
        for client in (self._client, *self._sentinels):
            with suppress(*_FAILURES):
                await client.aclose()

    async def _evaluate(self, script: str, payload: bytes) -> Any:
        source, sha = _script(script)
        try:
            return await self._client.execute_command("EVALSHA", sha, *self._keys, payload)
        except exceptions.NoScriptError:
            return await self._client.execute_command("EVAL", source, *self._keys, payload)
        except exceptions.ReadOnlyError:
            # After a managed failover the host's name leads to the new master; these do not.
            if isinstance(self._client, Redis):
                await self._client.connection_pool.disconnect(inuse_connections=False)
            raise

    async def _attempt(self, work: Callable[[], Awaitable[Any]], *, opening: bool = False) -> Any:
        if self._closed:
            raise StoreUnavailable(f"the Redis store at {self._target} is closed")
        try:
            with _cancellable():
                async with asyncio.timeout(_CALL_SECONDS), self._turns:
                    return await work()
        except _FAILURES as error:
            cause = self._target.masked(str(error)) or f"no answer in {_CALL_SECONDS:g} s"
            way_out = _way_out(error) if opening else None
        # Outside the handler, so that the client's error and its settings are not chained to it.
        if way_out:
            raise ConfigError(f"the Redis store at {self._target} said '{cause}': {way_out}")
        raise StoreUnavailable(f"the Redis store at {self._target} failed: {cause}")

    async def _check_sentinels(self) -> None:
        """Discovery gives one error for a wrong password, a wrong name and an outage alike."""
        asked = (sentinel.sentinel_masters() for sentinel in self._sentinels)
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


@contextmanager
def _cancellable() -> Iterator[None]:
    """The client sends under `wait_for`, which in Python 3.11 can swallow a cancellation."""
    task = asyncio.current_task()
    assert task is not None
    requests = task.cancelling()
    try:
        yield
    finally:
        if task.cancelling() > requests:
            raise asyncio.CancelledError


def _connect(target: Target) -> tuple[Any, list[Any]]:
    """The client of the data, and those of its sentinels."""
    # A script that was sent again would report its own first write as a conflict.
    shared: dict[str, Any] = {"protocol": 2, "retry": Retry(NoBackoff(), 0)}
    data = {**shared, **target.access, "socket_connect_timeout": _NODE_SECONDS}
    if target.topology == "cluster":
        nodes = [ClusterNode(*host) for host in target.hosts]
        cluster = RedisCluster(
            startup_nodes=nodes,
            require_full_coverage=False,
            # Else the URL's names are forgotten for addresses, which may all change.
            dynamic_startup_nodes=False,
            socket_timeout=_NODE_SECONDS,
            **data,
        )
        return cluster, []
    data |= {"db": target.db, "socket_timeout": None}
    if target.topology == "sentinel":
        limits = dict.fromkeys(("socket_timeout", "socket_connect_timeout"), _SENTINEL_SECONDS)
        group = Sentinel(target.hosts, sentinel_kwargs=shared | target.sentinel_access | limits)
        return group.master_for(target.name, **data), list(group.sentinels)
    host, port = target.hosts[0]
    return Redis(host=host, port=port, **data), []


@cache
def _script(name: str) -> tuple[bytes, str]:
    folder = files(__package__) / "lua"
    source = b"\n".join((folder / f"{part}.lua").read_bytes() for part in ("base", "stubs", name))
    return source, hashlib.sha1(source, usedforsecurity=False).hexdigest()


def _way_out(error: BaseException | None) -> str | None:
    while error is not None:
        for text, way_out in _MISTAKES.items():
            if text in str(error):
                return way_out
        for kind, way_out in _MISTAKE_TYPES.items():
            if isinstance(error, kind):
                return way_out
        error = error.__cause__ or error.__context__
    return None
