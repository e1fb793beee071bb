"""Connects the executor to the engine through which attempts reach it."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from jobledger.ledger.core import adapters
from jobledger.ledger.core.ledger import Ledger
from jobledger.ledger.core.loops import Loop
from jobledger.ledger.flow.dispatch import Dispatcher
from jobledger.ports.engine import Engine, OpenEngine
from jobledger.worker.claiming import Claimer
from jobledger.worker.executor import Executor
from jobledger.worker.intake import intakes
from jobledger.worker.picking import picking

log = logging.getLogger("jobledger.worker")


@asynccontextmanager
async def working(ledger: Ledger, executor: Executor | None) -> AsyncIterator[None]:
    """Runs the engine and the worker. Leaving lets running jobs finish.

    `executor` is None in a process that executes no job.
    """
    settings = ledger.settings
    async with AsyncExitStack() as stack:
        engine = None
        if settings.engine != "local":
            opener: OpenEngine = adapters.load("engines", settings.engine)
            engine = await opener(settings.broker_url or "", settings.store_prefix)
            stack.push_async_callback(engine.close)
            dispatching = asyncio.create_task(_dispatch(ledger, engine, executor))
            stack.push_async_callback(asyncio.wait, [dispatching])
            stack.callback(dispatching.cancel)
        if executor is not None:
            executor.open()
            stack.push_async_callback(executor.close)
            feed = await stack.enter_async_context(AsyncExitStack())
            fed = intakes(ledger, executor)
            for intake in fed:
                await feed.enter_async_context(picking(ledger, intake))
            if engine is None:
                claimer = Claimer(ledger, executor)
                claimer.open()
                feed.push_async_callback(claimer.close)
            else:
                await feed.enter_async_context(engine.consuming(executor.name, fed))
            for intake in fed:
                feed.callback(intake.close)
            await stack.enter_async_context(_draining_on_request(executor, feed))
        yield


@asynccontextmanager
async def _draining_on_request(executor: Executor, feed: AsyncExitStack) -> AsyncIterator[None]:
    """Closes what feeds the executor, once someone asks. The process goes on."""

    async def drain() -> None:
        await executor.drain_asked.wait()
        log.info("worker %s was asked to drain, and takes no more runs", executor.name)
        await feed.aclose()
        executor.drain()

    draining = asyncio.create_task(drain())
    try:
        yield
    finally:
        # A drain under way is never cut short, since a claim may have landed.
        if not executor.drain_asked.is_set():
            draining.cancel()
        await asyncio.wait([draining])


def _dispatch(ledger: Ledger, engine: Engine, executor: Executor | None) -> Loop:
    # Each worker looks after its own queues, so runs move also while no API process is up.
    if executor is not None:
        return Dispatcher(ledger, engine, executor.queues).follow(gives_way=True)
    queues = {job.options.queue for job in ledger.deployment.catalog.jobs.values()}
    return Dispatcher(ledger, engine, queues).follow(gives_way=False)
