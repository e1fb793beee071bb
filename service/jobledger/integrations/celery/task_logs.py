"""Collects what tasks log, and publishes it as Celery events from a thread of its own.

A task only appends to a bounded buffer, so it never waits for the broker.
"""

import contextlib
import logging
import os
import secrets
import threading
import time
from collections import deque
from typing import Any

from celery import current_app
from celery.exceptions import SoftTimeLimitExceeded

from jobledger.model import limits
from jobledger.model.reported.celery_calls import LOG_EVENT

log = logging.getLogger("jobledger.celery")

_PAUSE_SECONDS = 0.25
# Lets the rest of a `print` arrive before its first part is sent.
_GATHER_SECONDS = 0.02
_RETRY_SECONDS = 2
_TIMEOUT_SECONDS = 5
_LINES_PER_TASK = 1000
# One more than fits, so that the service marks the cut.
_LINE_LENGTH = limits.LOG_LINE_BYTES + 1
_PRINTED = "celery.redirected"
# Sizes are in characters, with this many more for each line and each task.
_OVERHEAD = 100
_BUFFER_SIZE = 4 * limits.MIB
_EVENT_SIZE = limits.MIB // 2
# Celery's own lines about a task repeat its events, and the libraries' are about its messages.
_LEFT_OUT = ("celery.app.trace", "kombu", "amqp")

# Seconds since 1970, level, logger and message.
Line = tuple[float, str, str, str]


class _Unsent:
    """The newest lines of one attempt that wait to be sent."""

    def __init__(self, task: Any) -> None:
        request = task.request
        self.about = {"uuid": request.id, "name": task.name, "retries": request.retries}
        self.lines: deque[Line] = deque()
        self._after_gap = False
        self.skipped = 0

    def append(self, line: Line) -> int:
        """Adds the line, and says by how much that grew the buffer.

        Celery logs `print(a, b)` as three records, of which the second is a space. They are joined.
        """
        before, is_gap = 0, line[2:] == (_PRINTED, " ")
        goes_on = (is_gap or self._after_gap) and line[2] == _PRINTED
        if goes_on and self.lines and self.lines[-1][2] == _PRINTED:
            start = self.lines.pop()
            before, line = _size(start), (*start[:3], (start[3] + line[3])[:_LINE_LENGTH])
        self._after_gap = is_gap
        self.lines.append(line)
        return _size(line) - before


class _Publisher:
    """Buffers one app's lines in one process, and sends them a few times a second."""

    def __init__(self, app: Any, hostname: str) -> None:
        self._app = app
        self._hostname = hostname
        self._lock = threading.Lock()
        self._unsent: dict[tuple[str, int], _Unsent] = {}
        self._size = 0
        self._wanted = threading.Event()
        self._finishing = threading.Event()
        self._dispatcher: Any = None
        self._thread = threading.Thread(target=self._run, name="jobledger-logs", daemon=True)
        self._thread.start()

    def add(self, task: Any, line: Line) -> None:
        key = task.request.id, task.request.retries
        with self._lock:
            if (unsent := self._unsent.get(key)) is None:
                if self._size > _BUFFER_SIZE:
                    return
                unsent = self._unsent[key] = _Unsent(task)
                self._size += _OVERHEAD
            lines = unsent.lines
            self._size += unsent.append(line)
            while len(lines) > _LINES_PER_TASK or (self._size > _BUFFER_SIZE and len(lines) > 1):
                self._size -= _size(lines.popleft())
                unsent.skipped += 1
        if not self._wanted.is_set():
            self._wanted.set()

    def finish(self) -> None:
        """Sends what is left, if that takes no more than a moment."""
        self._finishing.set()
        self._wanted.set()
        self._thread.join(_RETRY_SECONDS)

    def _run(self) -> None:
        last = False
        while not last:
            self._wanted.wait()
            self._finishing.wait(_GATHER_SECONDS)
            self._wanted.clear()
            last = self._finishing.is_set()
            with self._lock:
                unsent, self._unsent, self._size = self._unsent, {}, 0
            for logs in _in_events(list(unsent.values())):
                self._publish(logs)
            if self._finishing.wait(_PAUSE_SECONDS):
                self._wanted.set()

    def _publish(self, logs: list[dict[str, Any]]) -> None:
        """Tries until the broker takes it. By the id, jobledger knows a repeat."""
        id, failures = secrets.token_hex(16), 0
        while True:
            try:
                self._dispatcher = self._dispatcher or self._connect()
                self._dispatcher.send(LOG_EVENT, id=id, logs=logs)
                return
            except Exception as error:
                self._disconnect()
                # The first try may only have found that an idle connection was closed.
                if (failures := failures + 1) == 2:
                    log.warning("tasks' logs wait for the broker: %r", error)
            time.sleep(_RETRY_SECONDS if failures > 1 else 0)

    def _connect(self) -> Any:
        connection = self._app.connection_for_write(connect_timeout=_TIMEOUT_SECONDS)
        connection.ensure_connection(max_retries=0)
        return self._app.events.Dispatcher(connection, self._hostname, buffer_while_offline=False)

    def _disconnect(self) -> None:
        dispatcher, self._dispatcher = self._dispatcher, None
        with contextlib.suppress(Exception):
            dispatcher.connection.collect(socket_timeout=_TIMEOUT_SECONDS)


class _Handler(logging.Handler):
    """Hands each record that a task logs to its app's publisher."""

    def __init__(self) -> None:
        super().__init__()
        self.publishers: dict[Any, _Publisher] = {}

    def emit(self, record: logging.LogRecord) -> None:
        task: Any = current_app.current_worker_task
        if task is None or record.name.startswith(_LEFT_OUT):
            return
        app, request = task.app, task.request
        # A task without events has no run.
        if request.is_eager or not task.send_events:
            return
        if not getattr(app.events.Dispatcher, "sends_logs", False):
            return
        try:
            message = self.format(record)[:_LINE_LENGTH]
            if (publisher := self.publishers.get(app)) is None:
                publisher = self.publishers[app] = _Publisher(app, request.hostname)
            publisher.add(task, (record.created, record.levelname, record.name, message))
        except SoftTimeLimitExceeded:
            raise
        except Exception:
            self.handleError(record)


_handler = _Handler()
os.register_at_fork(after_in_child=_handler.publishers.clear)


def attach(**_: Any) -> None:
    """Adds the handler to the root logger, and to those of Celery's that do not lead there."""
    for name in ("", "celery", "celery.task", _PRINTED):
        logger = logging.getLogger(name)
        if not name or not logger.propagate:
            logger.addHandler(_handler)


def finish(**_: Any) -> None:
    while _handler.publishers:
        _handler.publishers.popitem()[1].finish()


def _size(line: Line) -> int:
    return len(line[3]) + _OVERHEAD


def _in_events(unsent: list[_Unsent]) -> list[list[dict[str, Any]]]:
    """The lines of each attempt, in parts that each make one event of a modest size."""
    events: list[list[dict[str, Any]]] = []
    room = 0
    for attempt in unsent:
        lines: list[Line] | None = None
        for line in attempt.lines:
            if room <= 0:
                events.append([])
                room, lines = _EVENT_SIZE, None
            if lines is None:
                lines = []
                events[-1].append(attempt.about | {"skipped": attempt.skipped, "lines": lines})
                attempt.skipped = 0
            lines.append(line)
            room -= _size(line)
    return events
