import pytest
from playwright.sync_api import expect

from tests.processes import eventually

pytestmark = [pytest.mark.servers, pytest.mark.slow]


def test_an_incident_goes_from_the_overview_to_a_bulk_rerun_of_what_was_counted(new_console):
    console = new_console(queue="default")
    service = console.service
    failed = [service.run("fail", message=f"user {n} not found")["id"] for n in range(2)]
    for _ in range(2):
        service.submit("report")
    console.page.goto(console.url)
    failing = console.card("Failing in the last day")
    expect(failing).to_contain_text("not foundfail2")
    expect(console.card("Waiting")).to_contain_text('no worker of queue "reports"')
    expect(console.card("Not served")).to_contain_text("reports2")

    console.button("Rerun all").click()
    expect(console.dialog).to_contain_text("Rerun 2 runs?")
    late = service.run("fail", message="user 3 not found")["id"]
    console.confirm("Rerun 2 runs")
    console.await_run("succeeded")
    assert all(service.status(it)["rerun_id"] for it in failed)
    assert service.status(late)["rerun_id"] is None

    console.open("runs?queue=reports")
    counts = []
    console.page.route("**/v1/runs/bulk", lambda it: counts.append(it))
    console.button("Delete all").click()
    # This redraws the button and changes the address, while the count is under way.
    console.button("Live").click()
    expect(console.button("Paused")).to_be_visible()
    expect(console.button("Delete all")).to_have_attribute("aria-disabled", "true")
    eventually(lambda: console.page.title() and counts, "the count")
    counts[0].continue_()
    expect(console.dialog).to_contain_text("No run to delete")
    expect(console.dialog).to_contain_text("2 (run_unfinished)")


def test_a_list_that_is_cut_says_so(console):
    def lengthen(route):
        overview = route.fetch().json()
        jobs, now = [f"job-{n}" for n in range(20)], overview["since"]
        group = {"id": "g", "message": "", "count": 1, "first_at": now, "last_at": now}
        slower = {"seconds": 2, "usual_seconds": 1, "runs": 1}
        waiting = {"kind": "worker", "detail": "", "count": 1, "total": 1}
        for name, row, length in (
            ("failing", group, 10),
            ("slower", slower, 10),
            ("waiting", waiting, 20),
        ):
            overview[name] = [row | {"job": job} for job in jobs[:length]]
        route.fulfill(json=overview)

    console.page.route("**/v1/overview", lengthen)
    console.open("overview")
    expect(console.main.get_by_text("Only the")).to_have_count(3)
    console.link("See all errors").click()
    expect(console.card("Error groups")).to_be_visible()

    more = {"items": [{"id": f"{n}", "job": "add"} for n in range(50)], "next_cursor": "on"}
    console.page.route("**/v1/runs?*", lambda it: it.fulfill(json=more))
    console.open(f"workers/{console.service.get('/v1/workers')['items'][0]['name']}")
    expect(console.card("Running")).to_contain_text("Only the newest are shown. List all")
    console.page.unroute_all(behavior="wait")
