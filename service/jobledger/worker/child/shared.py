"""The main loop of a child that executes many `async def` attempts at once."""

import asyncio
import contextlib
import socket
from collections.abc import Awaitable, Callable
from functools import partial

from jobledger.model import limits
from jobledger.model.lifecycle import Outcome
from jobledger.worker import messages
from jobledger.worker.child.call import JobCall
from jobledger.worker.child.capture import Capture
from jobledger.worker.child.leftovers import Leftovers
from jobledger.worker.child.loggers import Loggers
from jobledger.worker.child.observing import Observing
from jobledger.worker.child.supervisor import list_children


class Shared:
    """Executes each attempt as a task on one event loop."""

    def __init__(
        self,
        new_call: Callable[[messages.Start], JobCall],
        capture: Capture,
        loggers: Loggers,
        loop: asyncio.AbstractEventLoop,
    ) -> None:
        self._new_call = new_call
        self._capture = capture
        self._loggers = loggers
        self._loop = loop
        self._active: dict[int, tuple[JobCall, asyncio.Task[Outcome]]] = {}
        # The tickets of tasks that have ended, and whose `_answer` comes in this turn of the loop.
        self._ended: set[int] = set()
        self._unsent: list[bytes] = []

    def serve(self, channel: socket.socket, observing: Observing | None) -> None:
        serving = self._loop.create_task(self._take_orders(channel, observing))
        while not serving.done():
            # asyncio stops the loop when a job's own task calls `sys.exit`. The others go on.
            with contextlib.suppress(SystemExit, KeyboardInterrupt):
                self._loop.run_until_complete(serving)

    async def _take_orders(self, channel: socket.socket, observing: Observing | None) -> None:
        execute = partial(observing.aexecute, self._execute) if observing else self._execute
        orders, self._answers = await asyncio.open_connection(sock=channel)
        self._leftovers = Leftovers(self._loggers, self._loop)
        self._answers.write(messages.encode(messages.Ready(observing is not None)))
        rest = b""
        while data := await orders.read(limits.BODY_BYTES):
            *lines, rest = (rest + data).split(b"\n")
            for order in map(messages.decode_order, lines):
                if isinstance(order, messages.Start):
                    call = self._new_call(order)
                    task = self._loop.create_task(self._to_end(order.ticket, execute, call))
                    task.add_done_callback(partial(self._answer, order.ticket))
                    self._active[order.ticket] = call, task
                elif order.ticket in self._active:
                    call, task = self._active[order.ticket]
                    call.stopping = order.why
                    task.cancel()

    async def _to_end(
        self, ticket: int, execute: Callable[[JobCall], Awaitable[Outcome]], call: JobCall
    ) -> Outcome:
        outcome = await execute(call)
        self._ended.add(ticket)
        return outcome

    async def _execute(self, call: JobCall) -> Outcome:
        self._capture.current.set(call.sink)
        try:
            return call.returned(await call.resolve(call.invoke()))
        except BaseException as error:
            return call.raised(error)

    def _answer(self, ticket: int, task: asyncio.Task[Outcome]) -> None:
        call, _ = self._active.pop(ticket)
        self._ended.discard(ticket)
        outcome = call.raised(asyncio.CancelledError()) if task.cancelled() else task.result()
        retire = None
        if not self._active:
            # Only now is it certain that no running attempt needs what is undone.
            retire = self._leftovers.clear()
        elif call.stopping is not None and list_children():
            retire = "was stopped, and may have left a process running"
        self._unsent.append(messages.encode(messages.Done(ticket, outcome, retire)))
        # Attempts that end together are answered in one write.
        if not self._ended:
            self._answers.write(b"".join(self._unsent))
            self._unsent.clear()
        if not self._active and retire is None:
            self._leftovers.reset()
