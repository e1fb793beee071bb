"""Looks for a deployment without creating it."""

from jobledger_adapters.postgres.connection import CALL_SECONDS, Database
from jobledger_adapters.postgres.schema import EXISTS


async def exists(url: str, prefix: str) -> bool:
    db = Database(url, prefix)
    with db.opening():
        server = await db.connect()
        try:
            return bool(await server.fetchval(EXISTS, prefix, timeout=CALL_SECONDS))
        finally:
            server.terminate()
