"""Jobs that save checkpoints. Each writes what it has done to a file, one word to a line."""

import asyncio
import multiprocessing
import os
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, SecretStr

from jobledger import Context, Retry, Snooze, job


def note(path, word):
    with Path(path).open("a") as file:
        print(word, file=file)


def steps(ctx, path):
    """Counts on from the checkpoint, until the test has made the file PATH.end."""
    step = ctx.checkpoint or 0
    while not Path(f"{path}.end").exists():
        note(path, step := step + 1)
        ctx.progress(step)
        yield step


@job
def count(ctx: Context, path: str):
    for step in steps(ctx, path):
        try:  # noqa: SIM105
            ctx.save(step)
        except Exception:
            pass
        time.sleep(0.02)


@job
def count_in_thread(ctx: Context, path: str):
    thread = threading.Thread(target=count, args=(ctx, path))
    thread.start()
    thread.join()


@job
async def count_async(ctx: Context, path: str):
    for step in steps(ctx, path):
        await ctx.asave(step)
        await asyncio.sleep(0.02)


@job(shared=True)
async def count_shared(ctx: Context, path: str):
    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(count_async(ctx, path))


@job
def save_badly(ctx: Context):
    ctx.save({"good": (1, "é\0")})
    deep = []
    for _ in range(64):
        deep = [deep]
    errors = []
    for bad in ("x" * (65536 - 1), date(2030, 1, 1), float("nan"), "\ud800", deep):
        try:
            ctx.save(bad)
        except (TypeError, ValueError) as error:
            errors.append(str(error))
    fork = multiprocessing.get_context("fork").Process(target=ctx.save, args=(1,))
    fork.start()
    fork.join()
    return {"errors": errors, "checkpoint": ctx.checkpoint}


@job
def save_from_threads(ctx: Context):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(ctx.save, [str(n) * (65536 - 2) for n in range(8)]))


@job(retry_lost=True, max_retries=1, retry_max_delay=0)
def crash_after_each_save(ctx: Context, token: SecretStr):
    step, url = ctx.checkpoint or (0, None)
    if step == 3:
        return url == f"db://{token.get_secret_value()}"
    print("step", step + 1)
    ctx.progress(step + 1, 3)
    ctx.save([step + 1, f"db://{token.get_secret_value()}"])
    return os.kill(os.getpid(), signal.SIGKILL)


def look_up(path):
    """Fails once after the test has made the file, as a lookup in a database may."""
    if Path(path).exists():
        Path(path).unlink()
        raise ConnectionError
    return path


@job
def show(token: SecretStr, path: Annotated[str, AfterValidator(look_up)]):
    print(token.get_secret_value())


@job(max_retries=0, retry_on=(Exception,))
def snooze(ctx: Context, times: int, seconds: float = 0):
    if ctx.attempt <= times:
        raise Snooze(seconds)


@job
def retry_later():
    raise Retry("busy", delay=77)


@job(retry_lost=True, max_retries=0)
def never_save(path: str, how: str = "plain"):
    if how == "exit":
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    elif how == "ignore":
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
    try:
        note(path, "started")
        time.sleep(600)
    finally:
        note(path, "finally")


@job(shared=True)
async def never_save_shared(path: str):
    try:
        note(path, "started")
        await asyncio.sleep(600)
    finally:
        note(path, "finally")
