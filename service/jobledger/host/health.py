"""Finds what keeps this process from doing its work, and whether that makes it unready."""

from jobledger.ledger.core.ledger import Ledger
from jobledger.ledger.core.write_check import check_writes
from jobledger.model.workers import CANNOT_START_CHILD, LEAVES_SOME_RUNS, PROBLEMS, Problem
from jobledger.worker.executor import Executor


class Health:
    """Gathers the problems of a process's worker, if it has one, and of its store."""

    def __init__(self, ledger: Ledger, executor: Executor | None, *, serves_api: bool) -> None:
        self._ledger = ledger
        self._executor = executor
        self._serves_api = serves_api
        # Checked in the background, since a stalled write would outlast a probe's patience.
        self.store_problem: Problem | None = None

    async def check_store(self) -> None:
        problem = None
        try:
            problem = await check_writes(self._ledger)
        finally:
            # A store that answers nothing is an outage, which probes find by themselves.
            self.store_problem = problem

    def problems(self) -> list[str]:
        """The codes of all its problems."""
        found = (*(self._executor.problems() if self._executor else ()), self.store_problem)
        return [problem.code for problem in found if problem is not None]

    def unready(self) -> list[str]:
        """The reasons to fail a readiness probe.

        Kubernetes stops a rollout at an unready Pod, and sends it no requests. A worker gets none
        anyway. An API is needed most when something is wrong, and a fault of the store or broker
        would take all its replicas away at once, so it fails only if no child ever started.
        """
        codes = [code for code in self.problems() if code not in LEAVES_SOME_RUNS]
        started = self._executor is None or self._executor.started
        if self._serves_api:
            return [code for code in codes if code == CANNOT_START_CHILD and not started]
        return codes or ([] if started else ["starting"])

    def measure(self) -> None:
        """Brings the gauge of problems up to date."""
        present = self.problems()
        for code in PROBLEMS:
            self._ledger.metrics.problem.labels(code).set(code in present)
