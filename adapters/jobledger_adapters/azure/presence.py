"""Looks for a deployment without creating it."""

from jobledger_adapters.azure import schema
from jobledger_adapters.azure.account import connect
from jobledger_adapters.azure.connection import Rejected


async def exists(url: str, prefix: str) -> bool:
    table = await connect(url, prefix)
    try:
        return await table.get(schema.LEDGER, schema.FORMAT_KEY) is not None
    except Rejected as rejected:
        if rejected.code == "TableNotFound":
            return False
        raise
    finally:
        await table.close()
