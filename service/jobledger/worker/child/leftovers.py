"""Cleans up a reused child after each run. docs/reference/jobs.md has the same list for users.

- Kept: modules, their globals and connections, the event loop, and a bounded number of threads.
- Restored: the process-wide settings below, descriptors 0 to 2, timers and the loggers.
- Replaces the child: a process or asyncio task that still runs, too many threads or open files, a
  closed loop, and a setting that cannot be put back.

Every run pays for one reading of each setting, so a reading is a single call of C code.
"""

import _signal  # type: ignore[import-not-found]
import asyncio
import contextlib
import gc
import locale
import logging
import os
import resource
import signal
import socket
import sys
import threading
import time
import warnings
from collections.abc import Callable
from functools import partial
from operator import attrgetter, call
from typing import Any, NamedTuple

from jobledger.worker.child.capture import Output
from jobledger.worker.child.loggers import Loggers
from jobledger.worker.child.supervisor import reap_children

# Room for a few thread pools at module level.
_MORE_THREADS = 64
# A shared child's loop never pauses, so its clients may keep background tasks there.
_MORE_SHARED_TASKS = 1000
_TASKS_FINISH_SECONDS = 0.05
_TASKS_CANCEL_SECONDS = 1

_SIGNALS = [int(it) for it in signal.Signals if it < 32 and it.name not in ("SIGKILL", "SIGSTOP")]
_LIMITS = ("AS", "CPU", "DATA", "FSIZE", "NOFILE", "NPROC")
_STREAMS = ("stdin", "stdout", "stderr")


class _Setting(NamedTuple):
    name: str
    read: Callable[[], Any]
    # None if a change cannot be undone.
    write: Callable[[Any], object] | None


class _Saved:
    """Some settings, with the values that they had at first."""

    def __init__(self, settings: list[_Setting]) -> None:
        self._settings = {setting.name: setting for setting in settings}
        self._readers = [setting.read for setting in settings]
        # Only this reading is copied, so that a reader can return the live container.
        self._values = [
            it.copy() if type(it) in (dict, list) else it for it in map(call, self._readers)
        ]

    def changed(self) -> dict[str, Any]:
        """The first value of each setting that now has another, by name."""
        if (now := list(map(call, self._readers))) == self._values:
            return {}
        found = zip(self._settings, self._values, now, strict=True)
        return {name: first for name, first, value in found if value != first}

    def restore(self) -> str | None:
        """Returns the name of a setting that cannot be put back, if one has changed."""
        for name, value in self.changed().items():
            if (write := self._settings[name].write) is None:
                return name
            write(value)
        return None


class Leftovers:
    """Remembers this process as it is before the first run, and returns it to that state."""

    def __init__(self, loggers: Loggers, loop: asyncio.AbstractEventLoop) -> None:
        self._loggers = loggers
        self._loop = loop
        self._decisive = _Saved(_decisive_settings())
        self._harmless = _Saved(_harmless_settings(loop))
        self._descriptors = [(os.dup(number), number) for number in range(3)]
        self._umask = os.umask(0o077)
        os.umask(self._umask)
        self._path = sys.path[:]
        self._modules = len(sys.modules)
        self._most_threads = threading.active_count() + _MORE_THREADS
        self._most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 2
        self._tasks = asyncio.all_tasks(loop)
        self._set_loop = asyncio.get_event_loop_policy().set_event_loop
        if not self._tasks and loop.get_task_factory() is None:
            loop.set_task_factory(_first_task)

    def clear(self) -> str | None:
        """Cleans up what the ended run's outcome must wait for. Call `reset` after it.

        Returns why the child must be replaced, if it must.
        """
        try:
            return self._restore() or self._still_running()
        except Exception as error:
            return f"changed the process in a way that cannot be undone ({type(error).__name__})"

    def reset(self) -> None:
        """Restores what can always be restored, while the worker stores the outcome."""
        os.umask(self._umask)
        self._harmless.restore()
        self._set_loop(self._loop)
        # After the streams, since dropping a job's own stream may close its descriptor.
        for copy, number in self._descriptors:
            os.dup2(copy, number)
        if sys.path != self._path:
            # Added folders stay for the modules that came from them, but shadow nothing.
            sys.path[:] = self._path = list(dict.fromkeys(self._path + sys.path))

    def _restore(self) -> str | None:
        signal.alarm(0)
        _flush_streams()
        imported, self._modules = len(sys.modules) != self._modules, len(sys.modules)
        # A module's setup runs only once, so undoing it would break the module's next user.
        if imported and "the environment" in self._harmless.changed():
            return "imported a module and changed the environment"
        if name := self._decisive.restore():
            return f"changed {name}"
        if not self._loggers.restore(imported=imported):
            return "configured logging"
        return None

    def _still_running(self) -> str | None:
        if self._loop.is_closed():
            return "closed the event loop"
        if self._loop.is_running():
            if len(asyncio.all_tasks(self._loop)) > len(self._tasks) + _MORE_SHARED_TASKS:
                return "left too many asyncio tasks"
        elif self._loop.get_task_factory() is not _first_task and self._cancel_tasks():
            return "left an asyncio task running"
        if reap_children():
            return "left a process running"
        if threading.active_count() > self._most_threads:
            return "left too many threads"
        # A new descriptor gets the lowest free number.
        os.close(lowest_free := os.dup(self._descriptors[0][0]))
        return "left too many files open" if lowest_free > self._most_files > 0 else None

    def _cancel_tasks(self) -> bool:
        """Says whether a task had to be canceled. It would otherwise resume during a later run.

        It may be the background task of a module's client, which is then of no more use.
        """
        if not (tasks := asyncio.all_tasks(self._loop) - self._tasks):
            return False
        asyncio.set_event_loop(self._loop)
        self._loop.run_until_complete(asyncio.wait(tasks, timeout=_TASKS_FINISH_SECONDS))
        if not (tasks := asyncio.all_tasks(self._loop) - self._tasks):
            return False
        for task in tasks:
            task.cancel()
        self._loop.run_until_complete(asyncio.wait(tasks, timeout=_TASKS_CANCEL_SECONDS))
        return True


def _first_task(loop: asyncio.AbstractEventLoop, code: Any, **options: Any) -> asyncio.Task[Any]:
    """The task factory of a loop that has never had a task, which spares the search for them."""
    if loop.get_task_factory() is _first_task:
        loop.set_task_factory(None)
    return asyncio.Task(code, loop=loop, **options)


def _decisive_settings() -> list[_Setting]:
    """Those that may prove impossible to put back, or that hold output of the run."""
    limits = {name: getattr(resource, f"RLIMIT_{name}") for name in _LIMITS}
    home = os.getcwd()  # noqa: PTH109
    return [
        _Setting("the streams", partial(attrgetter(*_STREAMS), sys), _write_streams),
        _Setting("the working directory", _directory, lambda _: os.chdir(home)),
        *(
            _Setting(name, partial(resource.getrlimit, it), partial(resource.setrlimit, it))
            for name, it in limits.items()
        ),
        _Setting("the process's priority", partial(os.getpriority, os.PRIO_PROCESS, 0), None),
        _Setting("the process's user", os.geteuid, None),
    ]


def _harmless_settings(loop: asyncio.AbstractEventLoop) -> list[_Setting]:
    # `_signal` and `environ._data` are private. Their public forms convert every value that they
    # read, which would take longer than all the rest of a short run.
    mask = partial(_signal.pthread_sigmask, signal.SIG_BLOCK, ())
    return [
        _Setting(
            "signal handlers",
            lambda: list(map(_signal.getsignal, _SIGNALS)),
            partial(_write_handlers, loop),
        ),
        _Setting("the signal mask", mask, _write_mask),
        _Setting("the environment", partial(attrgetter("environ._data"), os), _write_environment),
        _Setting("sys.argv", partial(getattr, sys, "argv"), lambda it: setattr(sys, "argv", it[:])),
        _Setting("warning filters", partial(getattr, warnings, "filters"), _write_warning_filters),
        _Setting(
            "logging.disable", partial(getattr, logging.root.manager, "disable"), logging.disable
        ),
        _Setting("the socket timeout", socket.getdefaulttimeout, socket.setdefaulttimeout),
        _Setting("the recursion limit", sys.getrecursionlimit, sys.setrecursionlimit),
        _Setting(
            "garbage collection", gc.isenabled, lambda on: (gc.enable if on else gc.disable)()
        ),
        _Setting("the trace function", sys.gettrace, sys.settrace),
        _Setting("the loop policy", asyncio.get_event_loop_policy, asyncio.set_event_loop_policy),
        _Setting("the locale", *[partial(locale.setlocale, locale.LC_ALL)] * 2),
    ]


def _directory() -> str | None:
    try:
        return os.getcwd()  # noqa: PTH109
    except FileNotFoundError:
        return None


def _flush_streams() -> None:
    """Empties a buffered stream of the job's own, whose text would reach a later run's log."""
    for stream in (sys.stdout, sys.stderr):
        if type(stream) is not Output:
            with contextlib.suppress(Exception):
                stream.flush()


def _write_streams(streams: tuple[Any, ...]) -> None:
    for name, stream in zip(_STREAMS, streams, strict=True):
        setattr(sys, name, stream)


def _write_handlers(loop: asyncio.AbstractEventLoop, handlers: list[Any]) -> None:
    # These timers are of no use without a handler, and kill the process once it is gone.
    for timer in (signal.ITIMER_VIRTUAL, signal.ITIMER_PROF):
        signal.setitimer(timer, 0)
    for number, handler in zip(_SIGNALS, handlers, strict=True):
        if _signal.getsignal(number) != handler:
            loop.remove_signal_handler(number)
            _signal.signal(number, handler)


def _write_mask(mask: set[int]) -> None:
    # A blocked signal that is waiting was meant for the run that has ended.
    for number in signal.sigpending() - mask:
        signal.sigwait([number])
    signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _write_environment(variables: dict[bytes, bytes]) -> None:
    for name in os.environb.keys() - variables.keys():
        del os.environb[name]
    os.environb.update(variables)
    time.tzset()


def _write_warning_filters(filters: list[Any]) -> None:
    warnings.resetwarnings()
    warnings.filters = filters[:]
