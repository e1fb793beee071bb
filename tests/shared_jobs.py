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
