import contextlib
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.console.driving import Console
from tests.console.proxy import Proxy
from tests.inprocess import JOBS
from tests.processes import PATIENCE
from tests.servers.ports import HOST
from tests.servers.programs import program

OWN_JOBS = str(Path(__file__).with_name("jobs.py"))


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


@pytest.fixture
def new_console(launch, page):
    """Starts a service with the given settings, under `/jobs/` behind a buffering proxy."""
    with contextlib.ExitStack() as stack:

        def make(**settings):
            service = launch.serve(**{"jobs": f"{JOBS},{OWN_JOBS}", **settings})
            service.http.headers["Authorization"] = "Bearer secret-of-the-admin"
            proxy = stack.enter_context(contextlib.closing(Proxy(service.url)))
            stack.callback(page.close)
            return Console(page, service, proxy)

        yield make


@pytest.fixture
def console(new_console):
    return new_console()
