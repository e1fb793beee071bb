"""Large records and many large requests, all within the limits, fit a service of 512 MiB."""

import json
import re
import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import pytest

from jobledger.ledger.core import logs, paging
from jobledger.model.logs import log_line
from tests.inprocess import all_pages, finish, start, submit
from tests.processes import PATIENCE
from tests.stores import on_sqlite

MIB = 2**20
LARGE = "x" * 250_000


def peak_mebibytes(service):
    status = Path(f"/proc/{service.pid}/status").read_text()
    return int(re.search(r"VmHWM:\s+(\d+)", status)[1]) // 1024


@pytest.mark.slow
@on_sqlite
def test_large_records_and_many_large_requests_stay_within_450_mebibytes(launch):
    service = launch.serve("--no-worker", defaults={"max_log_lines": 1000})

    def send(method, path, content=None):
        """Tries again when told to, as a client should."""
        options = {"content": content, "headers": {"Content-Type": "application/json"}}
        while (answer := service.http.request(method, path, **options)).status_code == 503:
            assert answer.headers["Retry-After"]
        assert answer.is_success, answer.text
        return len(answer.content)

    def at_once(count, *request):
        with ThreadPoolExecutor(count) as pool:
            return max(pool.map(lambda _: send(*request), range(count)))

    runs = [{"job": "echo", "params": {"value": LARGE}}] * 64
    at_once(8, "POST", "/v1/runs/batch", json.dumps({"runs": runs}))
    events = [{"type": "run.started", "run_id": "big", "job": "big", "data": {"x": LARGE}}] * 64
    at_once(8, "POST", "/v1/events", json.dumps({"events": events}))
    run = "/v1/runs/" + service.get("/v1/events", limit=1)["items"][0]["run_id"]
    send("POST", f"{run}/logs", json.dumps({"lines": [{"message": "x" * 16_000}] * 1000}))

    assert at_once(20, "GET", "/v1/runs?limit=1000") < 5 * MIB
    assert at_once(20, "GET", "/v1/events?limit=1000") < 5 * MIB
    assert len(service.get(f"{run}/timeline")["items"]) == 8 * 64
    assert len(service.get(f"{run}/logs")["items"]) == 1000
    url = httpx.URL(service.url)
    deaf = [socket.create_connection((url.host, url.port), PATIENCE) for _ in range(40)]
    for peer, path in zip(deaf, ["logs", "logs/stream"] * 20, strict=True):
        peer.sendall(f"GET {run}/{path} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
    assert {peer.recv(12) for peer in deaf} == {b"HTTP/1.1 200", b"HTTP/1.1 503"}
    service.submit("echo")
    for peer in deaf:
        peer.close()

    assert peak_mebibytes(service) < 450
    assert "Traceback" not in service.log


async def test_pages_cut_by_bytes_neither_skip_nor_repeat(api, monkeypatch):
    monkeypatch.setattr(paging, "PAGE_BYTES", 2500)
    monkeypatch.setattr(paging, "SLICE", 2)
    value = "x" * 900
    runs = [(await submit(api, "echo", {"value": value}))["id"] for _ in range(8)]
    events = [{"type": f"step.{n}", "run_id": "r", "data": {"value": value}} for n in range(8)]
    await api.post("/v1/events", json={"events": events})

    for path in ("/v1/runs", "/v1/events"):
        assert len((await api.get(path)).json()["items"]) in (2, 3)
    listed = await all_pages(api, "/v1/runs", origin="api")
    assert [it["id"] for it in listed] == sorted(runs, reverse=True)
    listed = await all_pages(api, "/v1/events")
    assert [it["type"] for it in listed] == [it["type"] for it in reversed(events)]


@on_sqlite
async def test_a_log_page_cut_by_bytes_is_not_the_last(api, ledger):
    await submit(api)
    [run] = await start(ledger)
    # JSON takes six bytes for each of these.
    await logs.append(ledger, run, [log_line(0, "INFO", "job", "\x01" * 16_000, 1)] * 200)
    await finish(ledger, run)

    first = (await api.get(f"/v1/runs/{run.id}/logs")).json()
    rest = (await api.get(f"/v1/runs/{run.id}/logs?after={first['next_after']}")).json()

    assert (first["finished"], rest["finished"]) == (False, True)
    assert [line["seq"] for line in first["items"] + rest["items"]] == list(range(1, 201))


@on_sqlite
async def test_a_repeated_batch_gives_each_finished_run_whole(api, ledger):
    request = {"json": {"runs": [{"job": "echo"}] * 30}, "headers": {"Idempotency-Key": "k"}}
    await api.post("/v1/runs/batch", **request)
    for run in await start(ledger):
        await finish(ledger, run, "failed")

    for wait, status in ((0, 202), (300, 200)):
        answer = await api.post(f"/v1/runs/batch?wait={wait}", **request)
        seen = [(it["status"], it["run"]["error"]["message"]) for it in answer.json()["items"]]
        assert seen == [(status, "boom")] * 30


@on_sqlite
async def test_events_for_many_large_runs_are_applied_a_part_at_a_time(api, ledger, monkeypatch):
    monkeypatch.setattr(paging, "PAGE_BYTES", 1)
    commit, sizes = ledger.store.commit, []

    async def report(type):
        events = [{"type": type, "run_id": f"r{n % 120}", "job": "j"} for n in range(130)]
        return (await api.post("/v1/events", json={"events": events})).json()

    async def counted(changes, now):
        sizes.append(sum(len(change.runs) for change in changes))
        return await commit(changes, now)

    await report("run.started")
    monkeypatch.setattr(ledger.store, "commit", counted)
    outcome = await report("run.succeeded")

    assert (outcome["accepted"], len(outcome["run_ids"]), max(sizes)) == (130, 120, 50)
    assert len(await all_pages(api, "/v1/runs", state="succeeded")) == 120
