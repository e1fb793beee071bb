"""Captures a job's output and progress, and sends them to the worker tagged with their attempt."""

import io
import os
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import ContextVar
from typing import Any, Protocol

from jobledger.model import limits
from jobledger.model.logs import log_line
from jobledger.model.run import Progress
from jobledger.worker import messages
from jobledger.worker.masking import NO_SECRETS, Masker
from jobledger.worker.output import last_drawn

# Text without a line break is sent once it is this long, so that memory stays bounded.
_LONGEST_UNFINISHED = 16 * limits.LOG_LINE_BYTES
# The attribute of a thread that holds the sink of the attempt that started it.
_SINK = "_jobledger_sink"


class NoteSender(Protocol):
    def send(self, note: messages.Note) -> None: ...


class Pipe:
    """Sends notes to the worker, whole, from any thread."""

    def __init__(self, marker: str) -> None:
        # A descriptor of its own, since a job may redirect 1 and 2.
        self._descriptor = os.dup(1)
        self._marker = marker.encode()
        self._new_lock()
        os.register_at_fork(after_in_child=self._new_lock)

    def send(self, note: messages.Note) -> None:
        data = self._marker + messages.encode(note)
        with self._lock:
            while data:
                data = data[os.write(self._descriptor, data) :]

    def _new_lock(self) -> None:
        self._lock = threading.RLock()


class Sink:
    """Masks one attempt's output, splits it into lines and sends them to the worker."""

    def __init__(self, pipe: NoteSender, ticket: int, attempt: int, masker: Masker) -> None:
        self.masker = masker
        self._pipe = pipe
        self._ticket = ticket
        self._attempt = attempt
        self._unfinished: dict[tuple[str, int], str] = {}

    def line(self, level: str, logger: str, message: str, *, unfinished: bool = False) -> None:
        now = time.time_ns() // 1000
        line = log_line(now, level, logger, self.masker.text(message), self._attempt)
        self._pipe.send(messages.Note(self._ticket, line, unfinished=unfinished))

    def progress(self, done: int | float, total: int | float | None) -> None:
        self._pipe.send(messages.Note(self._ticket, progress=Progress(done, total)))

    def write(self, stream: str, text: str) -> None:
        # `print` writes its text and its line break apart, so each thread has a line of its own.
        key = stream, threading.get_ident()
        *lines, rest = (self._unfinished.pop(key, "") + self.masker.text(text)).split("\n")
        for line in lines:
            self.line("INFO", stream, last_drawn(line, "\r"))
        if redrawn := "\r" in rest:
            rest = last_drawn(rest, "\r") + "\r" * rest.endswith("\r")
        if len(rest) > _LONGEST_UNFINISHED:
            self.line("INFO", stream, rest)
        elif rest:
            self._unfinished[key] = rest
            if redrawn:
                self.show_unfinished(stream)

    def show_unfinished(self, stream: str) -> None:
        """Tells the worker of this thread's open line, which a crash then cannot lose."""
        if rest := self._unfinished.get((stream, threading.get_ident())):
            self.line("INFO", stream, rest.removesuffix("\r"), unfinished=True)

    def flush(self) -> None:
        while self._unfinished:
            (stream, _), rest = self._unfinished.popitem()
            self.line("INFO", stream, rest.removesuffix("\r"))


class Capture:
    """Takes over this process's standard streams, and knows which attempt is writing.

    Code writes for the attempt that started its task or thread, or gave it to a thread pool. So
    what outlives an attempt never writes into the log of another.
    """

    def __init__(self, marker: str) -> None:
        self.pipe = Pipe(marker)
        self.current: ContextVar[Sink] = ContextVar("sink")
        # True while text for the streams is dropped.
        self.muted = ContextVar("muted", default=False)
        self._nobody = Sink(self.pipe, 0, 0, NO_SECRETS)
        sys.stdin = _Stream(_Descriptor(0, "r", closefd=False), "utf-8")
        sys.stdout, sys.stderr = Output(self, "stdout", 1), Output(self, "stderr", 2)
        self._follow_threads()

    @property
    def sink(self) -> Sink:
        return self.current.get(None) or getattr(threading.current_thread(), _SINK, self._nobody)

    def _follow_threads(self) -> None:
        """Wraps the two ways to hand work to a thread, since neither passes context variables."""
        start, submit = threading.Thread.start, ThreadPoolExecutor.submit

        def start_for_attempt(thread: threading.Thread) -> None:
            setattr(thread, _SINK, self.sink)
            start(thread)

        def submit_for_attempt(
            pool: ThreadPoolExecutor, function: Callable[..., Any], /, *args: Any, **kwargs: Any
        ) -> Future[Any]:
            sink = self.sink

            def work() -> Any:
                self.current.set(sink)
                return function(*args, **kwargs)

            return submit(pool, work)

        threading.Thread.start = start_for_attempt  # type: ignore[method-assign, assignment]
        ThreadPoolExecutor.submit = submit_for_attempt  # type: ignore[method-assign, assignment]


class _Descriptor(io.FileIO):
    """A standard stream's `buffer`, which stays open when a job's wrapper around it is dropped."""

    def close(self) -> None:
        """The next job needs it."""


class _Stream(io.TextIOWrapper):
    """A standard stream that a job cannot close or take apart."""

    def close(self) -> None:
        """The next job needs it."""

    def detach(self) -> Any:
        return self.buffer


class Output(_Stream):
    """Sends text to the current sink. Its `buffer` and `fileno` are real, for subprocesses."""

    def __init__(self, capture: Capture, stream: str, descriptor: int) -> None:
        super().__init__(_Descriptor(descriptor, "w", closefd=False), "utf-8")
        self._capture = capture
        self._stream = stream

    def write(self, text: str) -> int:
        if not isinstance(text, str):
            raise TypeError(f"write() argument must be str, not {type(text).__name__}")
        if not self._capture.muted.get():
            self._capture.sink.write(self._stream, text)
        return len(text)

    def flush(self) -> None:
        self._capture.sink.show_unfinished(self._stream)
