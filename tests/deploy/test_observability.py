import json
import re
from urllib.parse import urlsplit

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from jobledger.ledger.core.metrics import FOREIGN_NAMES, OTHER
from jobledger.ledger.insight.counting import Counter
from jobledger.ledger.reported.queue_survey import QueueSurvey
from jobledger.model import lifecycle
from tests.inprocess import ROOT, api_of, finish, start, submit
from tests.processes import PATIENCE, eventually
from tests.servers.ports import HOST, ReservedPort
from tests.servers.relay import Relay
from tests.stores import on_sqlite

TOKEN = "a-token-that-may-only-read"


def samples(answer):
    """Values by (name, label values in the order of the labels' names)."""
    assert answer.status_code == 200, answer.text
    return {
        (it.name.removeprefix("jobledger_"), *(v for _, v in sorted(it.labels.items()))): it.value
        for family in text_string_to_metric_families(answer.text)
        for it in family.samples
    }


async def test_a_scrape_shows_outcomes_times_retries_and_queues(api, ledger, clock):
    for _ in range(3):
        await submit(api)
    await submit(api, run_at="2031-01-01T00:00:00Z")
    clock.advance(5)
    succeeding, retrying = await start(ledger, 2)
    clock.advance(2)
    await finish(ledger, succeeding)
    await finish(ledger, retrying, "retry")

    expected = {
        ("runs_submitted_total", "add"): 4,
        ("runs_finished_total", "add", "", "succeeded"): 1,
        ("runs_finished_total", "add", "error", "failed"): 0,
        ("retries_total", "add"): 1,
        ("wait_seconds_sum", "add"): 5,
        ("run_seconds_sum", "add"): 2,
        ("queue_depth", "default"): 3,
        ("queue_oldest_seconds", "default"): 7,
        ("queue_depth", "reports"): 0,
        ("store_seconds_count", "claim"): 1,
    }
    found = samples(await api.get("/metrics"))
    assert {key: found.get(key) for key in expected} == expected


@on_sqlite
async def test_a_claim_that_is_undone_counts_as_no_retry(api, ledger, clock):
    await submit(api)
    await finish(ledger, (await start(ledger))[0], "retry")
    clock.advance(30)
    [run] = await start(ledger)
    await ledger.write(run, lifecycle.hand_back(run, clock(), clock()))
    assert samples(await api.get("/metrics"))["retries_total", "add"] == 1


@on_sqlite
async def test_invented_names_cannot_add_series_without_end(api):
    async def report(names):
        events = [{"type": "run.failed", "run_id": f"r{n}", "job": f'"\n{n}'} for n in names]
        assert (await api.post("/v1/events", json={"events": events})).json()["accepted"]
        found = samples(await api.get("/metrics"))
        # Those have a series for each operation of the store, from its first use.
        return {key: it for key, it in found.items() if not key[0].startswith("store_seconds")}

    before = await report(range(FOREIGN_NAMES + 1))
    after = await report(range(FOREIGN_NAMES + 1, FOREIGN_NAMES + 50))
    assert after.keys() == before.keys()
    assert after["runs_finished_total", OTHER, "error", "failed"] == 50


@on_sqlite
async def test_a_scrape_reads_only_tallies_and_the_heads_of_queues(api, ledger, monkeypatch):
    await api.post("/v1/runs/batch", json={"runs": [{"job": "echo"}] * 20})
    for run in await start(ledger, 10):
        await finish(ledger, run)
    before, scan, read = samples(await api.get("/metrics")), ledger.store.scan_runs, []

    async def counting_scan(index, span):
        read.extend(entries := await scan(index, span))
        return entries

    monkeypatch.setattr(ledger.store, "scan_runs", counting_scan)
    after = samples(await api.get("/metrics"))
    called = {k[1] for k in after if k[0] == "store_seconds_count" and after[k] != before[k]}
    assert (called, [entry.state for entry in read]) == ({"tally", "scan_runs"}, ["queued"])


@pytest.mark.parametrize(
    "address", [pytest.param("redis", marks=pytest.mark.servers)], indirect=True
)
@pytest.mark.parametrize("fault", ["cut", pytest.param("stall", marks=pytest.mark.slow)])
async def test_an_outage_drops_the_queues_figures_and_keeps_the_rest(address, new_ledger, fault):
    port = urlsplit(address.url).port
    with Relay(port) as relay:
        api = api_of(await new_ledger(store=address.url.replace(f":{port}", f":{relay.port}")))
        await submit(api)
        assert samples(await api.get("/metrics"))["queue_depth", "default"] == 1
        getattr(relay, fault)()
        found = samples(await api.get("/metrics"))
        assert ("queue_depth", "default") not in found
        assert found["runs_submitted_total", "add"] == 1
        relay.restore()
        assert samples(await api.get("/metrics"))["queue_depth", "default"] == 1


@on_sqlite
def test_the_docs_list_every_metric_and_no_other(ledger):
    Counter(ledger)
    QueueSurvey(ledger, ledger.celery)
    exported = {family.name for family in ledger.metrics.registry.collect()}
    table = re.findall(
        r"^\| `(\w+?)(?:_total)?`", (ROOT / "docs/reference/monitoring.md").read_text(), re.M
    )
    assert {f"jobledger_{name}" for name in table} == {n for n in exported if "jobledger" in n}


@on_sqlite
@pytest.mark.slow
def test_a_worker_serves_its_own_metrics_and_logs_json(launch):
    api, port = launch.serve("--no-worker"), ReservedPort()
    tokens = [{"name": "prometheus", "secret": TOKEN, "scopes": ["read"]}]
    worker = launch.worker(metrics_port=port.number, tokens=tokens, log_format="json")
    worker.await_log("listening on")
    api.run("chatter", lines=550)
    with httpx.Client(base_url=f"http://{HOST}:{port.number}", timeout=PATIENCE) as http:
        assert [http.get(it).status_code for it in ("/metrics", "/readyz")] == [401, 200]
        http.headers["Authorization"] = f"Bearer {TOKEN}"
        assert http.get("/v1/runs").status_code == 404
        ended = ("runs_finished_total", "chatter", "", "succeeded")
        eventually(lambda: samples(http.get("/metrics"))[ended] == 1)
        assert samples(http.get("/metrics"))[("log_lines_dropped_total",)] == 50
    assert worker.stop() == 0

    lines = [json.loads(line) for line in worker.log.splitlines()]
    assert {tuple(line) for line in lines} == {("time", "level", "logger", "message")}
    assert re.search(r"(?m)^[\d-]+ [\d:,]+ INFO +jobledger: listening on", api.log)
