"""The `sqlite:` store."""

from collections.abc import Sequence

from jobledger.model.changes import Change, Record, RecordKey, RecordKind
from jobledger.model.indexes import Index, Span, Summary, Tally
from jobledger.model.logs import LogAppend, LogPage
from jobledger.model.reported.events import Event, EventIndex, Stream
from jobledger.model.run import Claim, Run
from jobledger.model.unreadable import Unreadable
from jobledger.ports.schema import Prepare
from jobledger.ports.store import Inspection, Store
from jobledger_adapters.slices import remove_in_slices
from jobledger_adapters.sqlite import events as event_table
from jobledger_adapters.sqlite import logs, records, runs, schema, upkeep
from jobledger_adapters.sqlite.connection import Database, path_of
from jobledger_adapters.sqlite.starts import Starts


async def open_store(url: str, prefix: str, prepare: Prepare) -> Store:
    database = Database(path_of(url), prefix)
    try:
        await database.open()
        await prepare(schema.SqliteSchema(database, prefix))
        starts = await database.read(lambda db: db.number("get_starts"))
        return SqliteStore(database, Starts(database, starts))
    except BaseException:
        await database.close()
        raise


class SqliteStore:
    """Implements `Store` on one SQLite file."""

    idle_poll_seconds = 0.5

    def __init__(self, database: Database, starts: Starts) -> None:
        self._db = database
        self._starts = starts

    async def get_runs(self, ids: Sequence[str], now: int) -> list[Run | Unreadable | None]:
        return await self._db.read(lambda db: runs.get(db, ids, now))

    async def commit(self, changes: Sequence[Change], now: int) -> list[bool]:
        landed, starts = await self._db.write(lambda db: runs.commit(db, changes, now))
        self._starts.notice(starts)
        return landed

    async def claim(self, lanes: Sequence[str], limit: int, claim: Claim) -> list[Run | Unreadable]:
        return await self._db.write(lambda db: runs.claim(db, lanes, limit, claim))

    async def scan_runs(self, index: Index, span: Span) -> list[Summary | Unreadable]:
        return await self._db.read(lambda db: runs.scan(db, index, span))

    async def sift_runs(self, ids: Sequence[str], words: Sequence[str]) -> Sequence[str]:
        return await self._db.read(lambda db: runs.sift(db, ids, words))

    async def purge(self, ids: Sequence[str], now: int) -> int:
        while (removed := await self._db.write(lambda db: upkeep.purge(db, ids, now))) is None:
            pass
        return removed

    async def append_logs(self, appends: Sequence[LogAppend], now: int) -> list[bool]:
        return await self._db.write(lambda db: logs.append(db, appends, now))

    async def read_logs(self, run_id: str, after: int, limit: int, now: int) -> LogPage:
        return await self._db.read(lambda db: logs.read(db, run_id, after, limit, now))

    async def append_events(self, events: Sequence[Event]) -> list[bool]:
        return await self._db.write(lambda db: event_table.append(db, events))

    async def scan_events(self, index: EventIndex, span: Span) -> list[Event | Unreadable]:
        return await self._db.read(lambda db: event_table.scan(db, index, span))

    async def prune_events(self, stream: Stream, until: int, limit: int) -> int:
        async def remove(size: int) -> int:
            return await self._db.write(lambda db: upkeep.prune_events(db, stream, until, size))

        return await remove_in_slices(remove, limit, upkeep.SLICE)

    async def get_records(self, keys: Sequence[RecordKey]) -> list[Record | None]:
        return await self._db.read(lambda db: records.get(db, keys))

    async def scan_records(self, kind: RecordKind, span: Span) -> list[Record]:
        return await self._db.read(lambda db: records.scan(db, kind, span))

    async def tally(self) -> dict[Tally, int]:
        return await self._db.read(upkeep.tally)

    async def inspect(self) -> Inspection:
        return await self._db.read(upkeep.inspect)

    async def get_format(self) -> int:
        return await self._db.read(lambda db: db.number("get_format"))

    async def set_format(self, format: int) -> None:
        await self._db.write(lambda db: schema.set_format(db, format))

    async def wait(self, seconds: float) -> None:
        await self._starts.wait(seconds)

    async def close(self) -> None:
        await self._starts.close()
        await self._db.close()
