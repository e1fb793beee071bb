import re

import pytest
from playwright.sync_api import expect

from tests.console.driving import event

pytestmark = [pytest.mark.servers, pytest.mark.slow]


def test_error_group_and_trend_lead_to_their_runs(new_console):
    console = new_console()
    messages = ("user 17 not found", "user 99 not found", "<b>no disk</b>")
    console.report(
        *(
            event("failed", f"r{n}", data={"error": {"type": "E", "message": it}})
            for n, it in enumerate(messages)
        ),
        *(event("succeeded", f"s{n}") for n in range(600)),
    )
    console.service.run("add", a=1)
    console.open("errors")
    groups = console.card("Error groups").locator("tbody tr")
    expect(groups).to_have_text(
        [re.compile("not foundbackup2"), re.compile("<b>no disk</b>backup1")]
    )
    expect(console.button("Rerun all")).to_have_count(0)
    groups.first.get_by_role("link", name="E", exact=True).click()
    expect(console.page).to_have_url(re.compile("error_group=.*&order=finished&since=2"))
    expect(console.rows).to_have_count(2)

    console.open("runs")
    chart = console.page.get_by_role("figure").get_by_role("group")
    expect(chart).to_have_accessible_name("3 failed, 601 succeeded")

    console.open("jobs/add")
    trend = console.card("Trend")
    expect(trend.locator(".plot")).to_have_count(3)
    console.field("Period of the trend").select_option("minute")
    expect(trend).to_contain_text("1 min a bar")
    trend.get_by_role("figure", name="Outcomes").locator("a[href]").click()
    expect(console.rows).to_have_text([re.compile("succeededadd")])
