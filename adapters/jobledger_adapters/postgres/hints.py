"""Tells idle processes that there may be a new run, or a new entry in the inbox.

A lost hint costs one poll.
"""

import asyncio
import secrets
from contextlib import suppress

from jobledger.model.errors import JobledgerError
from jobledger_adapters.postgres import connection
from jobledger_adapters.postgres.connection import Database
from jobledger_adapters.postgres.failures import FAILURES

# The least time between two announcements of one process.
_ANNOUNCE_SECONDS = 0.02
_RECONNECT_SECONDS = 1.0
# How often the listening connection is tried, since one that is silently lost looks the same.
_CHECK_SECONDS = 30.0
# What the SQL function `submit` sends in the place of a process's name.
_INBOX = "inbox"


class Hints:
    """Sends and receives the notifications (NOTIFY) that wake idle processes."""

    def __init__(self, db: Database) -> None:
        self._db = db
        self._channel = f"jobledger:{db.prefix}"
        self._sender = secrets.token_hex(8)
        self._news = asyncio.Event()
        self._inbox_news = asyncio.Event()
        self._unannounced = False
        self._announcer: asyncio.Task[None] | None = None
        self._listener: asyncio.Task[None] | None = None
        self._closed = False

    def give(self) -> None:
        self._news.set()
        self._unannounced = True
        if self._announcer is None or self._announcer.done():
            self._announcer = asyncio.create_task(self._announce())

    async def wait(self, seconds: float) -> None:
        await self._wait(self._news, seconds)

    async def wait_for_inbox(self, seconds: float) -> None:
        await self._wait(self._inbox_news, seconds)

    async def _wait(self, news: asyncio.Event, seconds: float) -> None:
        if self._listener is None and not self._closed:
            self._listener = asyncio.create_task(self._keep_listening())
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await news.wait()
        news.clear()

    async def close(self) -> None:
        self._closed = True
        if self._listener is not None:
            self._listener.cancel()
        if tasks := [task for task in (self._announcer, self._listener) if task is not None]:
            await asyncio.wait(tasks)

    async def _announce(self) -> None:
        # Apart from the commit: a transaction that notifies holds a server-wide lock while it
        # waits for the disk, so commits would reach the disk one at a time.
        while self._unannounced:
            self._unannounced = False
            with suppress(JobledgerError):
                await self._db.call("announce", self._channel, self._sender)
            await asyncio.sleep(_ANNOUNCE_SECONDS)

    async def _keep_listening(self) -> None:
        while True:
            with suppress(JobledgerError, *FAILURES):
                return await self._listen()
            await asyncio.sleep(_RECONNECT_SECONDS)

    async def _listen(self) -> None:
        """Returns if there is no use in listening, and raises when the connection is lost."""
        server = await self._db.connect()
        lost = asyncio.Event()
        try:
            server.add_termination_listener(lambda _: lost.set())
            async with asyncio.timeout(connection.CALL_SECONDS):
                # LISTEN would stay on a shared backend.
                if await connection.is_pooled(server):
                    return
                await server.add_listener(self._channel, self._hear)
            # What was announced until now went unheard.
            self._news.set()
            self._inbox_news.set()
            while True:
                with suppress(TimeoutError):
                    await asyncio.wait_for(lost.wait(), _CHECK_SECONDS)
                await server.execute("SELECT", timeout=connection.CALL_SECONDS)
        finally:
            server.terminate()

    def _hear(self, _server: object, _pid: int, _channel: str, sender: object) -> None:
        if sender == _INBOX:
            self._inbox_news.set()
        elif sender != self._sender:
            self._news.set()
