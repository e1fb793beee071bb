import json

import pytest

from tests.inprocess import ROOT
from tests.processes import cli
from tests.stores import on_sqlite

pytestmark = [pytest.mark.slow, on_sqlite]

TOKEN = {"name": "ops", "secret": "a-secret-for-the-cli"}


@pytest.fixture
def call(launch):
    def start(*arguments, scopes=("admin",)):
        service = launch.serve(*arguments, tokens=[TOKEN | {"scopes": scopes}])
        env = {"JOBLEDGER_URL": service.url, "JOBLEDGER_TOKEN": TOKEN["secret"]}
        return lambda *words: cli(*words, env=env)

    return start


def test_run_follows_the_log_and_exits_as_the_run_did(call):
    jobledger = call()

    good = jobledger("run", "chatter", "lines=502", "--follow")
    bad = jobledger("run", "fail", "message=007\x1b[2J [red]", "-f", "--label", "team=a=b")
    typed = jobledger("run", "echo", 'value={"n": 9223372036854775807}', "-f", "--json")
    text = jobledger("run", "fail", "message=12", "--json", "--run-at", "2200-01-01")

    assert (good.returncode, bad.returncode, typed.returncode) == (0, 1, 0)
    assert "line 502\nid " in good.stdout
    assert "ValueError: 007\\x1b[2J [red]" in bad.stdout
    assert json.loads(typed.stdout)["result"] == {"n": 2**63 - 1}
    assert json.loads(text.stdout)["params"] == {"message": "12"}
    [failed] = json.loads(jobledger("list", "--label", "team=a=b", "--json").stdout)["items"]
    assert json.loads(jobledger("list", "--parent", "no-such-run", "--json").stdout)["items"] == []
    assert json.loads(jobledger("status", failed["id"], "--json").stdout) == failed
    assert json.loads(jobledger("logs", failed["id"], "--json").stdout)["level"] == "ERROR"
    table = [line.split() for line in jobledger("list", "--limit", 3).stdout.splitlines()]
    assert [row[1:3] for row in table] == [
        *(["JOB", "STATE"], ["fail", "queued"], ["echo", "succeeded"], ["fail", "failed"])
    ]


def test_a_token_that_may_only_run_can_submit(call):
    submitted = call(scopes=["run"])("run", "add", "a=1", "--json")

    assert json.loads(submitted.stdout)["params"] == {"a": 1}


def test_a_mistake_gets_one_line_and_status_2(call):
    jobledger = call()
    mistakes = {
        ("run", "ad"): 'unknown job "ad" (did you mean "add"?)',
        ("run", "add", "a"): '"a" is not KEY=VALUE',
        ("run", "add", "a=x"): "a: Input should be a valid integer",
        ("status", "nope"): 'there is no run "nope"',
        ("list", "--token", "wrong"): "the token is not one of this service's",
        ("list", "--url", "localhost"): "URL must start with http",
    }

    for words, cause in mistakes.items():
        done = jobledger(*words)
        assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
        assert cause in done.stderr


def test_the_example_data_fix_runs_once_through_the_manifest(call):
    examples = ROOT / "examples"
    jobledger = call("--jobs", examples / "jobs.py", "--manifest", examples / "manifest.json")

    too_early = jobledger("manifest", "run", "tidy-emails", "-f")
    again = jobledger("manifest", "run", "tidy-emails")
    jobledger("run", "create_shop", "customers=9000", "-f")
    jobledger("manifest", "release", "tidy-emails", "--reason", "there was no shop")
    unknown = jobledger("release", "never-used", "--reason", "a typo")
    assert (unknown.returncode, "never-used" in unknown.stderr) == (2, True)
    fixed = json.loads(jobledger("manifest", "run", "tidy-emails", "-f", "--json").stdout)

    assert (too_early.returncode, again.returncode) == (1, 2)
    assert "run create_shop first" in too_early.stdout
    assert "may run only once, and was submitted by ops" in again.stderr
    assert fixed["result"] == {"seen": 9000, "fixed": 3000}
    assert fixed["progress"] == {"done": 9000, "total": 9000}
    stale = jobledger("manifest", "release", "tidy-emails", "--reason", "x", "--run-id", "earlier")
    assert (stale.returncode, fixed["id"] in stale.stderr) == (2, True)
    assert "by ops: there was no shop" in jobledger("guards", "manifest:tidy-emails").stdout
    row = jobledger("manifest").stdout.splitlines()[1].split()
    assert row[:4] + row[-2:] == [
        "tidy-emails",
        "tidy_emails",
        "succeeded",
        "no",
        "ops",
        fixed["id"],
    ]
