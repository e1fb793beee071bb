"""Previews and approval, as the one who asks and the one who approves see them."""

import hashlib
import json

import pytest
from playwright.sync_api import expect

pytestmark = pytest.mark.slow

TOKENS = [
    {"name": name, "secret": f"secret-of-the-{name}", "scopes": ["admin"], "approves": ["*"]}
    for name in ("asker", "admin")
]
SOURCE = """
from jobledger import Context, job

@job(preview=True, approval=True, adhoc=True)
def refund(ctx: Context, order: int = 7) -> str:
    ctx.log.info("order <b>%d</b> is due", order)
    return "would refund" if ctx.preview else "refunded"
"""


def test_one_person_previews_and_asks_and_another_reviews_and_decides(new_console, tmp_path):
    (jobs := tmp_path / "refunds.py").write_text(SOURCE)
    (manifest := tmp_path / "m.json").write_text(json.dumps([{"id": "r-1", "job": "refund"}]))
    console = new_console(jobs=str(jobs), manifest=manifest, tokens=TOKENS)
    page, heading = console.page, console.main.locator("h1")

    console.open("jobs/refund")
    console.sign_in("asker")
    console.button("Preview").click()
    tried = console.await_run("succeeded")
    expect(heading).to_contain_text("preview")
    console.open("manifest")
    console.button("Preview").click()
    console.confirm("Run the preview")
    console.await_run("succeeded", other_than=tried)
    expect(console.card("Result")).to_contain_text("would refund")

    console.open("manifest")
    console.button("Run").click()
    console.confirm("Run once")
    unwanted = console.await_run("needs approval")
    console.open("jobs/refund")
    console.card("New run").get_by_label("order").fill("42")
    console.button("Ask for approval").click()
    wanted = console.await_run("needs approval", other_than=unwanted)
    expect(console.card("Approval")).to_contain_text("Someone else must approve it")
    expect(console.button("Approve")).to_have_count(0)

    console.button("Sign out").click()
    console.sign_in("admin")
    console.link("Runs").first.click()
    expect(console.rows.filter(has=page.get_by_text("preview", exact=True))).to_have_count(4)
    console.field("Waiting for").select_option("Waiting for approval")
    expect(console.rows).to_have_count(2)
    console.row("order=42").get_by_role("link").click()
    digest = hashlib.sha256(jobs.read_bytes()).hexdigest()
    expect(console.card("Approval")).to_contain_text(digest)
    expect(console.card("Parameters")).to_contain_text('"order": 42')
    expect(console.card("Preview")).to_contain_text("would refund")
    expect(console.card("Preview")).to_contain_text("order <b>42</b> is due")
    console.button("Approve").click()
    expect(console.dialog).to_contain_text(digest)
    console.field("Reason").fill("checked")
    console.confirm("Approve the run")
    assert console.await_run("succeeded") == wanted
    expect(console.card("Result")).to_contain_text("refunded")
    expect(console.card("Approval")).to_contain_text("approved by admin")
    expect(console.card("Timeline")).to_contain_text("checked")
    expect(heading).not_to_contain_text("preview")

    console.open(f"runs/{unwanted}")
    console.button("Reject").click()
    console.confirm("Reject the run")
    console.await_run("rejected")
    console.open("manifest")
    expect(console.card("Manifest")).to_contain_text("may run once more")
