"""The pool of connections, through which the schema's functions are called.

Every call is one function of the schema in one round trip, so a client that dies holds no lock.
Behind a pooler, which may hand each call to another backend, it leaves nothing in the session.
"""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

import asyncpg

from jobledger.model.errors import ConfigError, StoreRefused, StoreUnavailable
from jobledger_adapters.postgres.arguments import Argument, placeholders
from jobledger_adapters.postgres.failures import FAILURES, OUR_FAULT, first_line, sqlstate, way_out
from jobledger_adapters.postgres.url import MALFORMED, Host, parse

if TYPE_CHECKING:
    from asyncpg.prepared_stmt import PreparedStatement

# How long a call may take, from asking for a connection to the last row.
CALL_SECONDS = 5.0
CONNECTIONS = 8

# Tells this version's calls from those that format.sql refuses.
_MARK = " -- jobledger"
# When the server has no more connections to give, how long until it is asked again.
_REST_SECONDS = 2.0
# A connection that goes unused for this long is closed, since other processes may need its place.
_IDLE_SECONDS = 60.0
# The failures after which psql, too, tries the next host.
_NEXT_HOST = (OSError, asyncpg.CannotConnectNowError, asyncpg.TargetServerAttributeNotMatched)


async def is_pooled(connection: "asyncpg.Connection[asyncpg.Record]") -> bool:
    """Whether its backend may serve other clients too. A pooler makes up the process id."""
    return bool(await connection.fetchval("SELECT pg_backend_pid()") != connection.get_server_pid())


class _Link:
    """A connection, with its prepared statements."""

    def __init__(self, connection: "asyncpg.Connection[asyncpg.Record]") -> None:
        self.connection = connection
        self.used_at = time.monotonic()
        self.calls: dict[str, PreparedStatement[asyncpg.Record]] = {}
        self._pooled: bool | None = None

    async def prepare(self, call: str, sql: str) -> None:
        if self._pooled is None:
            self._pooled = await is_pooled(self.connection)
        # An unnamed statement is sent anew with each call, in the same round trip.
        name = "" if self._pooled else f"jobledger_{len(self.calls)}"
        self.calls[call] = await self.connection.prepare(sql, name=name)


class Database:
    """A pool of connections that calls the schema's functions.

    It is not asyncpg's pool, which forgets a connection's statements at each release.
    """

    def __init__(self, url: str, prefix: str) -> None:
        self._target = parse(url)
        self.place = self._target.place
        self.name = f"the PostgreSQL store at {self.place}"
        self.prefix = prefix
        # In the order in which they are tried. One that fails goes last.
        self._hosts = list(self._target.hosts)
        self._idle: list[_Link] = []
        self._turns = asyncio.Semaphore(self._target.connections or CONNECTIONS)
        # The server's refusal of one more connection, if that is how the latest turn ended.
        self._no_room: Exception | None = None
        self._closed = False

    async def connect(self) -> "asyncpg.Connection[asyncpg.Record]":
        """Opens a connection, which the caller owns, to the first host that will do."""
        *others, last = self._hosts
        for host in others:
            with suppress(*_NEXT_HOST):
                return await self._connect_to(host)
        return await self._connect_to(last)

    def adopt(self, connection: "asyncpg.Connection[asyncpg.Record]") -> None:
        self._idle.append(_Link(connection))

    async def call(self, function: str, *arguments: Argument) -> list[asyncpg.Record]:
        """Calls a function of the schema, as soon as there is a connection for it."""
        try:
            async with asyncio.timeout(CALL_SECONDS):
                while (rows := await self._call_in_turn(function, arguments)) is None:
                    pass
                return rows
        except FAILURES as error:
            if sqlstate(error).startswith(OUR_FAULT):
                raise
            # After a failover or a silent loss, the others would each fail a call of their own.
            self._drop_idle()
            silent = isinstance(error, TimeoutError)
            raise self._failure(self._no_room if silent and self._no_room else error) from error

    @contextmanager
    def opening(self) -> Iterator[None]:
        """Reports a failure on a connection from `connect` as that of a call is reported."""
        try:
            yield
        except FAILURES as error:
            raise self._failure(error) from error

    def close(self) -> None:
        """Calls under way still finish."""
        self._closed = True
        self._drop_idle()

    async def _call_in_turn(
        self, function: str, arguments: tuple[Argument, ...]
    ) -> list[asyncpg.Record] | None:
        """None if the server has no connection for this turn.

        The turn then stays out of use for a while, so that calls queue for the open connections.
        """
        await self._turns.acquire()
        refused, self._no_room = False, None
        try:
            return await self._call(function, arguments)
        except asyncpg.TooManyConnectionsError as error:
            refused, self._no_room = True, error
            return None
        finally:
            if refused:
                asyncio.get_running_loop().call_later(_REST_SECONDS, self._turns.release)
            else:
                self._turns.release()

    async def _call(self, function: str, arguments: tuple[Argument, ...]) -> list[asyncpg.Record]:
        link = await self._take()
        try:
            call = f"{function}({placeholders(tuple(map(type, arguments)))})"
            if call not in link.calls:
                await link.prepare(call, f'SELECT * FROM "{self.prefix}".{call}{_MARK}')
            rows = await link.calls[call].fetch(*arguments)
        except BaseException:
            link.connection.terminate()
            raise
        link.used_at = time.monotonic()
        self._idle.append(link)
        if link.used_at - self._idle[0].used_at > _IDLE_SECONDS:
            self._idle.pop(0).connection.terminate()
        if self._closed:
            self._drop_idle()
        return rows

    async def _take(self) -> _Link:
        if self._closed:
            raise StoreUnavailable(f"{self.name} is closed")
        while self._idle:
            if not (link := self._idle.pop()).connection.is_closed():
                return link
        return _Link(await self.connect())

    def _drop_idle(self) -> None:
        while self._idle:
            self._idle.pop().connection.terminate()

    async def _connect_to(self, host: Host) -> "asyncpg.Connection[asyncpg.Record]":
        try:
            return await asyncpg.connect(
                self._target.dsn,
                host=host[0],
                port=host[1],
                timeout=self._target.connect_seconds or CALL_SECONDS / len(self._hosts),
                statement_cache_size=0,
            )
        except asyncpg.ClientConfigurationError as error:
            raise ConfigError(f"the PostgreSQL store URL is wrong: {error}") from None
        # A call's own time limit may end first, which cancels this.
        except (*_NEXT_HOST, asyncio.CancelledError):
            self._hosts.sort(key=lambda it: it == host)
            raise
        except (ValueError, OverflowError, IndexError):
            # Their text may quote any part of the URL.
            raise ConfigError(MALFORMED) from None

    def _failure(self, error: Exception) -> StoreUnavailable:
        cause = "no answer in time" if isinstance(error, TimeoutError) else first_line(error)
        if advice := way_out(error, self.prefix):
            return StoreRefused(f"{self.name} cannot be used ({cause}): {advice}")
        return StoreUnavailable(f"{self.name} is unavailable: {cause}")
