"""Runs Helm on the chart, and plays the kubelet for what it renders."""

import base64
import json
import os
import subprocess

import httpx
import yaml

from tests.inprocess import ROOT
from tests.processes import PATIENCE, Process, eventually
from tests.servers.ports import HOST, ReservedPort, is_listening
from tests.servers.programs import program

CHART = ROOT / "helm" / "jobledger"
SHARED = {"store": {"existingSecret": "store"}}
EVERYTHING = SHARED | {
    "engine": "celery",
    "broker": {"existingSecret": "broker"},
    "api": {"autoscaling": {"enabled": True}},
    "worker": {"autoscaling": {"enabled": True}, "queues": ["default"]},
    "ingress": {"enabled": True, "host": "jobs.example.com", "path": "/jobs", "tlsSecret": "tls"},
    "serviceMonitor": {"enabled": True, "labels": {"release": "prometheus"}},
    "pruneJob": {"enabled": True},
    "backfillRole": {"enabled": True},
    "azureWorkloadIdentity": {"clientId": "00000000-0000-0000-0000-000000000000"},
    "image": {"pullSecrets": [{"name": "registry"}]},
    "env": [{"name": "JOBLEDGER_LOG_FORMAT", "value": "json"}],
    "envFrom": [{"secretRef": {"name": "jobs"}}],
    "volumes": [{"name": "scratch", "emptyDir": {}}],
    "volumeMounts": [{"name": "scratch", "mountPath": "/scratch"}],
    "podLabels": {"team": "data"},
    "podAnnotations": {"note": "yes"},
    "nodeSelector": {"pool": "jobs"},
    "tolerations": [{"operator": "Exists"}],
}


def helm(*words, values=None, kubeconfig=os.devnull):
    return subprocess.run(
        [program("helm"), *map(str, words), "--kubeconfig", kubeconfig, "--values", "-"],
        input=json.dumps(values or {}, ensure_ascii=False),
        capture_output=True,
        text=True,
        timeout=PATIENCE * 2,
        check=False,
    )


def render(values=None, *words):
    """The objects, by kind and name."""
    done = helm("template", "jobledger", CHART, *words, values=values)
    assert done.returncode == 0, done.stderr
    objects = filter(None, yaml.safe_load_all(done.stdout))
    return {(it["kind"], it["metadata"]["name"]): it for it in objects}


def decoded(secret):
    return {key: base64.b64decode(value).decode() for key, value in secret["data"].items()}


class Pod:
    """A rendered container as a local process. Only its folders and its address are changed."""

    def __init__(self, objects, template, folder, secrets):
        spec = template["spec"]
        [self.container] = spec["containers"]
        self.root, self._port = folder, ReservedPort()
        self._mounts = {it["name"]: it["mountPath"] for it in self.container["volumeMounts"]}
        for volume in spec["volumes"]:
            path = folder / self._mounts[volume["name"]].lstrip("/")
            path.mkdir(parents=True, exist_ok=True)
            if "configMap" in volume:
                for name, text in objects["ConfigMap", volume["configMap"]["name"]]["data"].items():
                    (path / name).write_bytes(text.encode())
        secrets = secrets | {n: decoded(it) for (k, n), it in objects.items() if k == "Secret"}
        env = {it["name"]: self._value(it, secrets) for it in self.container["env"]}
        working = self._local(self.container["workingDir"])
        self.process = Process(self.container["args"], os.environ | env, working, folder / "log")
        self.http = httpx.Client(base_url=f"http://{HOST}:{self._port.number}", timeout=PATIENCE)

    def probe(self, kind):
        return self.http.get(self.container[f"{kind}Probe"]["httpGet"]["path"]).status_code

    def await_ready(self):
        self.process.await_log("listening on")
        assert is_listening(self._port.number)
        eventually(lambda: self.probe("readiness") == 200, "readiness")

    def close(self):
        self.process.kill()
        self.http.close()
        self._port.release()
        print(self.process.log)

    def _value(self, variable, secrets):
        if "valueFrom" in variable:
            reference = variable["valueFrom"]["secretKeyRef"]
            return secrets[reference["name"]][reference["key"]]
        ports = {str(it["containerPort"]) for it in self.container.get("ports", ())}
        if variable["value"] in ports:
            return str(self._port.number)
        return HOST if variable["value"] == "0.0.0.0" else self._local(variable["value"])

    def _local(self, value):
        # The checkout stands for the image, even if it lies below a mount point such as /tmp.
        if value.startswith(f"{ROOT}/"):
            return value
        scheme = "sqlite:///" if value.startswith("sqlite:") else ""
        path = value.removeprefix(scheme)
        is_mounted = any(f"{path}/".startswith(f"{mount}/") for mount in self._mounts.values())
        return f"{scheme}{self.root}{path}" if is_mounted else value
