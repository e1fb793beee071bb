"""Copies `logging` records into the run's log, and undoes a run's changes to the loggers."""

import logging
import threading
from collections.abc import Iterable, Mapping
from operator import attrgetter
from typing import Any

from jobledger.config.log_levels import Levels
from jobledger.worker.child.capture import Capture

_FIELDS = ("level", "disabled", "propagate", "handlers", "filters")
_read = attrgetter(*_FIELDS)
_UNCONFIGURED: tuple[Any, ...] = (logging.NOTSET, False, True, [], [])
_format = logging.Formatter().format


class _JobLogger(logging.Logger):
    """The class of `ctx.log`, which an application's `dictConfig` does not silence in passing."""

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, False if name == "disabled" else value)

    def getEffectiveLevel(self) -> int:
        for logger in _lineage(self):
            if logger.level:
                return logger.level
        return min(logging.root.level, logging.INFO)


class Loggers:
    """Saves this process's logging configuration, and restores it after each run."""

    def __init__(self, capture: Capture) -> None:
        self._levels = Levels()
        self._named: set[str] = set()
        self._saved: dict[logging.Logger, tuple[Any, ...]] = {}
        self._names_seen = 0
        # The operator's levels arrive on a thread.
        self._lock = threading.Lock()
        logging.root.setLevel(logging.INFO)
        logging.captureWarnings(True)
        _copy_records(capture)

    def adopt_configuration(self, jobs: Iterable[str]) -> None:
        """Takes what the imported modules have configured as the start of every run."""
        for job in jobs:
            logger = logging.getLogger(f"job.{job}")
            logger.__class__, logger.disabled = _JobLogger, False
        # Without a handler, `logging.info()` would add one in every run.
        logging.root.addHandler(logging.NullHandler())
        self._save(logging.root)
        self._find_new(keep=True)

    def set_levels(self, levels: Mapping[str, int]) -> None:
        """Applies the operator's log level file."""
        if "root" in levels:
            levels = {"job": levels["root"], **levels}
        with self._lock:
            self._levels.apply(levels)
            for logger in map(logging.getLogger, self._named | levels.keys()):
                self._saved[logger] = logger.level, *self._saved.get(logger, _UNCONFIGURED)[1:]
            self._named = set(levels)

    def restore(self, *, imported: bool) -> bool:
        """Undoes a run's changes. False if that is not safe, and the child must be replaced.

        A handler that was removed has probably been closed. A module that the run `imported` keeps
        its own new loggers, and would not repeat its changes to the others.
        """
        with self._lock:
            if len(logging.root.manager.loggerDict) != self._names_seen or imported:
                self._find_new(keep=imported)
            if list(map(_read, self._saved)) == list(self._saved.values()):
                return True
            for logger, saved in self._saved.items():
                if _read(logger) != saved:
                    level, logger.disabled, logger.propagate, handlers, filters = saved
                    if imported or any(it not in logger.handlers for it in handlers):
                        return False
                    logger.handlers, logger.filters = handlers[:], filters[:]
                    logger.setLevel(level)
            return True

    def _find_new(self, *, keep: bool) -> None:
        known = list(logging.root.manager.loggerDict.values())
        self._names_seen = len(known)
        for logger in known:
            if isinstance(logger, logging.Logger) and logger not in self._saved:
                if keep:
                    self._save(logger)
                else:
                    self._saved[logger] = _UNCONFIGURED

    def _save(self, logger: logging.Logger) -> None:
        *plain, handlers, filters = _read(logger)
        self._saved[logger] = *plain, handlers[:], filters[:]


def _copy_records(capture: Capture) -> None:
    """Wraps `Logger.callHandlers`, since `dictConfig` and `basicConfig` would remove a handler."""
    call_handlers = logging.Logger.callHandlers
    report_error = logging.Handler().handleError

    def copy_and_handle(self: logging.Logger, record: logging.LogRecord) -> None:
        if not isinstance(self, _JobLogger) and not all(it.propagate for it in _lineage(self)):
            return call_handlers(self, record)
        try:
            capture.sink.line(record.levelname, record.name, _format(record))
        except Exception:
            report_error(record)
        # The application's console handler would write the line a second time.
        token = capture.muted.set(True)
        try:
            return call_handlers(self, record)
        finally:
            capture.muted.reset(token)

    logging.Logger.callHandlers = copy_and_handle  # type: ignore[method-assign]


def _lineage(logger: logging.Logger) -> Iterable[logging.Logger]:
    """The logger and its ancestors, without the root."""
    while logger.parent is not None:
        yield logger
        logger = logger.parent
