"""Answers what a running job asks of its worker."""

import asyncio
import logging
from collections.abc import Callable
from functools import cached_property

from msgspec import Raw, json, structs

from jobledger.jobs.requests import AFTER_PAGE, Answer, AnyRequest, ReadAfter, Save, SubmitChild
from jobledger.ledger.core.ledger import Ledger
from jobledger.ledger.runs.children import Children
from jobledger.ledger.runs.submit import Request
from jobledger.model import lifecycle, limits, text
from jobledger.model.errors import Refusal
from jobledger.model.run import Run
from jobledger.worker.lease import Lease, persist
from jobledger.worker.masking import NO_SECRETS, Masker

log = logging.getLogger("jobledger.worker")

ENDED = Answer(refusal=("attempt_ended", "this attempt has ended, and can no longer use its ctx"))


class Answerer:
    """Answers one attempt's requests, one at a time and in order, through any store outage.

    `should_stop` says whether the job is to stop at the checkpoint that it has just saved.
    """

    def __init__(
        self, ledger: Ledger, lease: Lease, masker: Masker, should_stop: Callable[[], bool]
    ) -> None:
        self._ledger = ledger
        self._lease = lease
        self._masker = masker
        self._should_stop = should_stop
        self._children = Children(ledger)
        self._latest: asyncio.Task[None] | None = None

    def take(self, request: AnyRequest, reply: Callable[[Answer], None]) -> None:
        self._latest = asyncio.create_task(self._reply(self._latest, request, reply))

    async def finish(self) -> None:
        """Waits for the requests under way, which a stopped job may have left behind."""
        if self._latest is not None:
            await self._latest

    async def _reply(
        self,
        earlier: asyncio.Task[None] | None,
        request: AnyRequest,
        reply: Callable[[Answer], None],
    ) -> None:
        if earlier is not None:
            await earlier
        try:
            answer = await persist(lambda: self._answer(request))
        except Refusal as refusal:
            answer = Answer(refusal=(refusal.code, str(refusal)))
        except Exception:
            log.exception("a request of run %s failed", self._lease.run.id)
            answer = Answer(refusal=("internal", "the worker failed: its log has the cause"))
        reply(ENDED if self._lease.lost else answer)

    async def _answer(self, request: AnyRequest) -> Answer:
        match request:
            case Save():
                return await self._save(request.checkpoint)
            case SubmitChild(job, params, options):
                asked = Request(job, text.parse_json(params), **structs.asdict(options))
                child = await self._children.submit(self._lease.run, asked, self._lease)
                return Answer(text.exact_json(child.id))
            case ReadAfter(page):
                ids = self._after[page * AFTER_PAGE : (page + 1) * AFTER_PAGE]
                runs = await self._ledger.store.get_runs(ids, self._ledger.clock()) if ids else []
                found = [run and _as_ended_run(run) for run in runs]
                return Answer(Raw(json.encode([len(self._after), found])))

    @cached_property
    def _after(self) -> list[str]:
        return text.parse_json(self._lease.run.after) or []

    async def _save(self, checkpoint: Raw) -> Answer:
        lease, masked, keyring = self._lease, self._masked(checkpoint), self._ledger.keyring

        def decide(run: Run) -> Run:
            # Sealing an equal checkpoint anew would make it pass for progress.
            is_stored = masked != text.NULL and keyring.opened(run).checkpoint == checkpoint
            saved = run.checkpoint if is_stored else checkpoint
            return lifecycle.save(run, saved, masked, lease.next_end(), lease.output.progress)

        lease.postpone_progress()
        # First, since the work before a checkpoint is not done again, and neither is its logging.
        await lease.store_log()
        await lease.write(decide, suppress_rules=True)
        return Answer(stop=self._should_stop())

    def _masked(self, checkpoint: Raw) -> Raw:
        """The checkpoint as readers may see it, or null if it holds no secret."""
        if self._masker is NO_SECRETS:
            return text.NULL
        masked = self._masker.value(value := text.parse_json(checkpoint))
        return text.NULL if masked == value else text.lenient_json(masked, limits.CHECKPOINT_BYTES)


def _as_ended_run(run: Run) -> dict[str, object]:
    """The fields of `EndedRun`."""
    return {
        "id": run.id,
        "job": run.job,
        "state": run.state,
        "params": run.params if run.masked_params == text.NULL else run.masked_params,
        "labels": run.labels,
        "result": run.result,
        "reason": run.reason,
        "error": run.error and f"{run.error.type}: {run.error.message}",
    }
