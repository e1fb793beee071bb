"""Creates a deployment's tables, and refuses those of a newer format."""

from jobledger.model.errors import ConfigError
from jobledger.ports import FORMAT_VERSION
from jobledger_adapters.sqlite.queries import Queries, statement


def prepare(db: Queries) -> None:
    """Runs under the write lock, so of replicas that start together one creates everything."""
    if not db.number("has_schema"):
        # `executescript` would commit first, and so give up the lock.
        for sql in statement("create_schema", db.prefix).split("\n\n"):
            db.connection.execute(sql)
        db.execute("set_format", format=FORMAT_VERSION)
    found = db.number("get_format")
    if found > FORMAT_VERSION:
        raise ConfigError(
            f'the SQLite store with the prefix "{db.prefix}" has format {found}, which is newer '
            f"than this jobledger's format {FORMAT_VERSION}: upgrade jobledger"
        )
