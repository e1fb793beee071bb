"""Defines `Context`, and the exceptions that retry, delay or stop a job."""

import logging
import math
from collections.abc import Coroutine
from functools import cached_property
from typing import TYPE_CHECKING, Any, SupportsFloat, Unpack

from jobledger.jobs.awaited import AwaitedRuns
from jobledger.jobs.requests import Answer, Link, NoWorker, Save, as_checkpoint
from jobledger.model.text import parse_json

if TYPE_CHECKING:
    from jobledger.jobs.calls import Submit
    from jobledger.jobs.children import ChildRun, Options, Submitter


class Retry(Exception):
    """Raise this to have the run tried again, up to `max_retries` times.

    It waits `delay` seconds if that is given, and else as the job's options say.
    """

    # Also for a subclass whose `__init__` does not call this one.
    delay: float | None = None

    def __init__(self, *args: object, delay: float | None = None) -> None:
        super().__init__(*args)
        self.delay = None if delay is None else _seconds(delay)


class Snooze(Exception):
    """Raise this to have the job called again after `seconds`. It spends no retry."""

    def __init__(self, seconds: float) -> None:
        super().__init__(seconds)
        self.seconds = _seconds(seconds)


class Suspended(BaseException):
    """Raised by `ctx.save` to stop the job at that checkpoint, for a pause or a shutdown."""


class SoftTimeLimit(BaseException):
    """Raised in a job at its `soft_time_limit`. `except Exception` does not swallow it."""


class Canceled(BaseException):
    """Raised in a job that a cancel or a shutdown stops, so that its `finally` blocks run."""


class Context:
    """A job's handle on its run. A test can call a job with a plain `Context()`."""

    def __init__(
        self,
        run_id: str = "test",
        attempt: int = 1,
        *,
        checkpoint: Any = None,
        preview: bool = False,
    ) -> None:
        self.run_id = run_id
        self.job = "test"
        """The job's name."""
        self.attempt = attempt
        self.checkpoint: Any = checkpoint
        """What the run last saved, as JSON gives it back. None before its first save."""
        self.preview = preview
        """Whether the job must only say what it would do, and change nothing."""
        self.log = logging.getLogger("job")
        self._link: Link = NoWorker()

    def progress(self, done: float, total: float | None = None) -> None:
        """Shows in the run's status within about a second. It is cheap to call often."""
        self._link.progress(_number(done), None if total is None else _number(total))

    def save(self, checkpoint: Any) -> None:
        """Stores up to 64 KiB of JSON, which a later attempt finds in `ctx.checkpoint`.

        A pause or a deploy stops the job here, so commit the work first.
        """
        request = Save(as_checkpoint(checkpoint))
        self._saved(request, self._link.ask(request))

    async def asave(self, checkpoint: Any) -> None:
        """`save` for an `async def` job. It does not block the event loop."""
        request = Save(as_checkpoint(checkpoint))
        self._saved(request, await self._link.aask(request))

    @property
    def submit(self) -> "Submit[ChildRun]":
        """Stores a child run of a job, given as its function or its name, with these arguments.

        A later attempt that makes the same submit gets the same run.
        """
        return self.using().submit

    @property
    def asubmit(self) -> "Submit[Coroutine[Any, Any, ChildRun]]":
        """`submit` for an `async def` job. It does not block the event loop."""
        return self.using().asubmit

    def using(self, **options: "Unpack[Options]") -> "Submitter":
        """Gives a `submit` and an `asubmit` with these options, such as `after`."""
        # Not at the top, since that module needs `Context` to read a job's signature.
        from jobledger.jobs.children import Submitter

        return Submitter(self._link).using(**options)

    @cached_property
    def after(self) -> AwaitedRuns:
        """The runs that this one waited for, in the order given. None for one that is gone."""
        return AwaitedRuns(self._link)

    def _saved(self, request: Save, answer: Answer) -> None:
        answer.parsed()
        self.checkpoint = parse_json(request.checkpoint)
        if answer.stop:
            raise Suspended


def _seconds(value: float) -> float:
    if not isinstance(value, SupportsFloat):
        raise TypeError(f"a delay is a number of seconds, not {type(value).__name__}")
    if not 0 <= value < math.inf:
        raise ValueError(f"a delay is a finite number of seconds, from 0, not {value}")
    return float(value)


def _number(value: float) -> int | float:
    if not math.isfinite(value):
        raise ValueError(f"progress must be a finite number, not {value}")
    return int(value) if value == int(value) and abs(value) < 2**63 else float(value)
