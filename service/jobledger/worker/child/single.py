"""The main loop of a child that executes one attempt at a time. A signal stops the attempt."""

import _signal  # type: ignore[import-not-found]
import asyncio
import contextvars
import os
import signal
import socket
import threading
import time
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from jobledger.jobs.context import Canceled, SoftTimeLimit
from jobledger.model.lifecycle import Outcome
from jobledger.worker import messages
from jobledger.worker.child.call import JobCall, needs_loop
from jobledger.worker.child.capture import Capture
from jobledger.worker.child.leftovers import Leftovers
from jobledger.worker.child.loggers import Loggers
from jobledger.worker.child.observing import Observing

_SIGNALS = (signal.SIGUSR1, signal.SIGTERM)
# The main thread, and the one that listens to the worker.
_OWN_THREADS = 2


class Single:
    """Executes attempts one after another, and cleans up the process after each."""

    def __init__(
        self,
        new_call: Callable[[messages.Start], JobCall],
        capture: Capture,
        loggers: Loggers,
        loop: asyncio.AbstractEventLoop,
    ) -> None:
        self._new_call = new_call
        self._capture = capture
        self._loop = loop
        self._pid = os.getpid()
        # Set only while job code runs, which is the only time that a signal may raise.
        self._call: JobCall | None = None
        self._task: asyncio.Task[Any] | None = None
        # The latest signal that came while no job code ran, and when.
        self._early: tuple[int, int] | None = None
        self._on_signal = self._stop
        self._catch_signals()
        self._leftovers = Leftovers(loggers, loop)
        os.register_at_fork(after_in_child=_detach_fork)

    def serve(
        self, channel: socket.socket, orders: Iterable[bytes], observing: Observing | None
    ) -> None:
        execute = partial(observing.execute, self._execute) if observing else self._execute
        channel.sendall(messages.encode(messages.Ready(observing is not None)))
        for line in orders:
            start = messages.decode_order(line)
            assert isinstance(start, messages.Start)
            call = self._new_call(start)
            # In a copy, so that the context variables that a job sets end with its run.
            outcome = contextvars.copy_context().run(execute, call)
            if os.getpid() != self._pid:
                # The job forked, and its copy has returned here.
                os._exit(0)
            retire = self._leftovers.clear()
            call.sink.flush()
            secrets_remain = bool(start.secrets) and threading.active_count() > _OWN_THREADS
            done = messages.Done(start.ticket, outcome, retire, secrets_remain)
            channel.sendall(messages.encode(done))
            if retire is None:
                self._leftovers.reset()
                self._catch_signals()

    def _execute(self, call: JobCall) -> Outcome:
        self._capture.current.set(call.sink)
        try:
            try:
                self._call = call
                if self._early is not None:
                    self._heed_early_signal(call, *self._early)
                result = call.invoke(self._wait)
                if needs_loop(result):
                    result = self._wait(result)
                return call.returned(result)
            finally:
                self._call = None
        except BaseException as error:
            self._call = None
            return call.raised(error)

    def _wait(self, result: Any) -> Any:
        assert self._call is not None
        return self._loop.run_until_complete(self._await(self._call, result))

    async def _await(self, call: JobCall, result: Any) -> Any:
        self._task = asyncio.current_task()
        try:
            return await call.resolve(result)
        finally:
            self._task = None

    def _catch_signals(self) -> None:
        """Again after each job, since C code can replace a handler without Python's knowledge."""
        for number in _SIGNALS:
            # The public `signal.signal` is this call, and then a slow conversion of its result.
            _signal.signal(number, self._on_signal)

    def _heed_early_signal(self, call: JobCall, number: int, came_at: int) -> None:
        """Stops an attempt that was signalled after the worker sent it, and before it began."""
        self._early = None
        if came_at >= call.sent_at:
            self._stop(number, None)

    def _stop(self, number: int, _: object) -> None:
        if self._call is None:
            self._early = number, time.monotonic_ns()
            return
        soft = number == signal.SIGUSR1
        self._call.stopping = "soft_time_limit" if soft else "canceled"
        if self._task is None:
            raise SoftTimeLimit if soft else Canceled
        self._loop.call_soon_threadsafe(self._task.cancel)


def _detach_fork() -> None:
    """Gives a job's fork the default signals, and a loop that shares no sockets with this one."""
    for number in _SIGNALS:
        signal.signal(number, signal.SIG_DFL)
    asyncio.set_event_loop_policy(type(asyncio.get_event_loop_policy())())
