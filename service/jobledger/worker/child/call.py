"""Calls a job's function, and turns its result or exception into an outcome."""

import inspect
import logging
import traceback
from collections.abc import Callable, Iterator
from contextlib import AsyncExitStack, ExitStack
from pathlib import Path
from types import CoroutineType
from typing import Any

from jobledger.jobs import middleware
from jobledger.jobs.catalog import Catalog, Job
from jobledger.jobs.context import Context, Retry, Snooze, Suspended
from jobledger.model import limits, text
from jobledger.model.lifecycle import Ending, Outcome
from jobledger.model.run import Error
from jobledger.worker.child.capture import NoteSender, Sink
from jobledger.worker.child.exchange import AttemptLink, RequestSender
from jobledger.worker.child.results import describe, jsonable
from jobledger.worker.masking import masker
from jobledger.worker.messages import Start, Stopping

_PACKAGE = Path(__file__).parents[2]
_NO_RESULT = Outcome("succeeded")
_SUSPENDED = Outcome("suspended")
_STOPS: dict[Stopping, tuple[str, str]] = {
    "soft_time_limit": ("SoftTimeLimit", "the attempt reached its soft time limit"),
    "canceled": ("Canceled", "the attempt was told to stop"),
}


def needs_loop(result: Any) -> bool:
    """Whether `result` stands for work that has yet to run on the event loop."""
    return result is not None and (inspect.isawaitable(result) or inspect.isasyncgen(result))


class JobCall:
    """Calls the job for one attempt, and turns its return or its exception into an outcome."""

    def __init__(
        self, catalog: Catalog, pipe: NoteSender, exchange: RequestSender, start: Start
    ) -> None:
        self.sink = Sink(pipe, start.ticket, start.attempt, masker(start.secrets))
        self.stopping: Stopping | None = None
        self.observed = start.observed
        self.sent_at = start.sent_at
        # Only for observers, since it keeps the job's variables alive.
        self.exception: BaseException | None = None
        self._catalog = catalog
        self._start = start
        self._exchange = exchange
        self._link: AttemptLink | None = None

    def invoke(self, wait: Callable[[Any], Any] | None = None) -> Any:
        """Calls the function inside the middleware. What it returns may still need `resolve`.

        `wait` runs a coroutine that a plain function returns, so that it ends inside them too.
        """
        job = self._catalog.get(self._start.job)
        if self._start.preview:
            # A deploy may have taken the option away since the submit.
            job.require_preview()
        # A webhook is not the application's code, and may be the alert that it is down.
        if not self._catalog.middleware or job.kind == "webhook":
            return self._call(job, None if job.context is None else self._context())
        context = self._context()
        if wait is None or inspect.iscoroutinefunction(job.function):
            return self._call_in_task(job, context)
        with ExitStack() as stack:
            middleware.enter(stack, self._catalog.middleware, context)
            result = self._call(job, context)
            return jsonable(wait(result) if needs_loop(result) else result)

    async def _call_in_task(self, job: Job, context: Context) -> Any:
        async with AsyncExitStack() as stack:
            await middleware.aenter(stack, self._catalog.middleware, context)
            return jsonable(await self.resolve(self._call(job, context)))

    def _call(self, job: Job, context: Context | None) -> Any:
        arguments = job.parameters.arguments(self._start.params)
        if job.context is not None:
            arguments[job.context] = context
        return job.function(**arguments)

    def _context(self) -> Context:
        start = self._start
        context = Context(start.run_id, start.attempt, preview=start.preview)
        context.job = start.job
        context.log = logging.getLogger(f"job.{start.job}")
        context._link = self._link = AttemptLink(self._exchange, self.sink, start.ticket)
        if start.checkpoint != text.NULL:
            context.checkpoint = text.parse_json(start.checkpoint)
        return context

    async def resolve(self, result: Any) -> Any:
        """Runs a coroutine or async generator to its end, however many decorators wrap it."""
        if isinstance(result, CoroutineType):
            result = await result
        while result is not None and needs_loop(result):
            result = [it async for it in result] if inspect.isasyncgen(result) else await result
        return result

    def returned(self, result: Any) -> Outcome:
        """Raises what a generator in the result raises, since reading it runs job code."""
        plain = None if result is None else jsonable(result)
        self.sink.flush()
        if self._link is not None and self._link.told_to_stop and self.stopping is None:
            # The stop was swallowed, or ended only a thread. Either way the work is unfinished.
            return _SUSPENDED
        if plain is None:
            return _NO_RESULT
        masked = self.sink.masker.value(plain)
        return Outcome("succeeded", text.lenient_json(masked, limits.RESULT_BYTES))

    def raised(self, error: BaseException) -> Outcome:
        if isinstance(error, SystemExit) and error.code in (0, None) and self.stopping is None:
            return self.returned(None)
        self.sink.flush()
        if self.observed is not None:
            self.exception = error
        leaves = list(_leaves(error))
        causes = [it for it in leaves if not isinstance(it, Snooze | Suspended)]
        if not causes and self.stopping is None:
            snoozes = [it.seconds for it in leaves if isinstance(it, Snooze)]
            return Outcome("snoozed", delay=max(snoozes)) if snoozes else _SUSPENDED
        causes = causes or leaves
        # One error that is not worth a retry decides for its whole group.
        fatal = [it for it in causes if not self._retries(it)]
        cause = (fatal or causes)[0]
        kind, message = type(cause).__name__, describe(cause, str)
        if len(causes) > 1:
            message = f"{message} (and {len(causes) - 1} more in its group)".lstrip()
        ending: Ending = "error"
        if self.stopping is not None:
            ending = self.stopping
            if not isinstance(error, Exception):
                kind, message = _STOPS[self.stopping]
        elif not fatal or self._retries(error):
            ending = "retry"
        message = text.storable(self.sink.masker.text(message), limits.ERROR_BYTES)
        delays = [it.delay for it in causes if isinstance(it, Retry) and it.delay is not None]
        failure = Error(text.name(kind), message, self._traceback(error))
        return Outcome(ending, error=failure, delay=max(delays, default=None))

    def _retries(self, error: BaseException) -> bool:
        job = self._catalog.jobs.get(self._start.job)
        return isinstance(error, Retry) or (job is not None and job.options.retries(error))

    def _traceback(self, error: BaseException) -> str:
        report = traceback.TracebackException.from_exception(error)
        report.stack[:] = [f for f in report.stack if not Path(f.filename).is_relative_to(_PACKAGE)]
        # Each part is cut first, so that a huge message cannot push out the frames.
        parts = (
            text.storable(self.sink.masker.text(part), limits.ERROR_BYTES // 4)
            for part in report.format()
        )
        return text.storable("".join(parts).rstrip(), limits.ERROR_BYTES, keep_end=True)


def _leaves(error: BaseException) -> Iterator[BaseException]:
    """The exceptions inside a group, such as a `TaskGroup` raises, or else the error itself."""
    if isinstance(error, BaseExceptionGroup):
        for member in error.exceptions:
            yield from _leaves(member)
    else:
        yield error
