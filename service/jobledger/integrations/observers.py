"""Tells OpenTelemetry and Sentry of each attempt, in a process that has set them up."""

import logging
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Protocol

from msgspec import Struct

from jobledger.jobs import tracing
from jobledger.model.lifecycle import Outcome
from jobledger.model.run import Run, TraceContext

log = logging.getLogger("jobledger")

# Takes an attempt's outcome, whose secrets are masked, and the exception behind it if there is one.
Report = Callable[[Outcome, BaseException | None], None]


class Observed(Struct, frozen=True, array_like=True, gc=False):
    """The facts about an attempt that go into its span and its Sentry event."""

    run_id: str
    job: str
    queue: str
    attempt: int
    worker: str
    trace: TraceContext | None
    waiting_since: int
    started_at: int
    retries_left: bool
    preview: bool = False


class Observer(Protocol):
    def watch(self, attempt: Observed) -> AbstractContextManager[Report]:
        """Goes around the attempt, in its own context."""

    def flush(self) -> None:
        """Blocks until all that was recorded is sent."""


def observed(run: Run) -> Observed:
    """Describes the current attempt of a running run."""
    started_at = run.attempt_started_at or run.created_at
    waits = (it for it in run.timeline if it.attempt == run.attempt - 1 and it.state != "running")
    return Observed(
        *(run.id, run.job, run.queue, run.attempt, run.worker or "", run.trace),
        waiting_since=next((it.time for it in waits), started_at),
        started_at=started_at,
        retries_left=run.failures <= run.policy.max_retries,
        preview=run.preview,
    )


def uses_sentry() -> bool:
    return "sentry_sdk" in sys.modules and sys.modules["sentry_sdk"].is_initialized()


def in_use() -> list[Observer]:
    """Returns an observer for each SDK that is set up. Call it after the jobs are imported."""
    found: list[Observer] = []
    if (tracer := tracing.tracer()) is not None:
        from jobledger.integrations.opentelemetry import Spans

        found.append(Spans(tracer))
    if uses_sentry():
        from jobledger.integrations.sentry import Errors

        found.append(Errors())
    return found


@contextmanager
def watching(observers: Sequence[Observer], attempt: Observed) -> Iterator[Report]:
    """Wraps an attempt in all observers. One that fails does not fail the attempt."""
    reports: list[Report] = []

    def report(outcome: Outcome, error: BaseException | None) -> None:
        for each in reports:
            with _logging_failure():
                each(outcome, error)

    with ExitStack() as stack:
        for observer in observers:
            with _logging_failure():
                reports.append(stack.enter_context(observer.watch(attempt)))
        yield report


@contextmanager
def _logging_failure() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        log.warning("tracing or error reporting failed: %s: %s", type(error).__name__, error)
