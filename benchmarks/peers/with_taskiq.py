"""taskiq on Redis streams, keeping its results. with_taskiq.py fill COUNT"""

import asyncio
import os
import sys

from marks import is_mark, mark
from taskiq_redis import RedisAsyncResultBackend, RedisStreamBroker

broker = RedisStreamBroker(os.environ["URL"], queue_name=os.environ["NAME"])
broker = broker.with_result_backend(RedisAsyncResultBackend(os.environ["URL"]))


@broker.task(task_name="nothing")
async def nothing():
    pass


@broker.task(task_name="marker")
async def marker():
    mark()


async def fill(count):
    await broker.startup()
    for position in range(count):
        await (marker if is_mark(position, count) else nothing).kiq()
    await broker.shutdown()


if __name__ == "__main__":
    asyncio.run(fill(int(sys.argv[2])))
