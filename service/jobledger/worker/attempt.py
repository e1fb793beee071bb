"""Executes one attempt, from its claim to the commit of its outcome."""

import asyncio
import contextlib
import logging
import math
import random
from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from jobledger.integrations import observers
from jobledger.jobs.catalog import Job
from jobledger.jobs.requests import Answer, AnyRequest
from jobledger.ledger.core.ledger import Ledger
from jobledger.ledger.flow.approvals import source_holds
from jobledger.ledger.flow.late_holds import late_holds, may_be_held
from jobledger.model import lifecycle
from jobledger.model.errors import Refusal
from jobledger.model.lifecycle import Outcome
from jobledger.model.run import Error, Run
from jobledger.model.text import NULL
from jobledger.worker.answering import Answerer
from jobledger.worker.lease import Lease, persist
from jobledger.worker.log_buffer import LogBuffer
from jobledger.worker.masking import masker
from jobledger.worker.pacing import Pacer
from jobledger.worker.pool import Pool
from jobledger.worker.process import Child

log = logging.getLogger("jobledger.worker")

_SLOT_POLL_SECONDS = 0.25


class Attempt:
    """Executes one attempt: enforces its time limits, renews its lease and stores its outcome.

    `job` is None if the pool cannot execute the run, which then goes back to its lane.
    """

    def __init__(self, ledger: Ledger, run: Run, job: Job | None) -> None:
        self._ledger = ledger
        self._job = job
        self._secrets: list[str] = []
        # Why its secrets are not known. The child might still validate them, and show them.
        self._unmaskable: Error | None = None
        # The job may have gained a secret parameter since the run was submitted.
        if job is not None and (run.masked_params != NULL or job.parameters.declares_secrets):
            try:
                self._secrets = job.parameters.secrets(ledger.keyring.opened(run).params)
            except Refusal as refusal:
                self._unmaskable = Error(type(refusal).__name__, str(refusal))
        self._masker = masker(self._secrets)
        self._log_buffer = LogBuffer(ledger, run, self._masker)
        self._lease = Lease(ledger, run, self._log_buffer, self._heed_news)
        self._answerer: Answerer | None = None
        self._child: Child | None = None
        self._ticket = 0
        # The outcome, if the worker ends the attempt before the job does.
        self._verdict: Outcome | None = None
        self._suspending = False
        # Times of the event loop.
        self._soft_at = self._hard_at = self._kill_at = math.inf

    @property
    def run(self) -> Run:
        return self._lease.run

    async def execute(self, pool: Pool, child: Child | None, pacer: Pacer) -> None:
        """`child` is a slot that was taken from `pool`, if it had one."""
        job, outcome, holds = self._job, None, {}
        try:
            if job and may_be_held(self._ledger, job, self._lease.run):
                holds = await self._holds(job, child)
            if job and not holds:
                await self._prepare()
                if child is None or not child.usable:
                    unusable, child = child, None
                    child = await self._another_slot(pool, unusable)
                    holds = await self._holds(job, child)
                if not holds and self._may_start and child is not None and child.usable:
                    outcome = await self._call(child)
        finally:
            self._child = None
            if child is not None:
                pool.give_back(child)
        # Either way the claim for its slot goes first, and the store works on that meanwhile.
        await (asyncio.sleep(0) if pool.shared else pacer.turn())
        if not self._lease.lost:
            await (self._hand_back(holds) if outcome is None else self._finish(outcome))
        # It refers back to this object, and would keep both in memory until a rare collection.
        self._answerer = None

    def tick(self, now: float) -> None:
        """Does whatever is due. The worker calls it often, so an attempt needs no timer."""
        if self._lease.lost:
            return
        if self._child is not None:
            self._enforce_limits(self._child, now)
        self._lease.tick(now)

    def cancel(self) -> None:
        """Signals the job now, and kills it after the grace period."""
        self._signal(self._ledger.settings.cancel_grace_seconds)

    def suspend(self) -> None:
        """Makes the job stop at its next checkpoint."""
        self._suspending = True

    def interrupt(self, cause: str, seconds: float) -> None:
        """Signals the job for a shutdown, and kills it after `seconds`."""
        self._verdict = self._verdict or Outcome("interrupted", error=Error("WorkerLost", cause))
        self._signal(seconds)

    @property
    def _may_start(self) -> bool:
        lease = self._lease
        return not lease.lost and self._verdict is None and lifecycle.may_execute(lease.run)

    async def _holds(self, job: Job, child: Child | None) -> dict[str, Any]:
        """The fields with which the run must be handed back. Empty if `child` may execute it."""
        ledger, run = self._ledger, self.run
        holds = await late_holds(ledger, job, run)
        if child is not None and (job.options.approval or run.approval or run.preview):
            source = child.source_digests.get(job.name, job.source_digest)
            holds |= await persist(lambda: source_holds(ledger, job, run, source))
        return holds

    async def _prepare(self) -> None:
        # After a slow claim, the run may be another worker's by now.
        while self._lease.ends_within(1 / 2) and not self._lease.lost:
            await persist(self._lease.renew)
        if self._ledger.automations.pending(self.run):
            await persist(lambda: self._lease.write(lifecycle.revise))

    async def _another_slot(self, pool: Pool, unusable: Child | None) -> Child | None:
        """Waits a third of a lease for the replacement of a child that ended during the claim."""
        if unusable is not None:
            pool.give_back(unusable)
        for _ in range(math.ceil(self._ledger.settings.lease_seconds / 3 / _SLOT_POLL_SECONDS)):
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_SLOT_POLL_SECONDS):
                    await pool.free_slots()
            if (child := pool.take()) is not None or not self._may_start:
                return child
        return None

    async def _call(self, child: Child) -> Outcome:
        try:
            run = self._ledger.keyring.opened(self._lease.run)
        except Refusal as refusal:
            return Outcome("error", error=Error(refusal.code, str(refusal)))
        if self._unmaskable is not None:
            return Outcome("error", error=self._unmaskable)
        now, policy = asyncio.get_running_loop().time(), run.policy
        self._soft_at, self._hard_at = now + policy.soft_time_limit, now + policy.hard_time_limit
        if run.attempt > 1:
            self._log_buffer.say("INFO", f"attempt {run.attempt} starts on {run.worker}")
        self._child, self._log_buffer.earlier_secrets = child, child.earlier_secrets
        self._ticket, done = child.execute(run, self._secrets, self._log_buffer, self._request)
        outcome = self._judge(reported := await done)
        if reported.ending == "worker_lost":
            # The child is dead, and cannot tell how its attempt ended.
            with observers.watching(observers.in_use(), observers.observed(self.run)) as report:
                report(outcome, None)
        return outcome

    def _judge(self, outcome: Outcome) -> Outcome:
        """The attempt's outcome, given the one that its child reported."""
        if (verdict := self._verdict) is not None:
            # A job that ended by itself just before a kill keeps its own outcome. One that
            # returns after a shutdown's signal may have done so because of it, with work left.
            unsure = verdict.ending == "interrupted" and outcome.ending != "suspended"
            if unsure or outcome.ending == "worker_lost":
                return verdict
        return outcome

    def _request(self, request: AnyRequest, reply: Callable[[Answer], None]) -> None:
        if self._answerer is None:
            self._answerer = Answerer(self._ledger, self._lease, self._masker, self._should_stop)
        self._answerer.take(request, reply)

    def _should_stop(self) -> bool:
        # A job that was signalled is stopping already, and may save while it cleans up.
        signalled = self._kill_at != math.inf or self._soft_at == math.inf
        return not signalled and (self._suspending or self.run.pause is not None)

    def _enforce_limits(self, child: Child, now: float) -> None:
        policy = self.run.policy
        if now >= self._hard_at:
            cause = f"the attempt was killed at its hard time limit of {policy.hard_time_limit:g} s"
            self._kill(Outcome("hard_time_limit", error=Error("HardTimeLimit", cause)))
        elif now >= self._kill_at:
            cause = "the attempt did not stop when it was told to, and was killed"
            self._kill(Outcome("canceled", error=Error("Canceled", cause)))
        elif now >= self._soft_at:
            self._soft_at = math.inf
            child.stop(self._ticket, "soft_time_limit")
        elif (policy.exclusive or policy.retry_lost) and self._lease.ends_within(1 / 3):
            # Another attempt may start once the lease ends, by a clock that is a third ahead.
            cause = "the worker could not renew its lease in time, and killed the attempt"
            self._kill(Outcome("worker_lost", error=Error("WorkerLost", cause)))

    def _signal(self, seconds: float) -> None:
        """Sends the signal of a cancel, once, and has the job killed within `seconds`."""
        if self._child is not None:
            if self._kill_at == math.inf:
                self._child.stop(self._ticket, "canceled")
            self._kill_at = min(self._kill_at, asyncio.get_running_loop().time() + seconds)

    def _kill(self, verdict: Outcome) -> None:
        self._verdict = self._verdict or verdict
        if self._child is not None:
            self._child.kill()

    def _heed_news(self) -> None:
        if not self._lease.lost:
            self.cancel()
        elif self._child is not None:
            log.warning("run %s is no longer this worker's, so its attempt ends", self.run.id)
            self._child.kill()

    async def _hand_back(self, holds: dict[str, Any]) -> None:
        """Returns a run that was not executed to its place, in its lane or that of a hold."""

        def decide(run: Run) -> Run:
            # The claim replaced the due time. For a retry this is earlier than it, by the delay.
            earlier = (it.time for it in run.timeline if it.attempt < run.attempt)
            waits_since = max(run.created_at, run.run_at or 0, *earlier)
            # Some microseconds later than before, so that a broker is told of it again.
            now = self._ledger.clock()
            return lifecycle.hand_back(run, now, min(waits_since + run.revision, now), **holds)

        await persist(lambda: self._lease.write(decide))

    async def _snooze_if_allowed(self, snoozed: Outcome) -> Outcome:
        try:
            await self._ledger.store_format.confirm("Snooze")
        except Refusal as refusal:
            return Outcome("error", error=Error(type(refusal).__name__, str(refusal)))
        return snoozed

    async def _finish(self, outcome: Outcome) -> None:
        if outcome.ending == "snoozed":
            outcome = await persist(lambda: self._snooze_if_allowed(outcome))
        if (error := outcome.error) is not None:
            level = "WARNING" if outcome.ending in ("retry", "canceled", "interrupted") else "ERROR"
            self._log_buffer.say(level, error.traceback or f"{error.type}: {error.message}")
        if self._answerer is not None:
            await self._answerer.finish()
        if self._log_buffer.written:
            await self._lease.store_log()
        if self._log_buffer.progress is not None:
            outcome = replace(outcome, progress=self._log_buffer.progress)

        def decide(run: Run) -> Run:
            by = run.worker or ""
            return lifecycle.settle(run, outcome, self._ledger.clock(), by, random.random())

        await persist(lambda: self._lease.write(decide))
