"""The console and the API reference, wherever the service is put."""

import contextlib
import os
import re
import socket
import threading

import pytest
import uvicorn
from fastapi import FastAPI
from playwright.sync_api import expect

import jobledger
from tests.inprocess import JOBS
from tests.servers.ports import HOST

pytestmark = [pytest.mark.servers, pytest.mark.slow]


@contextlib.contextmanager
def mounted(address):
    settings = jobledger.Settings(config=os.devnull, store=address.url, jobs=[JOBS], concurrency=1)
    jobs = jobledger.create_app(settings)
    host = FastAPI(lifespan=jobs.router.lifespan_context)
    host.mount("/jobs", jobs)
    server = uvicorn.Server(uvicorn.Config(host, log_config=None, timeout_graceful_shutdown=1))
    with socket.create_server((HOST, 0)) as listener:
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            yield f"http://{HOST}:{listener.getsockname()[1]}/jobs/"
        finally:
            server.should_exit = True
            thread.join()


@pytest.fixture(params=["at the root", "behind a proxy", "with root_path", "mounted"])
def url(request, new_console, address):
    if request.param == "mounted":
        with mounted(address) as url:
            yield url
        return
    console = new_console(root_path="/jobs" if request.param == "with root_path" else "")
    yield f"{console.service.url}/" if request.param == "at the root" else console.url


def test_the_console_and_the_reference_work_with_no_other_host(page, url):
    page.goto(f"{url}#/jobs/chatter")
    page.get_by_label("lines").fill("1")
    page.keyboard.press("Enter")
    expect(page.get_by_role("log")).to_contain_text("line 1")

    page.get_by_role("link", name="API", exact=True).click()
    page.goto(f"{url}docs/")
    expect(page.get_by_text("Prune Store · scope: admin")).to_be_visible()
    page.get_by_text("/healthz").click()
    expect(page).to_have_url(re.compile("docs#/.+/.+"))
    page.get_by_role("button", name="Try it out").click()
    with page.expect_response(f"{url}healthz") as answer:
        page.get_by_role("button", name="Execute").click()

    assert answer.value.json() == {"status": "ok"}
    page.get_by_role("link", name="Back to the console").click()
    expect(page.get_by_role("navigation", name="Sections")).to_be_visible()
