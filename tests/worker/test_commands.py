import pytest

from tests.processes import eventually, is_alive
from tests.stores import on_sqlite

pytestmark = [pytest.mark.slow, on_sqlite]

CONFIG = r"""
[jobs.show]
command = ["printf", '[%s]\n', "{text}", "--times={times}", "{{text}} {}"]
params = { text = { type = "string" }, times = { type = "integer", default = 2 } }

[jobs.broken]
command = ["sh", "-c", "echo out; echo err >&2; exit 4"]
retry_on = ["CommandFailed"]
max_retries = 1
retry_max_delay = 0

[jobs.missing]
command = ["no-such-program"]

[jobs.daemon]
command = ["sh", "-c", "sleep 600 & echo $!"]

[jobs.patient]
command = ["sh", "-c", "trap 'echo tidy; exit 0' TERM; echo ready; sleep 600 & wait"]
"""


@pytest.fixture
def service(launch, engine):
    (launch.folder / "jobledger.toml").write_text(CONFIG)
    return launch.serve(jobs="")


def test_a_parameter_fills_one_argument_and_reaches_no_shell(service, tmp_path):
    text = "a b; $(touch pwned) {times} 'é\""

    run = service.run("show", text=text)

    assert (run["state"], run["result"]) == ("succeeded", {"exit_status": 0})
    assert service.messages(run["id"]) == [f"[{text}]", "[--times=2]", "[{text} {}]"]
    assert not (tmp_path / "pwned").exists()
    for params in ({"text": "--help"}, {"text": "\0"}, {"text": "a", "times": "x"}):
        assert (
            service.http.post("/v1/runs", json={"job": "show", "params": params}).status_code == 422
        )


def test_a_command_ends_its_run_as_it_ends_itself_and_leaves_no_process(service):
    broken, missing, daemon = map(service.run, ("broken", "missing", "daemon"))
    patient = service.submit("patient")
    eventually(lambda: service.messages(patient))
    service.http.post(f"/v1/runs/{patient}/cancel")

    assert (broken["state"], broken["attempt"]) == ("failed", 2)
    assert broken["error"]["message"] == "sh exited with status 4"
    assert service.messages(broken["id"])[:2] == ["out", "err"]
    assert "no-such-program" in missing["error"]["message"]
    assert daemon["state"] == "succeeded"
    assert not is_alive(int(service.messages(daemon["id"])[0]))
    assert service.finished(patient)["state"] == "canceled"
    assert service.messages(patient)[:2] == ["ready", "tidy"]
