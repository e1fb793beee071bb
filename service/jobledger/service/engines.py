"""Connects the executor to the engine through which attempts reach it."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from jobledger.ledger.core import Ledger
from jobledger.worker.claiming import Claimer
from jobledger.worker.executor import Executor


@asynccontextmanager
async def working(ledger: Ledger, executor: Executor | None) -> AsyncIterator[None]:
    """`executor` is None in a process that executes no job. Leaving lets running jobs finish."""
    async with AsyncExitStack() as stack:
        if executor is not None:
            executor.open()
            stack.push_async_callback(executor.close)
            claimer = Claimer(ledger, executor)
            claimer.open()
            stack.push_async_callback(claimer.close)
        yield
