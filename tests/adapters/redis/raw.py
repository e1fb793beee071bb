"""Looks straight into the server that holds a deployment."""

from redis.asyncio import Redis, RedisCluster


def connect(address):
    if address.url.startswith("redis+cluster:"):
        first_node = address.url.replace("+cluster", "").split(",")[0]
        return RedisCluster.from_url(first_node, decode_responses=True, protocol=2)
    return Redis.from_url(address.url, decode_responses=True, protocol=2)


def key(address, name):
    return f"{{{address.prefix}}}:{name}"


async def leftovers(address):
    base = key(address, "")
    async with connect(address) as client:
        names = {name.removeprefix(base) async for name in client.scan_iter(f"{base}*", 10_000)}
        counters = await client.hgetall(key(address, "meta"))
    keys = [
        name
        for name in sorted(names - {"meta", "starts", "records"})
        if not name.startswith("index:records:")
    ]
    return keys + [
        f"meta {name} = {value}"
        for name, value in counters.items()
        if name != "format" and not name.startswith("records:")
    ]


async def contents(address):
    """All that is stored, as bytes."""
    whole = {
        "string": ("GET",),
        "hash": ("HGETALL",),
        "set": ("SMEMBERS",),
        "list": ("LRANGE", 0, -1),
        "stream": ("XRANGE", "-", "+"),
        "zset": ("ZRANGE", 0, -1),
    }
    found = {}
    async with connect(address) as client:
        async for name in client.scan_iter(key(address, "*"), 10_000):
            command, *arguments = whole[await client.type(name)]
            found[name] = await client.execute_command(command, name, *arguments)
    return repr(found).encode()


async def set_format_version(address, version):
    async with connect(address) as client:
        await client.hset(key(address, "meta"), "format", version)


async def damage(address, what, id, edit):
    """Replaces the stored bytes of a run, part, entry, record, event or log with `edit(bytes)`."""
    async with Redis.from_url(address.url, protocol=2) as client:
        if what == "log":
            old = await client.lindex(name := key(address, f"log:{id}"), 0)
            await client.lset(name, 0, edit(old))
        elif what in ("record", "event", "head"):
            hashes = {"head": ("stubs", "stubs:2")}.get(what, (f"{what}s",))
            [(name, field, old)] = [
                (name, *item)
                for name in (key(address, it) for it in hashes)
                async for item in client.hscan_iter(name, f"*{id}")
            ]
            await client.hset(name, field, edit(old))
        else:
            name = key(address, f"{'labels' if what == 'entry' else what}:{id}")
            await client.set(name, edit(old := await client.get(name)), keepttl=True)
    return old


async def bytes_written(address, work):
    """What the server receives while `work` is awaited."""
    async with connect(address) as client:
        start = (await client.info("stats"))["total_net_input_bytes"]
        await work
        return (await client.info("stats"))["total_net_input_bytes"] - start
