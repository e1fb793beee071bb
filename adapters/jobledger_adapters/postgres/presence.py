"""Looks for a deployment without creating it."""

from jobledger_adapters.postgres.connection import CALL_SECONDS, Database

_QUERY = "SELECT true FROM pg_tables WHERE schemaname = $1 AND tablename = 'ledger_meta'"


async def exists(url: str, prefix: str) -> bool:
    db = Database(url, prefix)
    with db.opening():
        server = await db.connect()
        try:
            return bool(await server.fetchval(_QUERY, prefix, timeout=CALL_SECONDS))
        finally:
            server.terminate()
