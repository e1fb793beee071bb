"""Looks straight into a SQLite store's file."""

import sqlite3
from contextlib import closing
from pathlib import Path


def connect(address):
    return closing(sqlite3.connect(address.url.removeprefix("sqlite:///"), isolation_level=None))


async def leftovers(address):
    suffix = f"_{address.prefix}"
    with connect(address) as db:
        names = [
            name for (name,) in db.execute("SELECT name FROM sqlite_master WHERE type='table'")
        ]
        tables = {name.removesuffix(suffix) for name in names if name.endswith(suffix)}
        queries = {
            table: f"SELECT * FROM {table}{suffix}" for table in tables - {"meta", "records"}
        }
        queries["sizes"] += " WHERE kind != 'records' AND (items != 0 OR bytes != 0)"
        return [f"{table}: {row}" for table, sql in queries.items() for row in db.execute(sql)]


async def contents(address):
    """All that is stored, as bytes."""
    with connect(address) as db:
        tables = db.execute("SELECT name FROM sqlite_master WHERE type='table'").fetchall()
        return repr([db.execute(f"SELECT * FROM {it}").fetchall() for (it,) in tables]).encode()


async def set_format_version(address, version):
    with connect(address) as db:
        db.execute(f"UPDATE meta_{address.prefix} SET format = ?", [version])


async def damage(address, what, id, edit):
    """Replaces the stored bytes of a run, part, entry, record, event or log with `edit(bytes)`."""
    table, key, column = {
        "run": ("runs", "id", "body"),
        "part": ("parts", "run_id", "body"),
        "entry": ("runs", "id", "labels"),
        "record": ("records", "id", "body"),
        "event": ("events", "key", "body"),
        "log": ("lines", "run_id", "body"),
    }[what]
    table += f"_{address.prefix}"
    with connect(address) as db:
        query = f"SELECT rowid, CAST({column} AS BLOB) FROM {table} WHERE {key} = ? LIMIT 1"
        [(row, old)] = db.execute(query, [id])
        db.execute(f"UPDATE {table} SET {column} = ? WHERE rowid = ?", [edit(old), row])
    return old


async def bytes_written(address, work):
    """What awaiting `work` adds to the write-ahead log."""
    with connect(address) as db:
        db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        await work
        return Path(address.url.removeprefix("sqlite:///") + "-wal").stat().st_size
