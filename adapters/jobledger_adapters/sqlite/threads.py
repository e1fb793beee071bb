"""Threads that call functions for an event loop.

A `ThreadPoolExecutor` does the same through two futures and several locks, which take a tenth of
the CPU time of a short run.
"""

import asyncio
import threading
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")


class Threads:
    """A fixed number of threads, which take calls in their order."""

    def __init__(self, count: int, name: str) -> None:
        self._calls: SimpleQueue[tuple[Callable[[], Any], asyncio.Future[Any]] | None]
        self._calls = SimpleQueue()
        self._threads = [
            threading.Thread(target=self._serve, name=name, daemon=True) for _ in range(count)
        ]
        for thread in self._threads:
            thread.start()

    def call(self, work: Callable[[], T]) -> asyncio.Future[T]:
        """A call that is canceled before its turn is not made."""
        future = asyncio.get_running_loop().create_future()
        self._calls.put((work, future))
        return future

    def shutdown(self) -> None:
        """Blocks until the calls so far have been made."""
        for _ in self._threads:
            self._calls.put(None)
        for thread in self._threads:
            thread.join()

    def _serve(self) -> None:
        while (call := self._calls.get()) is not None:
            _make(*call)
            # It may hold a large batch, and the next call may be a long way off.
            del call


def _make(work: Callable[[], T], future: asyncio.Future[T]) -> None:
    if future.cancelled():
        return
    # The caller's loop may have closed.
    with suppress(RuntimeError):
        tell = future.get_loop().call_soon_threadsafe
        try:
            result = work()
        except Exception as error:
            tell(_settle, future, future.set_exception, error)
        else:
            tell(_settle, future, future.set_result, result)


def _settle(future: asyncio.Future[Any], settle: Callable[[Any], None], value: object) -> None:
    if not future.cancelled():
        settle(value)
