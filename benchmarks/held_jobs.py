"""Jobs for the benchmarks of limits and dependencies. A `path` gets the time of the call."""

import asyncio
import time
from pathlib import Path

from jobledger import Context, job


def _mark(path):
    if path:
        with Path(path).open("a") as marks:
            marks.write(f"{time.time()}\n")


@job(shared=True)
async def free(key: int = 0, path: str = ""):
    _mark(path)


@job(shared=True, max_running=1, limit_by="key")
async def limited(key: int = 0, path: str = "", seconds: float = 0):
    _mark(path)
    await asyncio.sleep(seconds)


@job(shared=True, max_running=2, limit_by="key")
async def limited_to_two(key: int = 0, path: str = ""):
    _mark(path)


@job
def free_plain(key: int = 0, path: str = ""):
    _mark(path)


@job(max_running=1, limit_by="key")
def limited_plain(key: int = 0, path: str = ""):
    _mark(path)


@job(shared=True)
async def fan_out(ctx: Context, count: int):
    for key in range(count):
        await ctx.asubmit(free, key)
