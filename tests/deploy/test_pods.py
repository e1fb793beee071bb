"""The rendered containers' own arguments, environment and files, as local processes."""

import contextlib
import secrets
from urllib.parse import urlsplit

import pytest

from tests.deploy.chart import EVERYTHING, Pod, decoded, render
from tests.inprocess import JOBS
from tests.processes import PATIENCE, eventually
from tests.servers.relay import Relay

pytestmark = [pytest.mark.slow, pytest.mark.servers]


@pytest.fixture
def start(tmp_path):
    with contextlib.ExitStack() as stack:

        def make(objects, name, **own_secrets):
            owner = objects.get(("Deployment", name)) or objects["CronJob", name]
            template = owner["spec"].get("jobTemplate", owner)["spec"]["template"]
            pod = Pod(objects, template, tmp_path / name, own_secrets)
            return stack.enter_context(contextlib.closing(pod))

        yield make


def bearer(objects, key, secret="jobledger-tokens"):
    return {"Authorization": f"Bearer {decoded(objects['Secret', secret])[key]}"}


def test_the_default_pod_becomes_ready_and_runs_the_job_of_the_notes(start):
    objects = render()
    pod = start(objects, "jobledger-api")
    pod.await_ready()
    request = {"url": "/v1/runs?wait=50", "json": {"job": "hello", "params": {"name": "world"}}}
    assert pod.http.post(**request).status_code == 401
    assert pod.http.post(**request, headers=bearer(objects, "metrics")).status_code == 403
    pod.http.headers = bearer(objects, "admin")
    run = pod.http.post(**request).json()
    assert run["state"] == "succeeded"
    assert "Hello, world" in pod.http.get(f"/v1/runs/{run['id']}/logs").text
    assert (pod.root / "data" / "jobledger.db").exists()
    assert pod.process.stop() == 0


def test_api_worker_and_prune_pods_share_a_store_and_outlive_its_outage(
    start, tmp_path, postgres_url, redis_url
):
    files = {
        "config": f'store_prefix = "t{secrets.token_hex(6)}"\n',
        "manifest": '[{"id": "big", "job": "echo", "params": {"value": 9223372036854775807}}]\n',
        "schedules": "tick:\n  task: pid\n  schedule: {interval: {hours: 1}}\n",
        "logLevels": "# name\tlevel\nlibrary\tDEBUG\n",
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text, encoding="utf-8-sig", newline="\r\n")
    given = [f"--set-file={name}={tmp_path / name}" for name in files]
    objects = render(EVERYTHING | {"jobs": [JOBS], "volumes": [], "volumeMounts": []}, *given)
    port = urlsplit(postgres_url).port
    with Relay(port) as relay:
        own = {
            "store": {"url": postgres_url.replace(f":{port}", f":{relay.port}")},
            "broker": {"url": redis_url},
        }
        pods = api, worker = [start(objects, f"jobledger-{it}", **own) for it in ("api", "worker")]
        for pod in pods:
            pod.await_ready()

        api.http.headers = bearer(objects, "admin")
        run = api.http.post("/jobs/v1/manifest/big/run?wait=50").json()
        assert run["result"] == 2**63 - 1
        assert f"worker {run['worker']} takes 2 runs" in worker.process.log
        assert len(api.http.get("/jobs/v1/schedules").json()["items"]) == 1

        [endpoint] = objects["ServiceMonitor", "jobledger"]["spec"]["endpoints"]
        credentials = endpoint["authorization"]["credentials"]
        headers = bearer(objects, credentials["key"], credentials["name"])
        assert [it.http.get(endpoint["path"], headers=headers).status_code for it in pods] == [
            200
        ] * 2
        assert start(objects, "jobledger-prune", **own).process.popen.wait(PATIENCE) == 0

        relay.cut()
        assert [(it.probe("readiness"), it.probe("liveness")) for it in pods] == [(503, 200)] * 2
        relay.restore()
        eventually(lambda: all(pod.probe("readiness") == 200 for pod in pods), "readiness")
