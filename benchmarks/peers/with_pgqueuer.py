"""with_pgqueuer.py fill COUNT | work"""

import os
import sys

import asyncpg
import uvloop
from marks import is_mark, mark
from pgqueuer import AsyncpgDriver, Queries, QueueManager


async def main(action, count="0"):
    queries, count = Queries(AsyncpgDriver(await asyncpg.connect(os.environ["URL"]))), int(count)
    if action == "fill":
        await queries.uninstall()
        await queries.install()
        names = ["marker" if is_mark(position, count) else "nothing" for position in range(count)]
        await queries.enqueue(names, [None] * count, [0] * count)
        return
    manager = QueueManager(queries)

    @manager.entrypoint("nothing")
    async def nothing(_):
        pass

    @manager.entrypoint("marker")
    async def marker(_):
        mark()

    await manager.run(batch_size=100)


uvloop.run(main(*sys.argv[1:]))
