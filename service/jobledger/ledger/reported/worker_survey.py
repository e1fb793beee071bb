"""Asks the monitored Celery workers for their queues and concurrency, which no event carries."""

import contextlib
import time
from collections.abc import Sequence
from functools import partial

from msgspec.structs import replace

from jobledger.ledger.core.ledger import Ledger
from jobledger.ledger.core.workers import list_workers, update_worker
from jobledger.model.reported import celery_answers
from jobledger.model.reported.celery_answers import PROFILE, Answers, Profile
from jobledger.model.reported.celery_events import is_own_worker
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
        # The workers that gave no profile when asked, oldest first. No event waits for them again.
        self._silent: dict[str, None] = {}
        # Those whose heartbeat has come since the last pass.
        self._heard: set[str] = set()

    async def run_pass(self) -> None:
        heard, self._heard = self._heard, set()
        await self._ask_unknown(heard)
        if self._ledger.clock() >= self._ask_all_at:
            await self._ask_all()
        for name in list(self._state.unsaved):
            await save_profile(self._ledger, name)

    def forget_all(self) -> None:
        """Has every worker asked again, before its next task is put down to a queue."""
        for name in list(self._state.profiles):
            self._state.forget(name)

    async def add_queues(self, events: Sequence[object]) -> None:
        """Adds `worker_queue` to each `task-received` of a worker that has only one queue.

        A worker that is not known yet is waited for, once, for up to a second.
        """
        received = []
        for event in events:
            if isinstance(event, dict) and isinstance(name := event.get("hostname"), str):
                if event.get("type") == "task-received":
                    received.append((name, event))
                elif event.get("type") == "worker-heartbeat":
                    self._heard.add(name)
                elif event.get("type") == "worker-online":
                    # It may have other queues now, and does not listen for commands yet.
                    self._silent.pop(name, None)
                    self._state.forget(name)
        with contextlib.suppress(BrokerUnavailable):
            await self._ask_unknown({name for name, _ in received})
        for name, event in received:
            if (profile := self._state.profiles.get(name)) and len(profile.queues) == 1:
                event["worker_queue"] = profile.queues[0]

    async def _ask_unknown(self, names: set[str]) -> None:
        unknown = [
            it
            for it in names
            if not (it in self._state.profiles or it in self._silent or is_own_worker(it))
        ]
        if not unknown:
            return
        answers: dict[str, Answers] = {}
        try:
            answers = await self._ask(unknown)
        finally:
            silent = [it for it in unknown if celery_answers.profile(answers.get(it, {})) is None]
            self._silent = dict.fromkeys([*self._silent, *silent][-_REMEMBERED_NAMES:])

    async def _ask_all(self) -> None:
        self._ask_all_at = later(self._ledger.clock(), _ASK_ALL_SECONDS)
        asked_at = time.monotonic()
        for name in await self._ask(None):
            if name in self._state.profiles:
                self._silent.pop(name, None)
        # One that is online and silent may only be busy, as a `solo` worker is during a task.
        online = {it.name for it in await list_workers(self._ledger) if it.departure is None}
        self._state.keep_only(online, asked_at)

    async def _ask(self, names: Sequence[str] | None) -> dict[str, Answers]:
        asked_at = time.monotonic()
        given = await self._client.ask(names, PROFILE, _ANSWER_SECONDS)
        answers: dict[str, Answers] = {n: it for n, it in given.items() if not is_own_worker(n)}
        self._state.learn(answers, asked_at)
        return answers


async def save_profile(ledger: Ledger, name: str) -> None:
    """Writes a worker's profile to its record, where it outlasts the worker and this process."""
    ledger.celery_state.unsaved.discard(name)
    if (profile := ledger.celery_state.profiles.get(name)) is not None:
        await update_worker(ledger, name, partial(_with_profile, profile))


def _with_profile(profile: Profile, worker: WorkerStatus | None) -> WorkerStatus | None:
    if worker is None or worker.kind != "celery" or (worker.queues, worker.concurrency) == profile:
        return None
    return replace(worker, queues=profile.queues, concurrency=profile.concurrency)
