"""Tells this process's sweep of wake-ups when there is work, sooner than a poll would."""

import asyncio
import contextlib
from bisect import bisect_right, insort

from jobledger.model.times import SECOND, Clock

# Times are rounded up to this, and those further ahead than the horizon are left to the polls.
_STEP = SECOND // 100
_HORIZON = 10 * SECOND


class WakeupHints:
    """Ends the sweep's sleep when there is work. A poll also finds whatever it announces."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._written = asyncio.Event()
        self._times: list[int] = []
        # This process's sweep has found no wake-up left from before this time.
        self.swept_until = 0

    def written(self) -> None:
        """Notes that this process has written a wake-up."""
        self._written.set()

    def expect(self, time: int) -> None:
        """Notes that there will be something to do at `time`."""
        time += -time % _STEP
        if time <= self._clock() + _HORIZON and time not in self._times:
            insort(self._times, time)

    def take_due(self, now: int) -> bool:
        """Whether an expected time has come. It is then forgotten."""
        due = bisect_right(self._times, now)
        del self._times[:due]
        return due > 0

    async def wait(self, seconds: float) -> bool:
        """Sleeps until there may be something to do. Says whether this process wrote a wake-up."""
        if self._times:
            seconds = min(seconds, (self._times[0] - self._clock()) / SECOND)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._written.wait()
        written = self._written.is_set()
        self._written.clear()
        return written
