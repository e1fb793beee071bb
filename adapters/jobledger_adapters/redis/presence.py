"""Looks for a deployment without creating it."""

from jobledger_adapters.redis.connection import Server
from jobledger_adapters.redis.url import parse


async def exists(url: str, prefix: str) -> bool:
    server = Server(parse(url), prefix)
    try:
        return bool(await server.open("exists"))
    finally:
        await server.close()
