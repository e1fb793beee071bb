"""Looks straight into a PostgreSQL store's schema."""

from contextlib import asynccontextmanager

import asyncpg


@asynccontextmanager
async def connect(url):
    connection = await asyncpg.connect(url, statement_cache_size=0)
    try:
        yield connection
    finally:
        await connection.close()


async def leftovers(address):
    schema = f'"{address.prefix}"'
    async with connect(address.url) as db:
        listed = "SELECT tablename FROM pg_tables WHERE schemaname = $1"
        tables = {name for (name,) in await db.fetch(listed, address.prefix)}
        tables -= {"ledger_meta", "records"}
        queries = {table: f"SELECT * FROM {schema}.{table}" for table in tables}
        queries["tallies"] = f"SELECT * FROM {schema}.tally()"
        return [f"{table}: {row}" for table, sql in queries.items() for row in await db.fetch(sql)]


async def contents(address):
    """All that is stored, as bytes."""
    async with connect(address.url) as db:
        listed = "SELECT tablename FROM pg_tables WHERE schemaname = $1"
        tables = [f'"{address.prefix}".{it}' for (it,) in await db.fetch(listed, address.prefix)]
        rows = [tuple(row) for it in tables for row in await db.fetch(f"SELECT * FROM {it}")]
    return repr(rows).encode()


async def set_format_version(address, version):
    async with connect(address.url) as db:
        await db.execute(f'UPDATE "{address.prefix}".ledger_meta SET format = $1', version)


async def damage(address, what, id, edit):
    """Replaces the stored bytes of a run, part, entry, record, event or log with `edit(bytes)`."""
    table, key, column = {
        "run": ("runs", "id", "body"),
        "part": ("parts", "run_id", "body"),
        "entry": ("runs", "id", "labels"),
        "record": ("records", "split_part(key, ':', 2)", "body"),
        "event": ("events", "key", "body"),
        "log": ("chunks", "run_id", "lines"),
    }[what]
    table = f'"{address.prefix}".{table}'
    async with connect(address.url) as db:
        row, old = await db.fetchrow(f"SELECT ctid, {column} FROM {table} WHERE {key} = $1", id)
        new = edit(old.encode()).replace(b"\0", b"").decode(errors="replace")
        await db.execute(f"UPDATE {table} SET {column} = $1 WHERE ctid = $2", new, row)
    return old.encode()


async def bytes_written(address, work):
    """What awaiting `work` adds to the server's write-ahead log."""
    async with connect(address.url) as db:
        start = await db.fetchval("SELECT pg_current_wal_insert_lsn()")
        await work
        return await db.fetchval("SELECT pg_current_wal_insert_lsn()") - start
