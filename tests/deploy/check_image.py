"""Builds the image and runs a job in it, with buildah and no container engine: `make test-image`.

It needs root and takes minutes, so its name keeps it out of `make test`.
"""

import contextlib
import json
import os
import re
import secrets
import signal
import ssl
import subprocess
from pathlib import Path

import httpx
import psutil
import pytest

from tests.inprocess import ROOT
from tests.processes import PATIENCE, eventually
from tests.servers.ports import HOST, ReservedPort, is_listening

pytestmark = pytest.mark.timeout(1800)

TOKEN = secrets.token_hex(16)
JOBS = """
import os, pathlib, subprocess, time
from jobledger import job

@job
def look_around():
    subprocess.run(["sh", "-c", "sleep 0 &"], check=True)
    return {"uid": os.getuid(), "read_only": bool(os.statvfs("/").f_flag & os.ST_RDONLY)}

@job
def hold():
    while not pathlib.Path("go").exists():
        time.sleep(0.05)
"""
# What a container engine does: $1 is the root, $2 the volume, $3 the user, $4 the working folder.
CONTAIN = """
set -e
root=$1 volume=$2 user=$3 folder=$4; shift 4
mount --bind "$root" "$root"
mount -o remount,bind,ro "$root"
mount --bind "$volume" "$root/data"
mount --rbind /dev "$root/dev"
mount -t tmpfs tmp "$root/tmp"
exec chroot --userspec "$user" "$root" env --ignore-environment --chdir "$folder" "$@"
"""


@pytest.fixture
def buildah(tmp_path):
    def call(*words):
        storage = ["--storage-driver", "vfs", "--root", tmp_path / "images"]
        command = ["buildah", *storage, "--runroot", tmp_path / "state", *words]
        return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()

    yield call
    call("rm", "--all")
    call("rmi", "--all", "--force")


@pytest.fixture
def base(buildah, tmp_path):
    """BASE_IMAGE if it is set, else Debian with Python, made here so that no registry is needed."""
    if name := os.environ.get("BASE_IMAGE"):
        return buildah("pull", "--quiet", name)
    files, packages = tmp_path / "base.tar", "--include=python3,python3-venv,ca-certificates"
    subprocess.run(["mmdebstrap", "--variant=apt", packages, "bookworm", files], check=True)
    container = buildah("from", "scratch")
    buildah("add", container, files, "/")
    buildah("config", "--env", "PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", container)
    return buildah("commit", "--quiet", "--rm", container, "localhost/base")


@pytest.fixture
def image(buildah, base, tmp_path):
    """The image of the Dockerfile, with jobs added as the docs show."""
    build = ("build", "--isolation", "chroot", "--pull-never")
    # So that the build trusts whatever mirror this machine does.
    trust = f"{ssl.get_default_verify_paths().cafile}:/etc/ssl/certs/ca-certificates.crt:ro"
    pip = tmp_path / "pip.conf"
    pip.write_text("[global]\ncert = /etc/ssl/certs/ca-certificates.crt\n")
    mounts = ("--volume", trust, "--volume", f"{pip}:/etc/pip.conf:ro")
    buildah(*build, *mounts, "--build-arg", f"BASE_IMAGE={base}", "--tag", "jobledger:0.2.0", ROOT)

    own = tmp_path / "own"
    own.mkdir()
    docs = (ROOT / "docs/how-to/deploy.md").read_text()
    (own / "Dockerfile").write_text(re.search(r"```dockerfile\n(.*?)```", docs, re.DOTALL)[1])
    (own / "myjobs.py").write_text(JOBS)
    buildah(*build, "--tag", "myjobs", own)
    return "myjobs"


@contextlib.contextmanager
def contained(buildah, image, volume, **env):
    config = json.loads(buildah("inspect", "--type", "image", image))["OCIv1"]["config"]
    root = buildah("mount", buildah("from", "--pull-never", image))
    # A new volume takes the owner of the folder that it covers.
    covered = Path(root, "data").stat()
    os.chown(volume, covered.st_uid, covered.st_gid)
    process = subprocess.Popen(
        [
            *("unshare", "--mount", "--pid", "--fork", "--kill-child", "sh", "-c", CONTAIN, "sh"),
            *(root, volume, config["User"], config["WorkingDir"], *config["Env"]),
            *(f"{name}={value}" for name, value in env.items()),
            *config["Entrypoint"],
            *config["Cmd"],
        ]
    )
    try:
        yield process
    finally:
        process.kill()
        process.wait()


def test_the_image_runs_a_job_unprivileged_and_read_only_and_stops_gently(buildah, image, tmp_path):
    reserved, volume = ReservedPort(), tmp_path / "volume"
    port = reserved.number
    volume.mkdir()
    tokens = json.dumps([{"name": "test", "secret": TOKEN, "scopes": ["admin"]}])
    env = {"JOBLEDGER_HOST": HOST, "JOBLEDGER_PORT": port, "JOBLEDGER_TOKENS": tokens}
    headers = {"Authorization": f"Bearer {TOKEN}"}
    with (
        contained(buildah, image, volume, **env) as container,
        httpx.Client(base_url=f"http://{HOST}:{port}", headers=headers, timeout=PATIENCE) as api,
    ):
        eventually(lambda: is_listening(port) or container.poll() is not None, "the port")
        run = api.post("/v1/runs?wait=50", json={"job": "look_around"}).json()
        assert run["result"] == {"uid": 10001, "read_only": True}, run
        assert (volume / "jobledger.db").exists()
        assert "<html" in api.get("/").text
        [init] = psutil.Process(container.pid).children()
        eventually(lambda: len(init.children()) == 1, "the job's orphan to be reaped")

        path = "/v1/runs/" + api.post("/v1/runs", json={"job": "hold"}).json()["id"]
        eventually(lambda: api.get(path).json()["state"] == "running")
        init.send_signal(signal.SIGTERM)
        eventually(lambda: api.get("/readyz").status_code == 503, "the drain")
        assert api.get(path).json()["state"] == "running"
        (volume / "go").touch()
        assert container.wait(PATIENCE) == 0
