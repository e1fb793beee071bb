"""Decides which start lanes fill which pool, and which of their runs that pool can execute."""

import asyncio
import logging
from collections.abc import Sequence

from jobledger.ledger.core.ledger import Ledger
from jobledger.model.indexes import start_lane, start_lanes
from jobledger.model.run import Run
from jobledger.model.times import later
from jobledger.worker.pool import Pool

log = logging.getLogger("jobledger.worker")


class Supply:
    """Connects one pool to the lanes that it takes runs from, on either engine.

    An engine brings whichever run is next. Once that is a run which the pool cannot execute, as
    in a rolling deploy, the supply *backs off*: the engine brings no more, and a `Picker` chooses
    runs from the store until no such run has been seen for a third of a lease.
    """

    def __init__(self, ledger: Ledger, pool: Pool, sources: Sequence[tuple[str, bool]]) -> None:
        """Each source is a queue, and whether its shared runs are meant or the others."""
        self.pool = pool
        self._ledger = ledger
        self._lanes = [(queue, start_lanes(queue, shared=shared)) for queue, shared in sources]
        # A broker has one queue for all priorities, which is named after the normal lane.
        self.broker_lanes: Sequence[str] = [
            start_lane(queue, shared=shared) for queue, shared in sources
        ]
        # Why the engine brings no runs, for as long as that lasts.
        self.failure: str | None = None
        # The jobs that this worker lacks, and whose runs it has met since it backed off.
        self.unknown_jobs: set[str] = set()
        # The same for the ids of secret keys.
        self.missing_keys: set[str] = set()
        self.backed_off = asyncio.Event()
        self._resumed = asyncio.Event()
        self._resumed.set()
        self._resume_at = 0

    @property
    def lanes(self) -> Sequence[str]:
        """The lanes to take runs from now: those of the queues that are not paused."""
        paused = self._ledger.pauses.of
        return [it for queue, lanes in self._lanes if not paused("queue", queue) for it in lanes]

    @property
    def has_paused_queue(self) -> bool:
        return any(self._ledger.pauses.of("queue", queue) for queue, _ in self._lanes)

    def admits(self, job_name: str) -> bool:
        """Whether the pool can execute a run of this job. If not, the supply backs off."""
        ledger = self._ledger
        job = ledger.deployment.catalog.jobs.get(job_name)
        if job is not None and (job.options.shared or not self.pool.shared):
            return True
        if job is None and job_name not in self.unknown_jobs:
            self.unknown_jobs.add(job_name)
            log.warning('a run waits for a worker that knows job "%s"', job_name)
        self._back_off()
        return False

    def admits_run(self, run: Run) -> bool:
        """As `admits`, and also whether this worker can open the run's secrets."""
        if (key := self._ledger.keyring.lacks(run)) is None:
            return self.admits(run.job)
        if key not in self.missing_keys:
            self.missing_keys.add(key)
            log.warning("run %s waits for a worker that has the secret key %s", run.id, key)
        self._back_off()
        return False

    def _back_off(self) -> None:
        self._resume_at = later(self._ledger.clock(), self._ledger.settings.lease_seconds / 3)
        self._resumed.clear()
        self.backed_off.set()

    def resume_if_due(self) -> None:
        if self._ledger.clock() >= self._resume_at:
            self.unknown_jobs.clear()
            self.missing_keys.clear()
            self.backed_off.clear()
            self._resumed.set()

    async def room(self) -> int:
        """Waits until the engine may bring runs, and says how many."""
        while not (self._resumed.is_set() and (free := self.pool.free)):
            await self._resumed.wait()
            await self.pool.free_slots()
        return free


def supplies(ledger: Ledger, queues: Sequence[str]) -> list[Supply]:
    """A worker's supplies: one for ordinary jobs, and a second if it has shared jobs."""
    deployment = ledger.deployment
    single = [(queue, False) for queue in queues]
    shared = [(queue, True) for queue in queues]
    if not any(job.options.shared for job in deployment.catalog.jobs.values()):
        # The shared lanes may hold runs of a job that was shared when they were submitted.
        return [Supply(ledger, Pool(deployment, shared=False), single + shared)]
    return [
        Supply(ledger, Pool(deployment, shared=False), single),
        Supply(ledger, Pool(deployment, shared=True), shared),
    ]
