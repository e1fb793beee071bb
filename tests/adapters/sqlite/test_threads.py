"""The threads on which SQLite's calls are made."""

import asyncio
import threading
import weakref

import pytest

from jobledger_adapters.sqlite.threads import Threads


async def test_calls_are_made_in_order_unless_canceled_first_and_before_a_shutdown():
    threads, go, made = Threads(1, "test"), threading.Event(), []
    calls = [threads.call(go.wait), *(threads.call(lambda n=n: made.append(n)) for n in range(3))]
    calls[2].cancel()
    go.set()

    await asyncio.to_thread(threads.shutdown)

    assert made == [0, 2]
    assert await calls[0] is True


async def test_an_error_reaches_its_caller_and_the_thread_keeps_nothing():
    threads = Threads(1, "test")
    with pytest.raises(RuntimeError, match="its own"):
        await threads.call(lambda: (_ for _ in ()).throw(RuntimeError("its own")))
    freed = asyncio.Event()
    loop = asyncio.get_running_loop()
    weakref.finalize(await threads.call(threading.Event), loop.call_soon_threadsafe, freed.set)

    await asyncio.wait_for(freed.wait(), 60)
    threads.shutdown()
