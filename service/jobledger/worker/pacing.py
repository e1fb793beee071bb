"""Batches the final writes of very short attempts, which would each cost a store call."""

import asyncio
import time

_GAP_SECONDS = 0.005
# How much longer a batch waits for a `lull`.
_LULL_SECONDS = 0.001


class Pacer:
    """Throttles callers into batches 5 ms apart. After a quiet spell, the first does not wait."""

    def __init__(self) -> None:
        self._passed_at = 0.0
        self._next = asyncio.Event()
        self._timer: asyncio.TimerHandle | None = None

    async def turn(self) -> None:
        if self._timer is None:
            if (early := self._passed_at + _GAP_SECONDS - time.monotonic()) <= 0:
                self._passed_at = time.monotonic()
                return
            self._next = asyncio.Event()
            self._timer = asyncio.get_running_loop().call_later(early + _LULL_SECONDS, self._open)
        await self._next.wait()

    def lull(self) -> None:
        """Lets a batch go if it is due, since the worker is about to wait for the store."""
        if self._timer is not None and time.monotonic() >= self._passed_at + _GAP_SECONDS:
            self._timer.cancel()
            self._open()

    def _open(self) -> None:
        self._passed_at, self._timer = time.monotonic(), None
        self._next.set()
