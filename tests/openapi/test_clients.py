import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from openapi import generate
from tests.servers.programs import program, search_path
from tests.stores import on_sqlite

pytestmark = pytest.mark.servers

TOKEN = {"name": "client", "secret": "a-secret-for-clients", "scopes": ["admin"]}
# State, log, whether it was listed, what backfill left, what prune took, and the error after that.
EXPECTED = ["succeeded", ["line 1", "line 2"], True, 0, 1, "run_not_found"]


@pytest.fixture
def service(launch):
    return launch.serve(tokens=[TOKEN])


def node(name, *arguments, cwd):
    env = os.environ | {"PATH": search_path("node")}
    done = subprocess.run(
        [program(name), *arguments], cwd=cwd, env=env, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@on_sqlite
def test_the_python_client_drives_a_service(service, tmp_path, monkeypatch):
    generate.python_client(tmp_path / "python")
    monkeypatch.syspath_prepend(tmp_path / "python")
    from jobledger_client import AuthenticatedClient, models
    from jobledger_client.api.logs import get_logs
    from jobledger_client.api.runs import get_run, list_runs, submit_run
    from jobledger_client.api.upkeep import backfill_runtimes, prune_store

    client = AuthenticatedClient(service.url, token=TOKEN["secret"])
    request = models.RunRequest.from_dict({"job": "chatter", "params": {"lines": 2}})

    id = submit_run.sync(client=client, body=request).id
    run = get_run.sync(id, client=client, wait=60)
    messages = [line.message for line in get_logs.sync(id, client=client).items]
    [listed] = list_runs.sync(client=client, since=run.created_at).items
    backfilled = backfill_runtimes.sync(client=client, body=models.BackfillRequest(limit=5))
    pruned = prune_store.sync(client=client, body=models.PruneRequest(run_days=1e-9))
    problem = get_run.sync(id, client=client)

    seen = [run.state, messages, listed.id == id, backfilled.remaining, pruned.deleted.runs]
    assert [*seen, problem.code] == EXPECTED


@on_sqlite
def test_the_typescript_client_of_openapi_generator_drives_a_service(service, tmp_path):
    generate.typescript_client(tmp_path / "client")
    shutil.copy(Path(__file__).with_name("drive.ts"), tmp_path)
    options = "--strict", "--target", "es2022", "--module", "commonjs", "--outDir", "out"
    node("tsc", *options, "drive.ts", cwd=tmp_path)

    seen = node("node", "out/drive.js", service.url, TOKEN["secret"], cwd=tmp_path)

    assert json.loads(seen) == EXPECTED


def test_openapi_typescript_accepts_the_document_too(tmp_path):
    assert "submit_run: {" in node("openapi-typescript", generate.DOCUMENT, cwd=tmp_path)
