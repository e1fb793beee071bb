"""An in-memory worker for one run: starts its attempts, answers `ctx` and records the outcome."""

import sys
import uuid
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict
from types import ModuleType
from typing import Any

from jobledger.jobs import signatures
from jobledger.jobs.awaited import EndedRun
from jobledger.jobs.catalog import Catalog, Job, Sources
from jobledger.jobs.decorator import MARK, MARKED
from jobledger.jobs.options import Options
from jobledger.jobs.requests import AFTER_PAGE, Answer, AnyRequest, ReadAfter, Save, SubmitChild
from jobledger.model import text
from jobledger.model.errors import Refusal
from jobledger.model.lifecycle import Outcome
from jobledger.testing.runs import Child, Run
from jobledger.worker.child.call import JobCall
from jobledger.worker.messages import Note, Start

_MOST_INTERRUPTIONS = 10_000


class _OneJob(Catalog):
    """A catalog that holds a single function, with no config file."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(Sources(modules=(), defaults=Options(), tables={}, webhooks={}))
        self._add_function(function, "function", getattr(function, MARK))
        [self.job] = self.jobs.values()


class StandIn:
    """Takes the place of the worker and the store in `testing.run`."""

    def __init__(
        self,
        function: Callable[..., Any],
        params: dict[str, Any],
        save: Save | None,
        after: Sequence[EndedRun | None],
        *,
        interrupt: bool,
        preview: bool,
    ) -> None:
        """Raises a `Refusal` if the parameters do not fit the job, or it has no preview."""
        self._catalog = _OneJob(function)
        self._job = job = self._catalog.job
        if preview:
            job.require_preview()
        self._params = job.parameters.check(params)
        self._checkpoint = save.checkpoint if save else text.NULL
        self._after = after
        self._interrupt = interrupt
        self._saved = {bytes(self._checkpoint)}
        self._has_saved = self._stopping = False
        self._fault: str | None = None
        self.run = Run(_new_id(), job.name, text.parse_json(self._params.shown), preview=preview)

    def attempts(self, first: int) -> Iterator[JobCall]:
        """One call, and another each time that `settle` has been given an interrupted one."""
        run, params = self.run, self._params.exact
        secrets = self._job.parameters.secrets(params)
        for run.attempt in range(first, first + _MOST_INTERRUPTIONS + 1):
            self._has_saved = self._stopping = False
            start = Start(
                0,
                run.id,
                run.attempt,
                run.job,
                params,
                secrets,
                self._checkpoint,
                preview=run.preview,
            )
            yield JobCall(self._catalog, _Notes(run), self, start)
            if self._fault is not None:
                raise AssertionError(f'job "{run.job}" does not resume: {self._fault}')
            if run.state != "running":
                return
        raise AssertionError(
            f'job "{run.job}" has not ended after {_MOST_INTERRUPTIONS} interruptions: '
            "make it go on from ctx.checkpoint, or test it with less data"
        )

    def settle(self, outcome: Outcome, exception: BaseException | None, first: int) -> None:
        """Records an attempt's outcome. Attempts before `first` count as failed ones."""
        run, ending = self.run, outcome.ending
        if ending == "suspended":
            return
        run.result, run.error = text.parse_json(outcome.result), outcome.error
        run.exception, run.delay = exception, outcome.delay
        # A new checkpoint gives the run all its retries again.
        failures = 1 if len(self._saved) > 1 else first
        if ending == "retry" and failures <= self._job.options.max_retries:
            run.state = "retrying"
        else:
            run.state = {"succeeded": "succeeded", "snoozed": "queued"}.get(ending, "failed")

    def send(self, ticket: int, request: AnyRequest, deliver: Callable[[Answer], object]) -> None:
        try:
            answer = self._answer(request)
        except Refusal as refusal:
            answer = Answer(refusal=(refusal.code, str(refusal)))
        deliver(answer)

    def _answer(self, request: AnyRequest) -> Answer:
        match request:
            case Save():
                self._save(request)
                return Answer(stop=self._stopping)
            case SubmitChild(name, sent, options):
                params = text.parse_json(sent)
                if (job := _imported_job(name, self._job)) is not None:
                    job.parameters.check(params)
                    if self.run.preview:
                        job.require_preview()
                self.run.children.append(child := Child(_new_id(), name, params, options))
                return Answer(text.exact_json(child.id))
            case ReadAfter(page):
                runs = self._after[page * AFTER_PAGE : (page + 1) * AFTER_PAGE]
                found = [it and asdict(it) for it in runs]
                return Answer(text.exact_json([len(self._after), found]))

    def _save(self, save: Save) -> None:
        """Interrupts only at a new checkpoint, since a job may save the one that it has again."""
        new, current = bytes(save.checkpoint), bytes(self._checkpoint)
        if self._interrupt and new not in self._saved:
            self._stopping = True
        elif self._interrupt and new != current and not self._has_saved:
            self._stopping = True
            self._fault = (
                f"it was given the checkpoint {current.decode()}, and went back to the earlier "
                f"{new.decode()}: make it go on from ctx.checkpoint"
            )
        self._has_saved, self._checkpoint = True, save.checkpoint
        self._saved.add(new)
        self.run.checkpoints.append(text.parse_json(save.checkpoint))


class _Notes:
    """Takes the log lines and the progress that a child would send to its worker."""

    def __init__(self, run: Run) -> None:
        self._run = run

    def send(self, note: Note) -> None:
        self._run.progress = note.progress or self._run.progress
        if note.line is not None and not note.unfinished:
            self._run.log.append(note.line)


def _imported_job(name: str, parent: Job) -> Job | None:
    """The latest job of that name in the parent's module, or else in any imported one."""
    home = sys.modules.get(signatures.underlying(parent.function).__module__)
    for module in (home, *list(sys.modules.values())):
        marked = vars(module).get(MARKED, ()) if type(module) is ModuleType else ()
        for function, options in reversed(marked):
            if options.get("name", signatures.name_of(function)) == name:
                return _OneJob(function).job
    return None


def _new_id() -> str:
    return f"test-{uuid.uuid4().hex}"
