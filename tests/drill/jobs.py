"""The drill's jobs. Each notes what it really did in a file that no store has a part in."""

import asyncio
import os
import time
from functools import cache

import psutil

from jobledger import Context, job

DEEDS = "deeds"
# Only the settings have these, so that the released version can load this file.
OPTIONS = {
    "limited": {"max_running": 1, "limit_by": "group"},
    "rated": {"max_rate": "3/s", "limit_by": "group"},
    "gated": {"approval": True},
    "brief": {"shared": True, "queue": "bulk"},
    "brief_repeatable": {"shared": True, "queue": "bulk"},
}
_REPEATABLE = {"retry_lost": True, "max_retries": 50, "retry_max_delay": 0.2}


def note(path, *words):
    """Appends a line in one write, so that the lines of several processes do not mix."""
    file = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
    os.write(file, (" ".join(map(str, words)) + "\n").encode())
    os.close(file)


def _note(*words):
    note(DEEDS, *words)


@cache
def _worker_pid():
    """The child's supervisor stands between a job and its worker."""
    return psutil.Process().parent().ppid()


def _work(ctx, key, seconds):
    _note("start", ctx.run_id, ctx.attempt, key, _worker_pid())
    print("working")
    time.sleep(seconds)
    _note("end", ctx.run_id, ctx.attempt, key, _worker_pid())
    return ctx.attempt


async def _brief_work(ctx):
    _note("start", ctx.run_id, ctx.attempt, "-", _worker_pid())
    await asyncio.sleep(0)
    _note("end", ctx.run_id, ctx.attempt, "-", _worker_pid())
    return ctx.attempt


@job
async def brief(ctx: Context):
    return await _brief_work(ctx)


@job(**_REPEATABLE)
async def brief_repeatable(ctx: Context):
    return await _brief_work(ctx)


@job
def plain(ctx: Context, key: str, seconds: float):
    return _work(ctx, key, seconds)


@job(**_REPEATABLE)
def repeatable(ctx: Context, key: str, seconds: float):
    return _work(ctx, key, seconds)


@job(**_REPEATABLE)
def limited(ctx: Context, group: int, seconds: float):
    return _work(ctx, "-", seconds)


@job(**_REPEATABLE)
def rated(ctx: Context, group: int):
    return _work(ctx, "-", 0)


@job(**_REPEATABLE)
def gated(ctx: Context):
    return _work(ctx, "-", 0)


@job(**_REPEATABLE)
def stepping(ctx: Context, key: str, seconds: float):
    """Saves a checkpoint after each tenth of a second."""
    _note("start", ctx.run_id, ctx.attempt, key, _worker_pid())
    _note("resumed", ctx.run_id, ctx.attempt, ctx.checkpoint or 0, 0)
    for step in range(ctx.checkpoint or 0, round(seconds * 10)):
        time.sleep(0.1)
        try:
            ctx.save(step + 1)
        finally:
            _note("saved", ctx.run_id, ctx.attempt, ctx.checkpoint or 0, 0)
    _note("end", ctx.run_id, ctx.attempt, key, _worker_pid())
    return ctx.attempt


@job
def alarm():
    """What the rule on failed reported runs submits."""
