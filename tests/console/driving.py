"""A browser tab on the console of a real service."""

import re

from playwright.sync_api import expect

SECTIONS = ("runs", "jobs", "manifest", "workers", "schedules", "storage")
TOKENS = [
    {"name": name, "secret": f"secret-of-the-{name}", "scopes": scopes}
    for name, scopes in {
        "reader": ["read"],
        "runner": ["read", "run"],
        "reporter": ["report"],
        "admin": ["admin"],
    }.items()
]


class Console:
    def __init__(self, page, service, proxy):
        self.page = page
        self.service = service
        self.proxy = proxy
        self.url = proxy.url
        self.main = page.get_by_role("main")
        self.dialog = page.get_by_role("dialog")
        self.rows = self.card("Runs").locator("tbody tr")
        self.log = page.get_by_role("log").locator(".message:visible")

    def open(self, address="runs"):
        self.page.goto(f"{self.url}#/{address}")

    def sign_in(self, name):
        self.field("Token").fill(f"secret-of-the-{name}")
        self.button("Sign in").click()

    def sections(self):
        """Each section that `main.js` lists, and whether it has a page for one item."""
        return self.page.evaluate(
            """import("./console/main.js").then(({ SECTIONS }) =>
                Object.fromEntries([...SECTIONS].map(([name, { one }]) => [name, Boolean(one)])))"""
        )

    def card(self, title):
        return self.page.get_by_role("region", name=title, exact=True)

    def field(self, label):
        return self.page.get_by_label(label, exact=True)

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def link(self, name):
        return self.page.get_by_role("link", name=name, exact=True)

    def row(self, text):
        return self.page.get_by_role("row").filter(has_text=text)

    def confirm(self, verb):
        self.dialog.get_by_role("button", name=verb, exact=True).click()

    def await_run(self, state, other_than=""):
        """Waits until the page shows a run in this state, and returns its id."""
        expect(self.page).to_have_url(re.compile(rf"#/runs/(?!{other_than}$)."))
        run_id = self.page.url.rpartition("/")[2]
        expect(self.main.locator(".about")).to_contain_text(run_id)
        expect(self.main.locator("h1 .badge")).to_have_text(state)
        return run_id

    def report(self, *events):
        answer = self.service.http.post("/v1/events", json={"events": list(events)})
        assert answer.json()["rejected"] == [], answer.text

    def runs(self, **query):
        return self.service.get("/v1/runs", **query)["items"]


def event(state, run_id, job="backup", **fields):
    return {"type": f"run.{state}", "run_id": run_id, "job": job, **fields}
