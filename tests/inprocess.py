"""A pytest plugin: ledgers and the API in the test's own process, on a clock that it moves.

No worker and no background loop runs. A test plays the worker with `start` and `finish`.
"""

import contextlib
import functools
import os
from contextvars import ContextVar
from pathlib import Path
from unittest import mock

import httpx
import pytest

from jobledger.api.app import build_app
from jobledger.config import deployment
from jobledger.config.settings import Settings
from jobledger.host.running import Service
from jobledger.jobs import parameters
from jobledger.ledger.core.ledger import open_ledger
from jobledger.model import lifecycle
from jobledger.model.indexes import start_lane
from jobledger.model.lifecycle import Outcome
from jobledger.model.run import Claim, Error
from jobledger.model.times import DAY, SECOND, later

ROOT = Path(__file__).parent.parent
JOBS = str(ROOT / "tests" / "sample_jobs.py")


class Clock:
    """Starts at 2030-01-01T00:00:00Z, and stands still."""

    def __init__(self):
        self.now = 1_893_456_000 * SECOND

    def __call__(self):
        return self.now

    def advance(self, seconds=0, days=0):
        self.now += round(seconds * SECOND + days * DAY)


@pytest.fixture(autouse=True)
def _own_settings(monkeypatch):
    """Keeps a developer's own JOBLEDGER_* settings out."""
    for name in list(os.environ):
        if name.startswith("JOBLEDGER_") and not name.startswith("JOBLEDGER_TEST_"):
            monkeypatch.delenv(name)


@pytest.fixture
def clock():
    return Clock()


_sample_parameters = functools.cache(parameters.of_function)


def _load(settings):
    """Compiles the sample jobs' parameters only once, since that takes longer than most tests."""
    if list(settings.jobs) != [JOBS]:
        return deployment.load(settings)
    with mock.patch.object(parameters, "of_function", _sample_parameters):
        return deployment.load(settings)


@pytest.fixture
async def new_ledger(address, clock):
    """Opens one more replica on the test's store, with the given settings."""
    async with contextlib.AsyncExitStack() as stack:

        async def make(**settings):
            own = {"store": address.url, "store_prefix": address.prefix, "jobs": [JOBS]}
            loaded = _load(Settings(config=os.devnull, **(own | settings)))
            return await stack.enter_async_context(open_ledger(loaded, clock))

        yield make


@pytest.fixture
async def ledger(new_ledger):
    return await new_ledger()


@pytest.fixture
def api(ledger):
    return api_of(ledger)


_apps = {}
_service = ContextVar("service")


async def _current_service():
    return _service.get()


def api_of(ledger, **client_options):
    # Compiling the routes takes longer than most tests, so those with like settings share an app.
    it = ledger.settings
    key = it.root_path, it.tokens, it.allowed_hosts, it.cors_origins, it.trusted_user_header
    key += (it.authenticates,)
    if key not in _apps:
        _apps[key] = build_app(it, _current_service)
    service = Service(ledger, "serve")

    async def app(scope, receive, send):
        _service.set(service)
        await _apps[key](scope, receive, send)

    transport = httpx.ASGITransport(app)
    client = httpx.AsyncClient(
        transport=transport, base_url="http://127.0.0.1", verify=False, **client_options
    )
    client.service = service
    return client


async def submit(api, job="add", params=None, **fields):
    params = {"a": 1} if params is None and job == "add" else params
    answer = await api.post("/v1/runs", json={"job": job, "params": params, **fields})
    assert answer.status_code == 202, answer.text
    return answer.json()


async def start(ledger, limit=1000, worker="w1"):
    """Claims the due runs of the default queue."""
    now = ledger.clock()
    claim = Claim(worker, now, later(now, ledger.settings.lease_seconds))
    return await ledger.store.claim([start_lane("default")], limit, claim)


async def finish(ledger, run, ending="succeeded"):
    outcome = Outcome(ending, error=None if ending == "succeeded" else Error("ValueError", "boom"))
    return await ledger.update(
        run, lambda it: lifecycle.settle(it, outcome, ledger.clock(), it.worker, 0.5)
    )


async def all_pages(api, path, **query):
    items, cursor = [], ""
    while cursor is not None:
        answer = await api.get(path, params={**query, "cursor": cursor})
        assert answer.status_code == 200, answer.text
        items += answer.json()["items"]
        cursor = answer.json()["next_cursor"]
    return items
