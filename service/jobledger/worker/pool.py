"""Keeps child processes warm, and lends out slots in them: one for each attempt."""

import asyncio
import logging
from collections.abc import Mapping

from jobledger.config.deployment import Deployment
from jobledger.worker.process import Child

log = logging.getLogger("jobledger.worker")

_LONGEST_PAUSE_SECONDS = 30


class Pool:
    """A process pool: `concurrency` children of one slot each, or one with all shared slots.

    A child that dies or is retired is replaced at once. A retired one first finishes its attempts.
    """

    def __init__(self, deployment: Deployment, *, shared: bool) -> None:
        self._settings = settings = deployment.settings
        self.shared = shared
        self.slots = settings.shared_concurrency if shared else settings.concurrency
        # Whether any child has ever become ready.
        self.started = False
        # Those of the child that became ready last.
        self.source_digests: dict[str, str] = {}
        self._sources = deployment.catalog.sources.model_dump_json(exclude_unset=True)
        self._children_wanted = 1 if shared else self.slots
        self._levels: Mapping[str, int] = {}
        self._children: set[Child] = set()
        # The children that take new attempts, each with the event that asks for its replacement.
        self._serving: dict[Child, asyncio.Event] = {}
        # A child is here once for each of its free slots.
        self._free: list[Child] = []
        self._lent = 0
        self._freed = asyncio.Event()
        self._all_free = asyncio.Event()
        self._keepers: list[asyncio.Task[None]] = []
        # Why the latest start failed, for each keeper that has no child.
        self._failures: dict[int, str] = {}

    @property
    def failure(self) -> str | None:
        """Why a child cannot be started, for as long as that lasts."""
        return next(iter(self._failures.values()), None)

    def open(self) -> None:
        self._keepers = [asyncio.create_task(self._keep(n)) for n in range(self._children_wanted)]

    async def close(self) -> None:
        for keeper in self._keepers:
            keeper.cancel()
        await asyncio.gather(*self._keepers, return_exceptions=True)
        for child in (children := list(self._children)):
            child.kill()
        for child in children:
            await child.wait()

    @property
    def free(self) -> int:
        return len(self._free)

    async def free_slots(self, *, gather: float = 0) -> int:
        """Waits until there is one, and then up to `gather` seconds until every child has one."""
        while not self._free:
            self._freed.clear()
            await self._freed.wait()
        if gather and len(self._free) < self._children_wanted:
            self._all_free = asyncio.Event()
            timer = asyncio.get_running_loop().call_later(gather, self._all_free.set)
            await self._all_free.wait()
            timer.cancel()
        return len(self._free)

    def take(self) -> Child | None:
        while self._free:
            if (child := self._free.pop()).usable:
                self._lent += 1
                return child
            self._retire(child)
        return None

    def give_back(self, child: Child) -> None:
        self._lent -= 1
        if child.usable and not 0 < self._settings.max_runs_per_child <= child.attempts_started:
            self._offer(child, 1)
            return
        self._retire(child)
        if self.shared:
            # The slot passes to the replacement, so that the limit holds over both children.
            for replacement in self._serving:
                self._offer(replacement, 1)

    def set_levels(self, levels: Mapping[str, int]) -> None:
        self._levels = levels
        for child in self._children:
            child.set_levels(levels)

    async def _keep(self, keeper: int) -> None:
        """Keeps one child serving, through any number of failed starts."""
        pause = 0.5
        while True:
            child = Child(shared=self.shared, on_exit=self._forget)
            self._children.add(child)
            if (failure := await self._start(child)) is None:
                pause, self.started, self.source_digests = 0.5, True, child.source_digests
                self._failures.pop(keeper, None)
                withdrawn = self._serving[child] = asyncio.Event()
                self._offer(child, self.slots - self._lent if self.shared else 1)
                await withdrawn.wait()
            else:
                self._failures[keeper] = failure
                log.error("%s; next try in %g s", failure, pause)
                await asyncio.sleep(pause)
                pause = min(pause * 2, _LONGEST_PAUSE_SECONDS)

    async def _start(self, child: Child) -> str | None:
        """Returns why the child did not become ready, or None if it did."""
        seconds = self._settings.child_start_seconds
        try:
            async with asyncio.timeout(seconds):
                if await child.start(self._sources, self._levels) and child.usable:
                    return None
        except TimeoutError:
            child.kill()
            return (
                f"a child process did not finish importing the jobs within {seconds:g} s: "
                "find what a jobs module waits for on import, or raise child_start_seconds"
            )
        except OSError as error:
            self._forget(child)
            return f"a child process could not be started: {error}"
        return "a child process ended while it imported the jobs: the worker's log has its output"

    def _offer(self, child: Child, slots: int) -> None:
        self._free += [child] * slots
        self._freed.set()
        if len(self._free) >= self._children_wanted:
            self._all_free.set()

    def _retire(self, child: Child) -> None:
        child.usable = False
        self._withdraw(child)
        if child.idle:
            child.kill()

    def _withdraw(self, child: Child) -> None:
        if (withdrawn := self._serving.pop(child, None)) is not None:
            self._free = [other for other in self._free if other is not child]
            withdrawn.set()

    def _forget(self, child: Child) -> None:
        self._children.discard(child)
        self._withdraw(child)
