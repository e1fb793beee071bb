"""Asks the monitored Celery workers for their queues and concurrency, which no event carries."""

import contextlib
from collections.abc import Iterable, Sequence
from functools import partial

from msgspec.structs import replace

from jobledger.ledger.core.ledger import Ledger
from jobledger.ledger.core.workers import list_workers, update_worker
from jobledger.model.reported import celery_events
from jobledger.model.reported.celery_answers import PROFILE, Profile
from jobledger.model.times import later
from jobledger.model.workers import WorkerStatus
from jobledger.ports.celery_client import CeleryClient
from jobledger.ports.engine import BrokerUnavailable

PASS_SECONDS = 1
_ASK_ALL_SECONDS = 10
_ANSWER_SECONDS = 1
_REMEMBERED_NAMES = 10_000


class WorkerSurvey:
    """Asks each new worker at once, and all of them now and then."""

    def __init__(self, ledger: Ledger, client: CeleryClient) -> None:
        self._ledger = ledger
        self._client = client
        self._state = ledger.celery_state
        self._ask_all_at = 0
        # The workers that have been asked since they started, oldest first.
        self._asked: dict[str, None] = {}
        self._new: set[str] = set()

    async def run_pass(self) -> None:
        new, self._new = self._new, set()
        await self._ask_once(new)
        if self._ledger.clock() >= self._ask_all_at:
            await self._ask_all()
        for name in list(self._state.unsaved):
            await save_profile(self._ledger, name)

    async def add_queues(self, events: Sequence[object]) -> None:
        """Adds `worker_queue` to each `task-received` of a worker that has only one queue.

        A worker that is not known yet is waited for, once, for up to a second.
        """
        received = []
        for event in events:
            if isinstance(event, dict) and isinstance(name := event.get("hostname"), str):
                if event.get("type") == "task-received":
                    received.append((name, event))
                elif event.get("type") == "worker-heartbeat" and name not in self._asked:
                    self._new.add(name)
                elif event.get("type") == "worker-online":
                    # It may have other queues now, and does not listen for commands yet.
                    self._asked.pop(name, None)
                    self._state.profiles.pop(name, None)
        with contextlib.suppress(BrokerUnavailable):
            await self._ask_once({name for name, _ in received} - self._state.profiles.keys())
        for name, event in received:
            if (profile := self._state.profiles.get(name)) and len(profile.queues) == 1:
                event["worker_queue"] = profile.queues[0]

    async def _ask_once(self, names: Iterable[str]) -> None:
        new = [it for it in names if it not in self._asked and not celery_events.is_own_worker(it)]
        if new:
            try:
                self._state.learn(await self._client.ask(new, PROFILE, _ANSWER_SECONDS))
            finally:
                self._asked = dict.fromkeys([*self._asked, *new][-_REMEMBERED_NAMES:])

    async def _ask_all(self) -> None:
        self._ask_all_at = later(self._ledger.clock(), _ASK_ALL_SECONDS)
        known = set(self._state.profiles)
        answers = await self._client.ask(None, PROFILE, _ANSWER_SECONDS)
        self._state.learn(
            {n: it for n, it in answers.items() if not celery_events.is_own_worker(n)}
        )
        # One that is online and silent may only be busy, as a `solo` worker is during a task.
        online = {it.name for it in await list_workers(self._ledger) if it.departure is None}
        for name in known - online - answers.keys():
            self._state.profiles.pop(name, None)


async def save_profile(ledger: Ledger, name: str) -> None:
    """Writes a worker's profile to its record, where it outlasts the worker and this process."""
    ledger.celery_state.unsaved.discard(name)
    if (profile := ledger.celery_state.profiles.get(name)) is not None:
        await update_worker(ledger, name, partial(_with_profile, profile))


def _with_profile(profile: Profile, worker: WorkerStatus | None) -> WorkerStatus | None:
    if worker is None or worker.kind != "celery" or (worker.queues, worker.concurrency) == profile:
        return None
    return replace(worker, queues=profile.queues, concurrency=profile.concurrency)
