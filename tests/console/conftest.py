import contextlib
import os
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.console.driving import Console
from tests.console.proxy import Proxy
from tests.inprocess import JOBS
from tests.processes import PATIENCE, Launcher, eventually
from tests.servers.ports import HOST
from tests.servers.programs import program
from tests.stores import Address

ALL_JOBS = f"{JOBS},{Path(__file__).with_name('jobs.py')}"


# No wider, since Playwright keeps an event loop running in which no async test can start.
@pytest.fixture(scope="package")
def browser():
    expect.set_options(timeout=PATIENCE * 1000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=program("chromium"),
            args=[f"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE {HOST}"],
        )


@pytest.fixture
def page(browser):
    """A tab that fails its test on a script error, a breach of policy or a call to another host."""
    faults = []

    def heard(message):
        # Chromium logs each refusal of the API, and tests cause those on purpose.
        from_api = "/v1/" in message.location["url"]
        if message.type == "error" and not from_api:
            faults.append(f"{message.text} at {message.location['url']}")

    def asked(request):
        if urlsplit(request.url).hostname not in (HOST, None):
            faults.append(request.url)

    with browser.new_context(timezone_id="Asia/Kolkata", reduced_motion="reduce") as context:
        context.set_default_timeout(PATIENCE * 1000)
        context.on("console", heard)
        context.on("request", asked)
        context.on("weberror", lambda it: faults.append(it.error.stack))
        yield context.new_page()
    assert faults == []


@pytest.fixture
def address(new_address):
    """The console sees only the API, which is the same on every store."""
    return new_address("sqlite")


@contextlib.contextmanager
def proxied(page, service):
    service.http.headers["Authorization"] = "Bearer secret-of-the-admin"
    with contextlib.closing(Proxy(service.url)) as proxy, contextlib.closing(page):
        yield Console(page, service, proxy)


@pytest.fixture
def new_console(launch, page):
    """Starts a service with the given settings, under `/jobs/` behind a buffering proxy."""
    with contextlib.ExitStack() as stack:
        yield lambda **settings: stack.enter_context(
            proxied(page, launch.serve(**{"jobs": ALL_JOBS, **settings}))
        )


@pytest.fixture(scope="package")
def shared_service(tmp_path_factory):
    folder = tmp_path_factory.mktemp("console")
    address = Address("sqlite", f"sqlite:///{folder}/console.db")
    with contextlib.closing(Launcher(address, folder)) as launcher:
        with pytest.MonkeyPatch.context() as patch:
            for name in [it for it in os.environ if it.startswith("JOBLEDGER_")]:
                patch.delenv(name)
            service = launcher.serve(jobs=ALL_JOBS, defaults={"max_log_lines": 1200})
        yield service


@pytest.fixture
def console(page, shared_service):
    """The same on one service for all tests, since its start takes longer than most of them."""
    with proxied(page, shared_service) as console:
        yield console
    for run in console.runs(limit=1000):
        if not run["finished_at"] and run["origin"] != "reported":
            shared_service.http.post(f"/v1/runs/{run['id']}/cancel")
            shared_service.finished(run["id"])
    everything = {"run_days": 1e-9, "event_days": 1e-9}
    eventually(
        lambda: shared_service.http.post("/v1/prune", json=everything) and not console.runs(),
        "an empty store",
    )
