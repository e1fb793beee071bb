"""What is known of Celery's workers and queues when answers come late, or never."""

import asyncio

import pytest

from jobledger.config.tokens import ANONYMOUS
from jobledger.ledger.core.celery_state import Backlog
from jobledger.ledger.insight.queues import list_queues
from jobledger.ledger.reported.queue_survey import QueueSurvey
from jobledger.ledger.reported.worker_survey import WorkerSurvey
from jobledger.ports.engine import BrokerUnavailable
from jobledger.ports.monitor import AppSettings
from jobledger_adapters.celery.monitor import open_monitor
from tests.servers.ports import HOST, ReservedPort
from tests.stores import on_sqlite

pytestmark = on_sqlite


class Worker:
    """Answers at once, but a question to all workers returns only when its time is up."""

    def __init__(self, *queues):
        self.queues = queues
        self.asked_by_name = 0
        self.asked_with_all, self.time_is_up = asyncio.Event(), asyncio.Event()

    async def ask(self, workers, commands, seconds):
        queues = [{"name": it} for it in self.queues]
        if workers is None:
            self.asked_with_all.set()
            await self.time_is_up.wait()
        else:
            self.asked_by_name += 1
        return {"w@h": {"active_queues": queues, "stats": {}}} if queues else {}


async def queue_of_next_task(survey):
    event = {"type": "task-received", "hostname": "w@h"}
    await survey.add_queues([event])
    return event.get("worker_queue")


@pytest.mark.parametrize("task_between", [True, False])
async def test_an_answer_from_before_a_restart_does_not_name_a_tasks_queue(ledger, task_between):
    worker = Worker("mail")
    survey = WorkerSurvey(ledger, worker)
    slow = asyncio.create_task(survey.run_pass())
    await worker.asked_with_all.wait()
    worker.queues = ["reports"]
    await survey.add_queues([{"type": "worker-online", "hostname": "w@h"}])
    if task_between:
        assert await queue_of_next_task(survey) == "reports"
    worker.time_is_up.set()
    await slow
    assert await queue_of_next_task(survey) == "reports"


async def test_events_wait_only_once_for_a_worker_that_never_answers(ledger):
    worker = Worker()
    survey = WorkerSurvey(ledger, worker)
    assert [await queue_of_next_task(survey) for _ in range(3)] == [None] * 3
    assert worker.asked_by_name == 1


async def test_a_broker_that_has_never_answered_shows_in_the_queues(ledger):
    port = ReservedPort()
    client = open_monitor(f"redis://{HOST}:{port.number}", "test", AppSettings()).client
    with pytest.raises(BrokerUnavailable):
        await QueueSurvey(ledger, client).run_pass()
    port.release()
    [queue] = [it for it in await list_queues(ledger, ANONYMOUS) if it.kind == "celery"]
    assert (queue.name, queue.measured_at) == ("celery", None)
    assert f"{HOST}:{port.number}" in queue.problem


async def test_pausing_a_celery_queue_says_what_to_do_instead(ledger, api):
    ledger.celery_state.queues = {"mail": Backlog(3, 1)}
    answer = await api.post("/v1/queues/mail/pause")
    assert answer.status_code == 404
    assert "remove_queue" in answer.json()["detail"]
