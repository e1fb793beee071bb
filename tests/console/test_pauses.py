import pytest
from playwright.sync_api import expect

pytestmark = [pytest.mark.servers, pytest.mark.slow]


def test_a_job_is_paused_on_its_page_and_resumed_from_the_list_of_pauses(console):
    page, dialog = console.page, console.page.get_by_role("dialog")
    console.open("jobs/add")
    page.get_by_role("button", name="Pause the job add").click()
    dialog.get_by_label("Reason").fill("<b>lag</b>")
    dialog.get_by_role("button", name="Pause").click()
    expect(page.get_by_role("region", name="Paused")).to_contain_text(": <b>lag</b>")
    expect(console.button("Resume the job add")).to_be_focused()

    console.open("workers")
    expect(page.get_by_role("button", name="Pause the queue default")).to_be_visible()
    page.get_by_role("button", name="Resume the job add").click()
    dialog.get_by_role("button", name="Resume").click()
    expect(page.get_by_role("region", name="Paused")).to_have_count(0)
    assert console.service.get("/v1/pauses") == {"items": []}
