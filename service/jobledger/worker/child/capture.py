"""Turns `print`, `logging` and `ctx.progress` into notes for the worker."""

import io
import logging
import os
import sys
import threading
import time
from contextvars import ContextVar

from jobledger.model import limits
from jobledger.model.logs import log_line
from jobledger.model.run import Progress
from jobledger.worker import messages
from jobledger.worker.masking import NO_SECRETS, Masker

# Text without a line break is sent once it is this long, so that memory stays bounded.
_LONGEST_UNFINISHED = 16 * limits.LOG_LINE_BYTES


class Pipe:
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
    """Where one attempt's output goes."""

    def __init__(self, pipe: Pipe, ticket: int, attempt: int, masker: Masker) -> None:
        self.masker = masker
        self._pipe = pipe
        self._ticket = ticket
        self._attempt = attempt
        self._unfinished: dict[tuple[str, int], str] = {}

    def line(self, level: str, logger: str, message: str) -> None:
        now = time.time_ns() // 1000
        line = log_line(now, level, logger, self.masker.text(message), self._attempt)
        self._pipe.send(messages.Note(self._ticket, line))

    def progress(self, done: int | float, total: int | float | None) -> None:
        self._pipe.send(messages.Note(self._ticket, progress=Progress(done, total)))

    def write(self, stream: str, text: str) -> None:
        # `print` writes its text and its line break apart, so each thread has a line of its own.
        key = stream, threading.get_ident()
        *lines, rest = (self._unfinished.pop(key, "") + self.masker.text(text)).split("\n")
        if len(rest) > _LONGEST_UNFINISHED:
            lines.append(rest)
        elif rest:
            self._unfinished[key] = rest
        for line in lines:
            self.line("INFO", stream, line.removesuffix("\r"))

    def flush(self) -> None:
        while self._unfinished:
            (stream, _), rest = self._unfinished.popitem()
            self.line("INFO", stream, rest)


class Capture(logging.Handler):
    """Takes over this process's standard streams and root logger."""

    def __init__(self, marker: str) -> None:
        super().__init__()
        self.pipe = Pipe(marker)
        self.nobody = Sink(self.pipe, 0, 0, NO_SECRETS)
        # The sink of a shared attempt follows its task; any other has the whole process.
        self.of_task: ContextVar[Sink] = ContextVar("sink")
        self.of_process = self.nobody
        sys.stdout, sys.stderr = _Stream(self, "stdout", 1), _Stream(self, "stderr", 2)
        logging.basicConfig(handlers=[self], level=logging.INFO, format="%(message)s")
        logging.captureWarnings(True)

    @property
    def sink(self) -> Sink:
        return self.of_task.get(self.of_process)

    def emit(self, record: logging.LogRecord) -> None:
        try:
            self.sink.line(record.levelname, record.name, self.format(record))
        except Exception:
            self.handleError(record)


class _Stream(io.TextIOWrapper):
    """Its `buffer` and `fileno` are the real ones, for subprocesses and binary output."""

    def __init__(self, capture: Capture, stream: str, descriptor: int) -> None:
        super().__init__(io.FileIO(descriptor, "w", closefd=False), "utf-8")
        self._capture = capture
        self._stream = stream

    def write(self, text: str) -> int:
        if not isinstance(text, str):
            raise TypeError(f"write() argument must be str, not {type(text).__name__}")
        self._capture.sink.write(self._stream, text)
        return len(text)

    def close(self) -> None:
        """The next job needs it."""
