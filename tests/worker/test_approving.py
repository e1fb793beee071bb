"""A real worker executes a job that needs approval only with the source that was approved."""

import hashlib
import json

import pytest

from jobledger import Client
from tests.processes import PATIENCE, cli, eventually

pytestmark = pytest.mark.slow

TOKENS = [
    {"name": name, "secret": name * 8, "scopes": ["read", "run"], "approves": ["*"]}
    for name in ("ann", "bob")
]
SOURCE = """
import os
from jobledger import Context, job

@job(preview=True, approval=True)
def fix(ctx: Context) -> str:
    ctx.log.info("looked at the rows")
    return ("would fix " if ctx.preview else "fixed ") + "VERSION"

@job
def crash() -> None:
    os._exit(1)
"""
SCRIPT = """
[jobs.script]
command = ["sh", "-c", "echo preview=$JOBLEDGER_PREVIEW"]
preview = true
approval = true
"""


def test_only_approved_code_is_executed(launch, engine, tmp_path):
    (jobs := tmp_path / "fixes.py").write_text(SOURCE.replace("VERSION", "one"))
    (config := tmp_path / "script.toml").write_text(SCRIPT)
    api = launch.serve(jobs=str(jobs), config=config, tokens=TOKENS)
    ann, bob = (Client(api.url, token=it["secret"]) for it in TOKENS)

    def reviewed(id):
        """The run, once it waits for approval, and its finished preview."""
        eventually(lambda: bob.get(id).approval.status == "waiting", "a wait for approval")
        approval = bob.get(id).approval
        eventually(lambda: approval.preview_id in {it.id for it in bob.runs()}, "its preview")
        return bob.get(id), bob.wait(approval.preview_id, timeout=PATIENCE)

    run, preview = reviewed(ann.submit("script").id)
    bob.approve(run.id, run.approval.digest)
    assert bob.wait(run.id, timeout=PATIENCE).state == "succeeded"
    printed = [line.message for it in (preview, run) for line in bob.logs(it.id)]
    assert printed == ["preview=1", "preview="]

    run, preview = reviewed(ann.submit("fix").id)
    assert (run.attempt, preview.result) == (0, "would fix one")
    ann.pause(run.id)
    bob.approve(run.id, run.approval.digest)
    # The child that replaces the crashed one imports the edited file.
    jobs.write_text(SOURCE.replace("VERSION", "two, edited"))
    ann.wait(ann.submit("crash").id, timeout=PATIENCE)
    ann.resume(run.id)

    run, preview = reviewed(run.id)
    assert (run.attempt, preview.result) == (0, "would fix two, edited")
    assert run.approval.source_digest == hashlib.sha256(jobs.read_bytes()).hexdigest()
    if engine == "local":
        command = "approve", run.id, "--url", api.url, "--token", TOKENS[1]["secret"]
        shown = cli(*command)
        assert shown.returncode and f"add --digest {run.approval.digest}" in shown.stderr
        assert "would fix two" in shown.stdout and "looked at the rows" in shown.stdout
        done = cli(*command, "--digest", run.approval.digest, "--json")
        assert json.loads(done.stdout)["approval"]["by"] == "bob"
    else:
        bob.approve(run.id, run.approval.digest)
    assert bob.wait(run.id, timeout=PATIENCE).result == "fixed two, edited"
