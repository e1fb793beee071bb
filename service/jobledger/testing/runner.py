"""`testing.run` and its variants. They call a job through the same code as a worker's child."""

import asyncio
import contextvars
import inspect
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from typing import Any, TypedDict, Unpack

from jobledger.jobs import calls
from jobledger.jobs.awaited import EndedRun
from jobledger.jobs.context import SoftTimeLimit, Suspended
from jobledger.jobs.requests import Save, as_checkpoint
from jobledger.testing.output import captured
from jobledger.testing.runs import Run
from jobledger.testing.stand_in import StandIn
from jobledger.worker.child.call import JobCall, needs_loop

# Any other exception is meant for the test, as Ctrl-C and `pytest.fail` are.
_OF_THE_JOB = (Exception, BaseExceptionGroup, Suspended, SoftTimeLimit, SystemExit)


class Options(TypedDict, total=False):
    """What `using` takes."""

    checkpoint: Any
    after: Iterable[Run | EndedRun | None]
    attempt: int
    interrupt: bool
    preview: bool


class Runner:
    """Executes jobs in this process, with the options of `testing.using`."""

    def __init__(self, **options: Unpack[Options]) -> None:
        if unknown := options.keys() - Options.__optional_keys__:
            known = ", ".join(sorted(Options.__optional_keys__))
            raise TypeError(f"testing.using takes {known}, and not {', '.join(sorted(unknown))}")
        options["after"] = self._after = [_as_ended(it) for it in options.get("after", ())]
        self._options = options
        self._first = options.get("attempt", 1)

    def using(self, **options: Unpack[Options]) -> "Runner":
        """Gives a `run` and an `arun` with these options."""
        return Runner(**self._options | options)

    def run(self, job: Callable[..., Any], /, *args: Any, **params: Any) -> Run:
        """Validates the parameters and executes the job. A failure is returned, not raised."""
        if inspect.iscoroutinefunction(job) and asyncio._get_running_loop() is not None:
            raise RuntimeError("in an async test, run an async job with `await testing.arun(...)`")
        worker = self._worker(job, args, params)
        # With a factory, it leaves the thread's current event loop alone.
        with closing(asyncio.Runner(loop_factory=asyncio.new_event_loop)) as loop:
            for call in worker.attempts(self._first):
                contextvars.copy_context().run(self._execute, worker, call, loop)
        return worker.run

    async def arun(self, job: Callable[..., Any], /, *args: Any, **params: Any) -> Run:
        """`run` for an async test. An `async def` job runs on its loop, and another in a thread."""
        if not inspect.iscoroutinefunction(job):
            return await asyncio.to_thread(self.run, job, *args, **params)
        worker = self._worker(job, args, params)
        for call in worker.attempts(self._first):
            await asyncio.create_task(self._aexecute(worker, call))
        return worker.run

    def _worker(self, job: Callable[..., Any], args: Any, kwargs: Any) -> StandIn:
        if isinstance(job, str):
            raise TypeError(f'testing.run takes the function of job "{job}", and not its name')
        _, params = calls.describe(job, args, kwargs)
        checkpoint = self._options.get("checkpoint")
        return StandIn(
            job,
            calls.as_json(params),
            None if checkpoint is None else Save(as_checkpoint(checkpoint)),
            self._after,
            interrupt=self._options.get("interrupt", False),
            preview=self._options.get("preview", False),
        )

    def _execute(self, worker: StandIn, call: JobCall, loop: asyncio.Runner) -> None:
        with self._settling(worker, call) as returned:
            if needs_loop(result := call.invoke()):
                result = loop.run(call.resolve(result), context=contextvars.copy_context())
            returned(result)

    async def _aexecute(self, worker: StandIn, call: JobCall) -> None:
        with self._settling(worker, call) as returned:
            returned(await call.resolve(call.invoke()))

    @contextmanager
    def _settling(self, worker: StandIn, call: JobCall) -> Iterator[Callable[[Any], None]]:
        with captured(call.sink):
            try:
                yield lambda result: worker.settle(call.returned(result), None, self._first)
            except _OF_THE_JOB as error:
                worker.settle(call.raised(error), error, self._first)


def ended(
    result: Any = None,
    *,
    job: str = "job",
    state: str = "succeeded",
    params: Any = None,
    labels: dict[str, str] | None = None,
    error: str | None = None,
) -> EndedRun:
    """A made-up run for `using(after=...)`."""
    params, result = calls.as_json(params or {}), calls.as_json(result)
    return EndedRun("test", job, state, params, labels or {}, result, None, error)


def _as_ended(run: Run | EndedRun | None) -> EndedRun | None:
    if isinstance(run, Run):
        error = f"{run.error.type}: {run.error.message}" if run.error else None
        return EndedRun(run.id, run.job, run.state, run.params, {}, run.result, None, error)
    if run is not None and not isinstance(run, EndedRun):
        raise TypeError(f"after takes runs, not {type(run).__name__}: use testing.ended(result)")
    return run
