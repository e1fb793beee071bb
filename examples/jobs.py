"""Example jobs. `make run` serves them."""

import hashlib
import sqlite3
from contextlib import closing
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from jobledger import Context, Retry, job

DATABASE = "example-shop.db"


@job
def checksum_folder(
    ctx: Context, path: str, pattern: str = "*", algorithm: Literal["sha256", "blake2b"] = "sha256"
) -> dict[str, int | str]:
    """Gives one checksum for the names and contents of all the files in a folder."""
    folder = Path(path)
    if not folder.is_dir():
        raise NotADirectoryError(f"{folder.absolute()} is not a folder")
    files = sorted(file for file in folder.rglob(pattern) if file.is_file())
    total = hashlib.new(algorithm)
    for done, file in enumerate(files, 1):
        with file.open("rb") as content:
            line = (
                f"{hashlib.file_digest(content, algorithm).hexdigest()}  {file.relative_to(folder)}"
            )
        total.update(f"{line}\n".encode(errors="surrogateescape"))
        print(line)
        ctx.progress(done, len(files))
    size = sum(file.stat().st_size for file in files)
    return {"files": len(files), "bytes": size, algorithm: total.hexdigest()}


@job
def create_shop(
    database: str = DATABASE, customers: Annotated[int, Field(ge=1, le=10_000_000)] = 50_000
) -> dict[str, int]:
    """Creates a SQLite file of customers, a third of whose e-mail addresses are untidy."""
    with closing(sqlite3.connect(database)) as db, db:
        db.execute(
            "CREATE TABLE IF NOT EXISTS customers"
            " (id INTEGER PRIMARY KEY, email TEXT NOT NULL, credit INTEGER NOT NULL DEFAULT 0)"
        )
        rows = (
            (n, f"customer{n}@example.com" if n % 3 else f" Customer{n}@Example.COM ")
            for n in range(1, customers + 1)
        )
        added = db.executemany("INSERT OR IGNORE INTO customers (id, email) VALUES (?, ?)", rows)
    return {"added": added.rowcount}


@job(exclusive=True)
def tidy_emails(
    ctx: Context, database: str = DATABASE, batch_size: Annotated[int, Field(ge=1)] = 5000
) -> dict[str, int]:
    """Trims and lower-cases every e-mail address, one short transaction for each batch."""
    with closing(_open(database)) as db:
        [(total,)] = db.execute("SELECT count(*) FROM customers")
        last = seen = fixed = 0
        page = "SELECT id, email FROM customers WHERE id > ? ORDER BY id LIMIT ?"
        while rows := db.execute(page, (last, batch_size)).fetchall():
            fixes = [(tidy, id) for id, email in rows if (tidy := email.strip().lower()) != email]
            with db:
                db.executemany("UPDATE customers SET email = ? WHERE id = ?", fixes)
            last, seen, fixed = rows[-1][0], seen + len(rows), fixed + len(fixes)
            ctx.log.info("fixed %d addresses up to customer %d", len(fixes), last)
            ctx.progress(seen, total)
    return {"seen": seen, "fixed": fixed}


@job(max_retries=20, retry_max_delay=1)
def grant_credit(amount: int, database: str = DATABASE) -> dict[str, int]:
    """Credits every customer. It does not wait for another writer: it is retried instead."""
    with closing(_open(database, wait_seconds=0)) as db:
        try:
            with db:
                credited = db.execute("UPDATE customers SET credit = credit + ?", (amount,))
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
                raise Retry("another writer holds the database") from error
            raise
    return {"credited": credited.rowcount}


def _open(database: str, wait_seconds: float = 30) -> sqlite3.Connection:
    if not Path(database).is_file():
        raise FileNotFoundError(f"{database} does not exist: run create_shop first")
    return sqlite3.connect(database, timeout=wait_seconds)
