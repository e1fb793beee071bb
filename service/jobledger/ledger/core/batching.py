"""Coalesces concurrent single calls into the batches that stores take, and overlaps batches."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Sequence
from typing import Any, Generic, TypeVar, cast

from jobledger.model import limits
from jobledger.model.errors import StoreFull, StoreUnavailable

T = TypeVar("T")
R = TypeVar("R")

# A second batch is prepared while the store works on the first.
_IN_FLIGHT = 2


class Batcher(Generic[T, R]):
    """Turns concurrent calls with one item each into calls with a batch.

    Adds no delay: a batch is whatever arrived while the store was busy.
    """

    def __init__(
        self, call: Callable[[Sequence[T]], Awaitable[Sequence[R]]], most: int = limits.BATCH_ITEMS
    ) -> None:
        self._most = most
        self._call = call
        self._waiting: deque[tuple[T, asyncio.Future[R]]] = deque()
        self._senders: set[asyncio.Task[None]] = set()
        self._sender_pending = False

    def __call__(self, item: T) -> asyncio.Future[R]:
        loop = asyncio.get_running_loop()
        future: asyncio.Future[R] = loop.create_future()
        self._waiting.append((item, future))
        if len(self._senders) < _IN_FLIGHT and not self._sender_pending:
            self._sender_pending = True
            self._senders.add(loop.create_task(self._send()))
        return future

    async def all(self, items: Iterable[T]) -> list[R]:
        """The answers for several items. `asyncio.gather` would add a callback to each."""
        futures = list(map(self, items))
        try:
            return [await future for future in futures]
        except BaseException:
            for future in futures:
                future.cancel()
            raise

    async def _send(self) -> None:
        self._sender_pending = False
        try:
            while self._waiting:
                batch = self._take(self._most)
                try:
                    answers = await self._call([item for item, _ in batch])
                except StoreFull as full:
                    answers = cast(Sequence[R], full.landed)
                    _fail(
                        [it for it, done in zip(batch, answers, strict=True) if done is None], full
                    )
                except Exception as error:
                    if isinstance(error, StoreUnavailable):
                        # Those behind it would each wait out a timeout of their own.
                        batch += self._take(len(self._waiting))
                    _fail(batch, error)
                    continue
                for (_, future), answer in zip(batch, answers, strict=True):
                    if not future.done():
                        future.set_result(answer)
        finally:
            self._senders.discard(asyncio.current_task())

    def _take(self, most: int) -> list[tuple[T, asyncio.Future[R]]]:
        return [self._waiting.popleft() for _ in range(min(most, len(self._waiting)))]


async def overlapped(steps: Iterable[Coroutine[Any, Any, R]]) -> list[R]:
    """Runs the steps two at a time, so that one computes while the other waits for the store."""
    tasks: list[asyncio.Task[R]] = []
    try:
        for step in steps:
            tasks.append(asyncio.create_task(step))
            if len(tasks) >= _IN_FLIGHT:
                await tasks[-_IN_FLIGHT]
        return [await task for task in tasks]
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


def _fail(batch: Sequence[tuple[T, asyncio.Future[R]]], error: Exception) -> None:
    for _, future in batch:
        if not future.done():
            future.set_exception(error)
