"""Jobs that share one child. They are apart because loading them starts that child."""

import asyncio
import os
import threading
import time

from pydantic import SecretStr

from jobledger import Context, job

_arrived = set()


@job(shared=True)
async def meet(ctx: Context, others: int):
    """Ends only once `others` more runs are in this process with it."""
    print(f"{ctx.run_id} arrives")
    _arrived.add(ctx.run_id)
    while len(_arrived) <= others:
        await asyncio.sleep(0.01)
    ctx.log.info("%s leaves", ctx.run_id)
    return os.getpid()


@job(shared=True)
async def leak_from_a_thread(password: SecretStr):
    thread = threading.Thread(target=print, args=[password.get_secret_value()])
    thread.start()
    thread.join()


@job(shared=True, soft_time_limit=0.1, hard_time_limit=0.5)
async def block_the_loop():
    time.sleep(600)


_go = asyncio.Event()


@job(shared=True)
async def wait_to_go():
    print("waiting")
    await _go.wait()


@job(shared=True)
async def let_go_and_crash():
    _go.set()
    for _ in range(2):
        await asyncio.sleep(0)
    os._exit(1)


@job(shared=True)
async def fail_with_html(ctx: Context):
    from django.utils.safestring import mark_safe

    ctx.log.info(mark_safe("<b>logged</b>"))
    raise ValueError(mark_safe("<b>raised</b>"))
