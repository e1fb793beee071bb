import re
import secrets

import pytest
from playwright.sync_api import expect

from tests.console.driving import event

pytestmark = [pytest.mark.servers, pytest.mark.slow]


def test_prune_shows_what_would_go_before_it_deletes(console):
    old = "2020-01-01T00:00:00Z"
    console.report(
        event("started", "old", timestamp=old),
        event("succeeded", "old", timestamp=old),
        event("succeeded", "new"),
        event("started", "silent", timestamp=old),
    )
    events = console.row(re.compile("^events")).get_by_role("cell").nth(1)
    console.open("storage")
    expect(events).to_have_text("4")
    expect(console.row(re.compile("^logs"))).to_contain_text("90 days")
    console.field("Executed runs older than").fill(".5")
    console.button("Preview").click()
    expect(console.card("Prune")).to_contain_text("Reported runs go only with their events.")
    days = console.field("Events and reported runs older than")
    days.fill("0")
    console.button("Preview").click()
    expect(days).to_have_accessible_description(re.compile("greater than 0"))

    days.fill("30")
    console.button("Preview").click()
    expect(console.dialog).to_contain_text("2 runs3 eventsThat includes 1 reported run with no")
    assert len(console.runs()) == 3
    with console.page.expect_request("**/v1/prune") as asked:
        console.confirm("Prune")

    assert asked.value.post_data_json.keys() == {"run_days", "event_days", "cutoff"}
    expect(console.card("Prune")).to_contain_text("Deleted:2 runs3 events")
    expect(events).to_have_text("1")
    assert [run["id"] for run in console.runs()] == ["new"]


def test_a_window_of_seconds_and_a_single_run_read_as_meant(new_console):
    console = new_console(no_worker=True, run_retention_days=0.0001)
    console.report(event("succeeded", "old", timestamp="2020-01-01T00:00:00Z"))
    console.open("storage")
    expect(console.row(re.compile("^logs"))).to_contain_text("8.6 s")

    console.field("Events and reported runs older than").fill("0.0001")
    console.button("Preview").click()

    expect(console.dialog.get_by_role("listitem")).to_have_text(["1 run", "1 event"])


def test_backfill_gives_a_run_its_container_bars(new_console, kube_api):
    name = f"console-{secrets.token_hex(4)}"
    finished_pod(kube_api, name, fetch=("00:00", "01:00"), align=("01:00", "04:00"))
    console = new_console(kubeconfig=kube_api.kubeconfig, backfill_seconds=0)
    pods = {"namespace": "default", "selector": f"run={name}"}
    console.report(event("succeeded", name, data={"kubernetes": pods}))
    console.open("storage")
    console.button("Dry run").click()
    expect(console.card("Backfill")).to_contain_text("stored nothing.1 filled")
    console.open(f"runs/{name}")
    expect(console.card("Containers")).to_contain_text("Waiting for a backfill")

    console.open("storage")
    console.field("Only this run").fill(name)
    console.button("Backfill").click()
    expect(console.card("Backfill")).to_contain_text("Examined 1 run.1 filled")
    console.open(f"runs/{name}")

    containers = console.card("Containers")
    expect(containers.get_by_role("listitem")).to_have_text(["fetch1 min", "align3 min"])
    first, second = (bar.bounding_box() for bar in containers.locator(".track span").all())
    assert second["width"] == pytest.approx(3 * first["width"], abs=1)
    assert second["x"] == pytest.approx(first["x"] + first["width"], abs=1)


def finished_pod(kube_api, name, **containers):
    def status(container, start, end):
        times = {"startedAt": f"2020-01-01T00:{start}Z", "finishedAt": f"2020-01-01T00:{end}Z"}
        return {"name": container, "state": {"terminated": {"exitCode": 0, **times}}}

    pods = "/api/v1/namespaces/default/pods"
    spec = {
        "restartPolicy": "Never",
        "containers": [{"name": it, "image": it} for it in containers],
    }
    pod = {"metadata": {"name": name, "labels": {"run": name}}, "spec": spec}
    kube_api.request("POST", pods, json=pod).raise_for_status()
    statuses = [status(container, *times) for container, times in containers.items()]
    ended = {"status": {"phase": "Succeeded", "containerStatuses": statuses}}
    kube_api.request("PATCH", f"{pods}/{name}/status", json=ended).raise_for_status()
