"""A worker that is asked to drain finishes its runs and takes no more."""

import pytest

from jobledger.client import Client
from tests.processes import eventually
from tests.stores import on_sqlite

pytestmark = [pytest.mark.slow, on_sqlite]


@pytest.mark.parametrize("engine", ["local", pytest.param("celery", marks=pytest.mark.servers)])
def test_a_drained_worker_outlasts_the_grace_period_and_leaves_new_runs(
    launch, gate, engine, request
):
    broker = {"broker_url": request.getfixturevalue("redis_url")} if engine == "celery" else {}
    replica = launch.serve(
        engine=engine, concurrency=2, lease_seconds=6, shutdown_grace_seconds=0, **broker
    )
    held = replica.submit("hold", folder=gate.folder)
    gate.await_pids()
    with Client(replica.url) as client:
        [name] = eventually(lambda: [it.name for it in client.workers()])
        assert client.worker(name).commands == ["drain"]
        client.control_worker(name, "drain")
        eventually(lambda: client.worker(name).worker.draining)
        left = replica.submit("echo")
        gate.open()

        assert replica.finished(held)["state"] == "succeeded"
        eventually(lambda: client.worker(name).worker.running == 0)
        assert replica.get(f"/v1/runs/{left}", wait=1)["state"] == "queued"
        assert [it.workers for it in client.queues() if it.name == "default"] == [0]
    assert replica.http.get("/readyz").status_code == 200
    assert replica.stop() == 0
