"""Wakes an idle worker when a run enters a start lane.

SQLite notifies nobody, so commits count their starts in a row, and a thread watches that number.
"""

import asyncio
import time
from contextlib import suppress

from jobledger.model.errors import StoreUnavailable
from jobledger_adapters.sqlite.connection import Database
from jobledger_adapters.sqlite.queries import Queries

_LOOK_SECONDS = 0.003
# While this process writes all the time, looks would slow it.
_BUSY_LOOK_SECONDS = 0.025
# The thread then returns, so that a store can close.
_WATCH_SECONDS = 0.1


class Starts:
    """Lets an idle worker sleep until any process puts a run in a start lane."""

    def __init__(self, database: Database, seen: int) -> None:
        self._db = database
        self._seen = seen
        self._news = asyncio.Event()
        self._watcher: asyncio.Task[None] | None = None
        self._waits = False

    def notice(self, count: int) -> None:
        if count > self._seen:
            self._seen = count
            self._news.set()

    async def wait(self, seconds: float) -> None:
        self._waits = True
        if not self._news.is_set() and (self._watcher is None or self._watcher.done()):
            self._watcher = asyncio.create_task(self._watch())
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    await self._news.wait()
        finally:
            self._waits = False
        self._news.clear()

    async def close(self) -> None:
        self._waits = False
        if self._watcher is not None:
            await self._watcher

    async def _watch(self) -> None:
        with suppress(StoreUnavailable):
            while self._waits:
                self.notice(await self._db.read(self._next_count))

    def _next_count(self, db: Queries) -> int:
        """Polls in a reader's thread, where a look costs far less than from the event loop."""
        end = time.monotonic() + _WATCH_SECONDS
        while self._waits and time.monotonic() < end:
            writes = self._db.writes
            time.sleep(_LOOK_SECONDS)
            if self._db.writes > writes + 1:
                time.sleep(_BUSY_LOOK_SECONDS)
            if (count := db.number("get_starts")) > self._seen:
                return count
        return self._seen
