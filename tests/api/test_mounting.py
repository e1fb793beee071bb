import contextlib
import os
import subprocess
import sys

import httpx
import pytest
from fastapi import FastAPI

import jobledger
from tests.inprocess import JOBS
from tests.stores import on_sqlite


@on_sqlite
@pytest.mark.parametrize("passes_lifespan", [True, False])
async def test_the_app_runs_jobs_when_mounted_in_another(address, passes_lifespan):
    own = {"config": os.devnull, "store": address.url, "jobs": [JOBS], "concurrency": 1}
    settings = jobledger.Settings(**own, defaults={"retry_on": (KeyError,)})
    jobs, host = jobledger.create_app(settings), FastAPI()
    host.mount("/jobs", jobs)
    client = httpx.AsyncClient(transport=httpx.ASGITransport(host), base_url="http://localhost")
    lifespan = jobs.router.lifespan_context(jobs)

    async with contextlib.AsyncExitStack() as stack:
        if passes_lifespan:
            await stack.enter_async_context(lifespan)
        answer = await client.post("/jobs/v1/runs?wait=60", json={"job": "add", "params": {"a": 2}})
        document = (await client.get("/jobs/openapi.json")).json()
        if not passes_lifespan:
            await stack.enter_async_context(lifespan)

    assert answer.json()["result"] == 3
    assert document["servers"] == [{"url": "/jobs"}]


def test_importing_the_package_loads_no_framework_and_no_driver():
    script = "import sys, jobledger; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()

    assert "jobledger.jobs.decorator" in loaded
    assert not {"fastapi", "pydantic", "redis", "asyncpg", "azure"} & set(loaded)
