"""The migration steps of a PostgreSQL store: the files of sql/migrations/, in order.

The files in sql/ define the functions. They are installed anew with the last step, so a change to a
function takes a new step, if only an empty one.
"""

import asyncio
from importlib.resources import files
from typing import TypeAlias

import asyncpg

from jobledger.model.errors import ConfigError
from jobledger.ports.schema import Prepare, Version
from jobledger_adapters.postgres import connection
from jobledger_adapters.postgres.connection import Database

_Connection: TypeAlias = "asyncpg.Connection[asyncpg.Record]"

OLDEST_SERVER = 14
# Unlike `to_regclass`, this sees a table that was created while we waited for the lock.
EXISTS = "SELECT true FROM pg_tables WHERE schemaname = $1 AND tablename = 'ledger_meta'"
# A migration may have to rewrite a large table, and other replicas wait for it.
_MIGRATION_SECONDS = 600

_SQL = files(__package__) / "sql"
# Stands for `:settings` in a function's head, and holds only while the function runs. Each
# statement has one right plan, over an index. A backend keeps it, and the planner is left no other
# to choose after it has analysed a queue that happened to be empty.
_SETTINGS = """
    LANGUAGE plpgsql
    SET search_path FROM CURRENT
    SET plan_cache_mode = force_generic_plan
    SET enable_seqscan = off
    SET enable_bitmapscan = off
    SET enable_sort = off
    SET jit = off
    SET lock_timeout = '4s'
"""


def migrations() -> list[str]:
    return _scripts("migrations")


async def connect(db: Database, prepare: Prepare) -> None:
    """Makes the first connection, checks the server, and has its schema prepared."""
    with db.opening():
        server = await db.connect()
        try:
            async with asyncio.timeout(connection.CALL_SECONDS):
                await _check_server(server, db)
            await prepare(PostgresSchema(server, db))
        except BaseException:
            server.terminate()
            raise
    db.adopt(server)


async def _check_server(server: _Connection, db: Database) -> None:
    version = server.get_server_version().major
    if version < OLDEST_SERVER:
        raise ConfigError(
            f"{db.name} has version {version}: upgrade it to {OLDEST_SERVER} or later"
        )
    encoding = await server.fetchval("SHOW server_encoding")
    if encoding != "UTF8":
        raise ConfigError(
            f"{db.name} has the encoding {encoding}, which cannot hold all text: "
            "use a database created with ENCODING 'UTF8'"
        )
    isolation = await server.fetchval("SHOW default_transaction_isolation")
    if isolation != "read committed":
        raise ConfigError(
            f"{db.name} isolates transactions as {isolation}, under which racing writes fail: "
            "run ALTER ROLE ... SET default_transaction_isolation = 'read committed'"
        )


class PostgresSchema:
    """Reads a PostgreSQL deployment's version, and applies its migration steps."""

    def __init__(self, server: _Connection, db: Database) -> None:
        self._server = server
        self._prefix = db.prefix
        self._scripts = migrations()
        self.name = f'the schema "{db.prefix}" of {db.name}'
        self.steps = len(self._scripts)

    async def version(self) -> Version | None:
        async with asyncio.timeout(connection.CALL_SECONDS):
            if not await self._server.fetchval(EXISTS, self._prefix):
                return None
            [row] = await self._server.fetch(
                f'SELECT format, migration FROM "{self._prefix}".ledger_meta'
            )
        return Version(*row)

    async def apply(self, step: int, format: int) -> None:
        server, lock = self._server, f"jobledger:{self._prefix}"
        async with asyncio.timeout(_MIGRATION_SECONDS):
            await server.execute("BEGIN")
            await server.execute("SELECT pg_advisory_xact_lock(hashtext($1))", lock)
            if (version := await self.version()) is None or version.step < step:
                await self._apply(step, format)
            await server.execute("COMMIT")

    async def _apply(self, step: int, format: int) -> None:
        server, prefix = self._server, self._prefix
        # IF NOT EXISTS would need the right to create schemas even where one was made for us.
        if not await server.fetchval("SELECT true FROM pg_namespace WHERE nspname = $1", prefix):
            await server.execute(f'CREATE SCHEMA "{prefix}"')
        await server.execute(f'SET LOCAL search_path = "{prefix}", pg_temp')
        scripts = [self._scripts[step - 1], *(_scripts(".") if step == self.steps else [])]
        record = (
            f"INSERT INTO ledger_meta VALUES ({format:d}, 1)"
            if step == 1
            else f"UPDATE ledger_meta SET migration = {step:d}"
        )
        sql = "\n".join([*scripts, record])
        await server.execute(sql.replace(":settings", _SETTINGS).replace(":schema", f'"{prefix}"'))


def _scripts(folder: str) -> list[str]:
    found = (file for file in (_SQL / folder).iterdir() if file.name.endswith(".sql"))
    return [file.read_text("utf-8") for file in sorted(found, key=lambda file: file.name)]
