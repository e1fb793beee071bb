import json
import os
import subprocess

import pytest

from openapi import generate
from tests.stores import on_sqlite

TOKEN = {"name": "fuzz", "secret": "a-secret-for-fuzzing", "scopes": ["admin"]}
CHECKS = (
    "not_a_server_error",
    "status_code_conformance",
    "content_type_conformance",
    "response_headers_conformance",
    "response_schema_conformance",
)


def test_the_committed_document_is_that_of_the_code():
    assert generate.DOCUMENT.read_text() == generate.document(), "run `make openapi`"


def test_every_operation_is_described_and_its_errors_are_typed():
    paths = json.loads(generate.DOCUMENT.read_text())["paths"]
    operations = [operation for methods in paths.values() for operation in methods.values()]

    assert len({it["operationId"] for it in operations}) == len(operations) > 25
    for it in operations:
        assert it["description"]
        assert len(it["operationId"]) <= 20
        for status, response in it["responses"].items():
            assert ("application/problem+json" in response.get("content", ())) == (status >= "400")


@pytest.mark.slow
@pytest.mark.timeout(900)
@on_sqlite
def test_generated_requests_get_no_500_and_only_documented_answers(launch, tmp_path, full_size):
    (tmp_path / "m.json").write_text('[{"id": "fix", "job": "pid"}]')
    (tmp_path / "s.yaml").write_text("s: {task: echo, schedule: {interval: {seconds: 1}}}")
    rule = {"name": "r", "on": "run.failed", "job": "echo", "cooldown_seconds": 1}
    files = "--manifest", "m.json", "--schedules", "s.yaml"
    service = launch.serve(*files, tokens=[TOKEN], automations=[rule])
    service.http.headers["Authorization"] = f"Bearer {TOKEN['secret']}"
    service.http.post("/v1/manifest/fix/run")
    failed = service.run("fail", lines=2)["id"]
    event = {"type": "run.succeeded", "run_id": "r", "data": {"kubernetes": {"selector": "a=b"}}}
    service.http.post("/v1/events", json={"events": [event]})
    # Reads are also pointed at a real run. No request waits, since one could wait for minutes.
    reads = '["get_run", "get_logs", "get_timeline", "rerun"]'
    (tmp_path / "schemathesis.toml").write_text(
        "[checks]\nenabled = false\n"
        + "".join(f"{check}.enabled = true\n" for check in CHECKS)
        + '[parameters]\n"query.wait" = 0\n'
        f'[[operations]]\ninclude-operation-id = {reads}\nparameters = {{"path.id" = "{failed}"}}\n'
        # The document calls the whole stream a string, and the fuzzer would hold each event to it.
        f'[[operations]]\ninclude-operation-id = "stream_logs"\nparameters."path.id" = "{failed}"\n'
        "checks.response_schema_conformance.enabled = false\n"
    )

    fuzzed = subprocess.run(
        [
            *(generate.BIN / "schemathesis", "run", generate.DOCUMENT, "--url", service.url),
            *("--header", f"Authorization: Bearer {TOKEN['secret']}"),
            *("--phases", "examples,coverage,fuzzing", "--seed", "1"),
            *("--max-examples", "15" if full_size else "6"),
            *("--suppress-health-check", "all", "--generation-database", "none", "--no-color"),
        ],
        cwd=tmp_path,
        env=os.environ | {"NO_PROXY": "*"},
        capture_output=True,
        text=True,
        check=False,
    )

    assert fuzzed.returncode == 0, fuzzed.stdout + fuzzed.stderr
    assert "Traceback" not in service.log
