"""Builds redis-py's client for one server, a Cluster or a Sentinel group."""

import ssl
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import hiredis
from redis import exceptions
from redis.asyncio import ConnectionPool, Redis, RedisCluster, Sentinel, SSLConnection
from redis.asyncio.cluster import ClusterNode
from redis.asyncio.retry import Retry
from redis.asyncio.sentinel import SentinelManagedConnection
from redis.backoff import NoBackoff

from jobledger.model.tls import accept_common_cas
from jobledger_adapters.redis.url import Target

FAILURES = (exceptions.RedisError, exceptions.RedisClusterException, OSError)
# Shorter than a call, so that one silent node or sentinel leaves time to ask the next.
NODE_SECONDS = 3
_SENTINEL_SECONDS = 1
# A connection that has just answered is used again without the pool's check of its health.
_JUST_USED_SECONDS = 0.005


class Clients:
    """The client of the data, and those of its sentinels."""

    def __init__(self, target: Target, **more: Any) -> None:
        """`more` are further options for redis-py's client of the data."""
        self.data: Any
        self.sentinels: list[Any] = []
        self._url_nodes: list[ClusterNode] = []
        # Connections that have not gone back to the pool, each with the time of its last answer.
        self._just_used: list[tuple[Any, float]] = []
        options = _options(target, target.access, NODE_SECONDS)
        if target.topology == "cluster":
            self._use_cluster(target, options | more)
            return
        # A call has its own time limit, and one of them waits for new runs.
        options |= {"db": target.db, "socket_timeout": None, **more}
        if target.topology == "sentinel":
            self._use_sentinels(target, options)
        else:
            self.data = _one_server(target.hosts[0], options)

    async def execute(self, *command: str | int | bytes) -> Any:
        """The reply to a command that needs no parsing, such as a script's call."""
        if self._url_nodes:
            return await self.data.execute_command(*command)
        # `execute_command` would add retries and telemetry, which are not wanted here, and much of
        # the CPU time that a short run takes.
        packed = hiredis.pack_command(command)  # type: ignore[arg-type]
        pool = self.data.connection_pool
        if self._just_used and time.monotonic() - self._just_used[-1][1] < _JUST_USED_SECONDS:
            connection = self._just_used.pop()[0]
        else:
            await self._release_all()
            connection = await pool.get_connection()
        try:
            # Each of the two disconnects if it fails or is canceled.
            await connection.send_packed_command(packed)
            reply = await connection.read_response()
        except BaseException:
            await pool.release(connection)
            raise
        self._just_used.append((connection, time.monotonic()))
        return reply

    async def recover(self, error: Exception) -> None:
        """After a failed call, makes the next one find the master again from the URL's names."""
        await self._release_all()
        if self._url_nodes:
            self._start_from_url()
        # Redis 6.2 wraps READONLY in a script's error, so it is known only by its text.
        elif "against a read only" in str(error):
            with suppress(*FAILURES):
                await self.data.connection_pool.disconnect(inuse_connections=False)

    async def close(self) -> None:
        for client in (self.data, *self.sentinels):
            with suppress(*FAILURES):
                await client.aclose()

    async def _release_all(self) -> None:
        while self._just_used:
            await self.data.connection_pool.release(self._just_used.pop()[0])

    def _use_cluster(self, target: Target, options: dict[str, Any]) -> None:
        connection_class = options.pop("connection_class", None)
        self.data = RedisCluster(
            *target.hosts[0], require_full_coverage=False, ssl=bool(connection_class), **options
        )
        node_options = self.data.get_connection_kwargs()
        if connection_class:
            node_options["connection_class"] = connection_class
        self._url_nodes = [ClusterNode(*host, **node_options) for host in target.hosts]
        self._start_from_url()

    def _start_from_url(self) -> None:
        """The client forgets the URL's names for the nodes' addresses, which may all change."""
        self.data.nodes_manager.startup_nodes = {node.name: node for node in self._url_nodes}

    def _use_sentinels(self, target: Target, options: dict[str, Any]) -> None:
        own = _options(target, target.sentinel_access, _SENTINEL_SECONDS)
        group = Sentinel([])
        group.sentinels += [_one_server(host, own) for host in target.hosts]
        self.sentinels = list(group.sentinels)
        if tls := options.get("connection_class"):
            options["connection_class"] = type("TlsToMaster", (SentinelManagedConnection, tls), {})
        self.data = group.master_for(target.name, **options)


def _one_server(address: tuple[str, int], options: dict[str, Any]) -> Redis:
    return Redis.from_pool(ConnectionPool(host=address[0], port=address[1], **options))


def _options(target: Target, login: Mapping[str, Any], seconds: float) -> dict[str, Any]:
    # A script that was sent again would report its own first write as a conflict.
    options = {**login, "protocol": 2, "retry": Retry(NoBackoff(), 0)}
    options |= {"socket_timeout": seconds, "socket_connect_timeout": seconds}
    if target.tls is not None:
        options |= {**target.tls, "connection_class": _tls([host for host, _ in target.hosts])}
    return options


def _tls(url_names: list[str]) -> type[SSLConnection]:
    class Tls(SSLConnection):
        """Accepts a certificate for the address that it connects to, or for a name in the URL.

        Nodes and sentinels announce addresses, while a managed service's certificate has only its
        name. redis-py has no option for this, so the two methods that make a connection are
        overridden. They are alike from its version 6.0 on.
        """

        async def _connect(self) -> None:
            *first_names, last_name = dict.fromkeys([self.host, *url_names])
            for self._certified_name in first_names:
                with suppress(ssl.SSLCertVerificationError):
                    await super()._connect()  # type: ignore[no-untyped-call]
                    return
            self._certified_name = last_name
            await super()._connect()  # type: ignore[no-untyped-call]

        def _connection_arguments(self) -> Mapping[str, Any]:
            arguments = super()._connection_arguments()
            accept_common_cas(arguments["ssl"])
            return {**arguments, "server_hostname": self._certified_name}

    return Tls
