"""Records a deployment's format, and refuses a newer one."""

from jobledger.model.errors import ConfigError
from jobledger.ports import FORMAT_VERSION
from jobledger_adapters.redis.connection import Server


async def prepare(server: Server, prefix: str) -> bytes:
    """Gives the id of the latest start signal."""
    found, signal = await server.open("prepare", str(FORMAT_VERSION))
    if int(found) > FORMAT_VERSION:
        raise ConfigError(
            f'the Redis store with the prefix "{prefix}" has format {int(found)}, which is newer '
            f"than this jobledger's format {FORMAT_VERSION}: upgrade jobledger"
        )
    return bytes(signal)
