"""Connects to the SQLite file, through one thread that writes and a few that read beside it."""

import asyncio
import os
import sqlite3
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from queue import SimpleQueue
from typing import TypeVar

from jobledger.model.errors import ConfigError, StoreRefused, StoreUnavailable
from jobledger_adapters.sqlite.queries import Queries
from jobledger_adapters.sqlite.threads import Threads

T = TypeVar("T")

# How long a call waits for another process to finish writing.
LOCK_SECONDS = 5.0

# One of them watches for new runs while a worker is idle.
_READERS = 4
_OLDEST_SQLITE = (3, 35)
_FORMS = "write sqlite:///relative/path.db or sqlite:////absolute/path.db"
_SETTINGS = f"""
    PRAGMA synchronous = FULL;
    PRAGMA fullfsync = ON;
    PRAGMA temp_store = MEMORY;
    PRAGMA journal_size_limit = {64 * 2**20};
"""
_UNWRITABLE = "cannot be written: let this user write to it and its folder, or choose another path"
_FAULTS_OF_THE_FILE = {
    sqlite3.SQLITE_NOTADB: "is not a SQLite database: choose another path",
    sqlite3.SQLITE_CORRUPT: "is damaged: restore it from a backup, or choose another path",
    sqlite3.SQLITE_READONLY: _UNWRITABLE,
    sqlite3.SQLITE_CANTOPEN: _UNWRITABLE,
    sqlite3.SQLITE_FULL: "has filled its disk: make room on it",
    sqlite3.SQLITE_ERROR: "lacks a table or has another program's: restore it, or change the path",
}


def path_of(url: str) -> Path:
    """The file that `url` names, if it can be a store."""
    name = url.partition(":")[2]
    if not name.startswith("///") or name == "///" or "\0" in name:
        raise ConfigError(f"the SQLite store URL names no file: {_FORMS}")
    if "?" in name:
        raise ConfigError(f"the SQLite store URL takes no options after '?': {_FORMS}")
    if name == "///:memory:":
        raise ConfigError(f"a SQLite store in memory would lose every run at exit: {_FORMS}")
    path = Path(name.removeprefix("///")).absolute()
    try:
        # From Python 3.14, `is_dir` and `exists` hide why a path cannot be reached.
        with suppress(FileNotFoundError, NotADirectoryError):
            path.stat()
        if not path.parent.is_dir():
            raise ConfigError(
                f"the folder {path.parent} of the SQLite store does not exist: "
                "create it, or choose another path"
            )
        if path.is_dir():
            raise ConfigError(f"the SQLite store {path} is a folder: name a file in it")
        # SQLite would open such a file for reading, and leave read-only side files behind.
        if path.exists() and not os.access(path, os.R_OK | os.W_OK):
            raise ConfigError(f"the SQLite store {path} {_UNWRITABLE}")
    except OSError as error:
        raise ConfigError(
            f"the SQLite store {path} cannot be reached ({error.strerror}): choose another path"
        ) from error
    return path


class Database:
    """Runs functions on the file's connections, each in that connection's thread."""

    def __init__(self, path: Path, prefix: str) -> None:
        self._path = path
        self._prefix = prefix
        self._write_thread = Threads(1, "sqlite-write")
        self._read_threads = Threads(_READERS, "sqlite-read")
        self._writer: Queries
        self._readers: SimpleQueue[Queries] = SimpleQueue()
        self._connections: list[sqlite3.Connection] = []
        self._closed = False
        # How many transactions it has begun.
        self.writes = 0

    async def open(self) -> None:
        if sqlite3.sqlite_version_info < _OLDEST_SQLITE:
            raise ConfigError(
                f"this Python has SQLite {sqlite3.sqlite_version}, and the store needs 3.35: "
                "use a newer Python build, or another store"
            )
        await self._call(self._write_thread, self._open)

    async def read(self, work: Callable[[Queries], T]) -> T:
        """Calls `work` beside the writer. Each statement sees every commit before it."""
        return await self._call(self._read_threads, lambda: self._read(work))

    async def write(self, work: Callable[[Queries], T]) -> T:
        """Calls `work` in a transaction, and returns once that is on the disk."""
        # Counted from now, so that calls queued behind a locked file do not each wait in full.
        deadline = time.monotonic() + LOCK_SECONDS
        self.writes += 1
        return await self._call(self._write_thread, lambda: self._write(work, deadline))

    async def close(self) -> None:
        """Lets the calls under way finish first."""
        if not self._closed:
            self._closed = True
            await asyncio.to_thread(self._close)

    async def _call(self, threads: Threads, work: Callable[[], T]) -> T:
        if self._closed:
            raise StoreUnavailable(f"the SQLite store {self._path} is closed")
        try:
            return await threads.call(work)
        except sqlite3.DatabaseError as error:
            if fault := _FAULTS_OF_THE_FILE.get(_code(error)):
                raise StoreRefused(f"the SQLite store {self._path} {fault} ({error})") from error
            if _code(error) == sqlite3.SQLITE_BUSY:
                cause = f"another process has kept it locked for {LOCK_SECONDS:g} s"
            elif type(error) in (sqlite3.OperationalError, sqlite3.DatabaseError):
                cause = str(error)
            else:
                raise
            raise StoreUnavailable(f"the SQLite store {self._path} failed: {cause}") from error

    def _open(self) -> None:
        deadline = time.monotonic() + LOCK_SECONDS
        self._writer = self._connect()
        writer = self._writer.connection
        writer.execute("PRAGMA busy_timeout = 0")
        if _when_unlocked(writer, "PRAGMA journal_mode = WAL", deadline) != [("wal",)]:
            raise ConfigError(
                f"the SQLite store {self._path} cannot have a write-ahead log: "
                "put it on a local disk"
            )
        for _ in range(_READERS):
            self._readers.put(self._connect())

    def _connect(self) -> Queries:
        connection = sqlite3.connect(
            self._path, timeout=LOCK_SECONDS, isolation_level=None, check_same_thread=False
        )
        self._connections.append(connection)
        connection.executescript(_SETTINGS)
        return Queries(connection, self._prefix)

    def _read(self, work: Callable[[Queries], T]) -> T:
        reader = self._readers.get()
        try:
            return work(reader)
        finally:
            if reader.connection.in_transaction:
                reader.connection.rollback()
            self._readers.put(reader)

    def _write(self, work: Callable[[Queries], T], deadline: float) -> T:
        _when_unlocked(self._writer.connection, "BEGIN IMMEDIATE", deadline)
        with self._writer.connection:
            return work(self._writer)

    def _close(self) -> None:
        self._read_threads.shutdown()
        self._write_thread.shutdown()
        for connection in self._connections:
            connection.close()


def _code(error: sqlite3.Error) -> int:
    """The primary result code; 0 for an error of the driver's own."""
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


def _when_unlocked(connection: sqlite3.Connection, sql: str, deadline: float) -> list[object]:
    # SQLite's own waiting backs off to 100 ms between tries, which lets a busy process starve the
    # others, and it does not cover the change to WAL.
    while True:
        try:
            return connection.execute(sql).fetchall()
        except sqlite3.OperationalError as error:
            if _code(error) != sqlite3.SQLITE_BUSY or time.monotonic() >= deadline:
                raise
        time.sleep(0.001)
