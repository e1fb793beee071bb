"""with_saq.py fill COUNT | work"""

import os
import sys

import uvloop
from marks import is_mark, mark
from saq import Queue, Worker


async def nothing(_):
    pass


async def marker(_):
    mark()


async def main(action, count="0"):
    queue, count = Queue.from_url(os.environ["URL"], name=os.environ["NAME"]), int(count)
    if action == "work":
        await Worker(queue, [nothing, marker], concurrency=100).start()
    for position in range(count):
        await queue.enqueue("marker" if is_mark(position, count) else "nothing")
    await queue.disconnect()


uvloop.run(main(*sys.argv[1:]))
