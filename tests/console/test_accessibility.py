"""Runs axe-core on every page that `main.js` lists, so a new section is included by itself."""

import json
from datetime import UTC, datetime, timedelta

import pytest
from playwright.sync_api import expect

from tests.console.driving import TOKENS, event
from tests.console.test_pages import deployment
from tests.servers.programs import program

pytestmark = [pytest.mark.servers, pytest.mark.slow]

FINDINGS = """async options =>
    (await axe.run({ resultTypes: ["violations"], ...options })).violations
    .filter(({ impact }) => ["serious", "critical"].includes(impact))
    .flatMap(({ id, nodes }) => nodes.map((node) => `${id}: ${node.html.slice(0, 120)}`))"""
# The colour scheme, the width, and the rules whose result that change can alter.
LOOKS = [
    ("dark", 360, {"runOnly": ["color-contrast", "scrollable-region-focusable", "link-name"]}),
    ("dark", 1280, {"runOnly": ["color-contrast", "link-in-text-block"]}),
    ("light", 1280, {}),
]
# A table that is squeezed breaks even short words over two lines.
BROKEN_WORDS = """() => {
    const texts = document.createTreeWalker(document.querySelector("main"), NodeFilter.SHOW_TEXT);
    const [range, broken] = [new Range(), []];
    while (texts.nextNode()) {
        const text = texts.currentNode;
        if (!text.parentElement.closest("td")) continue;
        for (const word of text.data.matchAll(/(?<!\\w)[a-z]{2,12}(?!\\w)/gi)) {
            range.setStart(text, word.index);
            range.setEnd(text, word.index + word[0].length);
            const lines = new Set([...range.getClientRects()].map((it) => it.top));
            if (lines.size > 1) broken.push(word[0]);
        }
    }
    return broken;
}"""
UNSETTLED = ".loading, .stale, .lines:not([data-empty])"


def findings(page):
    expect(page.locator(UNSETTLED)).to_have_count(0)
    if not page.evaluate("'axe' in window"):
        page.evaluate(program("axe-core").read_text())
    found = []
    for scheme, width, options in LOOKS:
        page.emulate_media(color_scheme=scheme)
        page.set_viewport_size({"width": width, "height": 720})
        found += [f"{scheme}, {width} px, {it}" for it in page.evaluate(FINDINGS, options)]
        found += [f"{width} px, {it!r} is broken" for it in page.evaluate(BROKEN_WORDS)]
        if page.evaluate("document.documentElement.scrollWidth") > width:
            found.append(f"wider than {width} px")
    return found


def test_no_page_has_a_serious_finding_in_light_or_dark_wide_or_narrow(new_console, tmp_path):
    console = new_console(tokens=TOKENS, **deployment(tmp_path, "hello"))
    page, found = console.page, {}
    colours = "".join(f"\x1b[{code}m{code} " for code in range(31, 37))
    failed = console.service.run("shout", text=colours)["id"]
    console.report(event("started", "reported", labels={"team": "data"}))
    later = {"job": "pid", "run_at": (datetime.now(UTC) + timedelta(days=1)).isoformat()}
    waiting = console.service.http.post("/v1/runs", json=later)
    # Of any other section with a page for one item, the first item in its list is opened.
    examples = {"runs": [failed, "reported", waiting.json()["id"]], "jobs": ["export", "shout"]}
    examples["jobs"].append("backup")

    def examine(address):
        page.evaluate("document.querySelector('.page').id = 'left'")
        console.open(address)
        expect(page.locator(".page:not(#left) h1")).to_be_visible()
        found[address] = findings(page)

    console.open()
    expect(console.field("Token")).to_be_visible()
    found["sign-in"] = findings(page)
    console.sign_in("admin")
    expect(console.card("Runs")).to_be_visible()
    for name, has_items in console.sections().items():
        examine(name)
        links = console.main.locator(f"a[href^='#/{name}/']")
        if has_items and name not in examples:
            expect(links.first, f"give {name} an item, or an example").to_be_attached()
            examples[name] = [links.first.get_attribute("href").split("/", 2)[2]]
        for item in examples.get(name, []):
            examine(f"{name}/{item}")
    console.open(f"runs/{failed}")
    console.button("Delete").click()
    found["a dialog"] = findings(page)
    page.goto(f"{console.url}docs")
    expect(page.get_by_text("/healthz")).to_be_visible()
    page.evaluate(program("axe-core").read_text())
    found["docs"] = page.evaluate(FINDINGS, {})

    assert not any(found.values()), json.dumps({k: v for k, v in found.items() if v}, indent=2)
