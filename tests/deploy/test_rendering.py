from importlib.metadata import version

import pytest

from tests.deploy.chart import CHART, EVERYTHING, SHARED, helm, render

pytestmark = pytest.mark.servers


def templates(objects):
    found = {n: it["spec"]["template"] for (k, n), it in objects.items() if k == "Deployment"}
    return {name.removeprefix("jobledger-"): template for name, template in found.items()}


@pytest.mark.parametrize("values", [{}, SHARED, EVERYTHING], ids=["default", "shared", "all"])
def test_the_chart_passes_strict_lint(values):
    done = helm("lint", "--strict", CHART, values=values)
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_default_is_one_pod_of_this_version_that_is_never_doubled():
    objects = render()
    [pod] = templates(objects).values()
    spec = objects["Deployment", "jobledger-api"]["spec"]
    assert (spec["replicas"], spec["strategy"]) == (1, {"type": "Recreate"})
    assert pod["spec"]["containers"][0]["image"] == f"jobledger:{version('jobledger')}"
    assert {"claimName": "jobledger"} in [
        volume.get("persistentVolumeClaim") for volume in pod["spec"]["volumes"]
    ]
    assert ("PersistentVolumeClaim", "jobledger") in objects


@pytest.mark.parametrize(
    ("values", "reason"),
    [
        ({"api": {"replicas": 2}}, "api.replicas needs more than one pod, but SQLite's locks"),
        ({"worker": {"replicas": 1}}, "worker.replicas needs more than one pod"),
        ({"api": {"autoscaling": {"enabled": True}}}, "api.autoscaling needs more"),
        ({"worker": {"autoscaling": {"enabled": True}}}, "worker.autoscaling needs more"),
        ({"pruneJob": {"enabled": True}}, "pruneJob needs more than one pod"),
        ({"upgradeJob": {"enabled": True}}, "upgradeJob needs more than one pod"),
        ({"store": {"url": "sqlite:///shared.db"}}, "SQLite works on one host only"),
        ({"store": {"url": "redis://:secret@host"}}, "store.url holds a password"),
        ({"engine": "celery"}, "broker.existingSecret"),
        ({"ingress": {"enabled": True}}, "needs ingress.host"),
        ({"config": "[jobs.a]\r\n\r\n[[tokens]]\r\n"}, "use the value tokens.existingSecret"),
        ({"config": "\ufeffshutdown_grace_seconds = 600"}, "use the value shutdownGraceSeconds"),
        ({"env": [{"name": "JOBLEDGER_STORE", "value": "x"}]}, "env sets JOBLEDGER_STORE"),
        ({"image": {"tag": 1234e56}}, "put it in quotes"),
        ({"worker": {"replica": 3}}, "replica"),
        ({"manifest": [{"id": "a"}]}, "manifest"),
    ],
)
def test_values_that_cannot_work_are_refused_with_the_reason(values, reason):
    done = helm("template", "jobledger", CHART, values=values)
    assert done.returncode != 0
    assert reason in done.stderr


@pytest.mark.parametrize("tag", [20261226, 20261226083000, 0, "1.10"])
def test_an_image_tag_that_looks_like_a_number_is_kept(tag):
    [pod] = templates(render({"image": {"tag": tag}})).values()
    assert pod["spec"]["containers"][0]["image"] == f"jobledger:{tag}"


def test_names_that_look_like_numbers_stay_text():
    values = EVERYTHING | {
        "tokens": {"existingSecret": "1e3"},
        "store": {"existingSecret": "1e3", "key": "1e3"},
        "backfillRole": {"enabled": True, "namespaces": ["1e3"]},
        "ingress": {"enabled": True, "host": "1e3", "className": "1e3", "tlsSecret": "1e3"},
    }
    text = helm("template", "jobledger", CHART, values=values).stdout
    assert text.count("1e3") == text.count('"1e3"') > 6


def test_a_jobs_own_parameter_may_share_a_settings_name():
    config = '[jobs.ping]\ncommand = ["ping", "{host}"]\n[jobs.ping.params]\nhost = {}\n'
    assert render({"config": config})["ConfigMap", "jobledger"]["data"]["jobledger.toml"] == config


def test_pods_outwait_their_jobs_and_only_the_api_may_call_kubernetes():
    pods = templates(render(EVERYTHING | {"shutdownGraceSeconds": 3_000_000}))
    for pod in pods.values():
        [container] = pod["spec"]["containers"]
        assert {"name": "JOBLEDGER_SHUTDOWN_GRACE_SECONDS", "value": "3000000"} in container["env"]
        assert pod["spec"]["terminationGracePeriodSeconds"] == 3_000_030
        assert container["securityContext"]["readOnlyRootFilesystem"]
        assert pod["metadata"]["labels"]["azure.workload.identity/use"] == "true"
    mounts = {name: pod["spec"]["automountServiceAccountToken"] for name, pod in pods.items()}
    assert mounts == {"api": True, "worker": False}


def test_only_the_api_gets_what_sign_on_needs():
    pods = templates(render(SHARED | {"oidc": {"existingSecret": "sso", "readClusterKeys": True}}))
    reference = {"secretKeyRef": {"name": "sso", "key": "client-secret"}}
    variable = {"name": "JOBLEDGER_OIDC_CLIENT_SECRET", "valueFrom": reference}
    for name, pod in pods.items():
        has_secret = variable in pod["spec"]["containers"][0]["env"]
        assert has_secret == pod["spec"]["automountServiceAccountToken"] == (name == "api")


def test_the_api_and_the_workers_get_the_secret_keys():
    reference = {"secretKeyRef": {"name": "sealing", "key": "keys"}}
    for pod in templates(render(SHARED | {"secretKeys": {"existingSecret": "sealing"}})).values():
        [container] = pod["spec"]["containers"]
        assert {"name": "JOBLEDGER_SECRET_KEYS", "valueFrom": reference} in container["env"]


def test_only_the_api_gets_the_broker_of_the_monitored_app():
    reference = {"secretKeyRef": {"name": "shop", "key": "url"}}
    variable = {"name": "JOBLEDGER_CELERY_EVENTS", "valueFrom": reference}
    pods = templates(render(SHARED | {"celeryEvents": {"existingSecret": "shop"}}))
    assert [n for n, it in pods.items() if variable in it["spec"]["containers"][0]["env"]] == [
        "api"
    ]


def test_new_log_levels_replace_no_pod_and_a_new_manifest_does():
    before = templates(render(SHARED))
    assert templates(render(SHARED | {"logLevels": "library DEBUG"})) == before
    assert templates(render(SHARED | {"manifest": "[]"}))["api"] != before["api"]


def test_workers_can_be_scaled_to_none():
    objects = render(SHARED | {"worker": {"replicas": 0}})
    assert objects["Deployment", "jobledger-worker"]["spec"]["replicas"] == 0
