"""Runs the store suite on the oldest and newest servers that the docs claim, from conda-forge.

`celery=5.3` runs the tests of monitoring beside workers of the oldest Celery.

python -m tests.servers.versions [PACKAGE...] [PYTEST OPTION...]
"""

import os
import subprocess
import sys
from pathlib import Path

from tests.inprocess import ROOT
from tests.servers.install import install_from_conda
from tests.servers.programs import conda_prefix

# Each package's store, and its server's program. Valkey's package has Redis's program names too.
SERVERS = {
    "postgresql=14": ("postgres", "postgres"),
    "postgresql=18": ("postgres", "postgres"),
    "redis-server=6.2": ("redis", "redis-server"),
    "redis-server=8.8": ("redis", "redis-server"),
    "valkey-server=9.1": ("redis", "redis-server"),
}
OLD_CELERY = "celery=5.3"
# What an app of that time has, while jobledger keeps its own versions.
OLD_CELERY_PACKAGES = ["celery==5.3.0", "kombu==5.3.0", "redis==4.6.0", "setuptools"]


def passes_beside_old_celery(options):
    uv, venv = Path(sys.executable).with_name("uv"), Path(sys.prefix, "celery-5.3")
    subprocess.run([uv, "venv", "-q", "--clear", "--python", sys.executable, venv], check=True)
    install = [uv, "pip", "install", "-q", "--python", venv]
    subprocess.run([*install, *OLD_CELERY_PACKAGES], check=True)
    # For `install(app)`, which needs little of jobledger's dependencies, and not its newer redis.
    subprocess.run([*install, "--no-deps", ROOT, "msgspec", "pyyaml"], check=True)
    env = os.environ | {"JOBLEDGER_TEST_CELERY_PYTHON": str(venv / "bin" / "python")}
    suite = [f"tests/ledger/reported/test_{it}.py" for it in ("operating", "installed")]
    return not subprocess.run(
        [sys.executable, "-m", "pytest", *suite, *options], env=env
    ).returncode


def passes(package, options):
    if package == OLD_CELERY:
        return passes_beside_old_celery(options)
    store, name = SERVERS[package]
    server = conda_prefix(package) / "bin" / name
    if not server.exists():
        install_from_conda([package])
    if not server.exists():
        sys.exit(f"{package} could not be installed: it needs micromamba, mamba or conda on PATH")
    subprocess.run([server, "--version"], check=True)
    env = os.environ | {"PATH": os.pathsep.join([str(server.parent), *os.get_exec_path()])}
    # A developer's own server would be tested in this one's place.
    env.pop(f"JOBLEDGER_TEST_{store.upper()}_URL", None)
    suite = ["tests/ports", f"tests/adapters/{store}", "-k", store]
    return not subprocess.run(
        [sys.executable, "-m", "pytest", *suite, *options], env=env
    ).returncode


def main(arguments):
    known = [*SERVERS, OLD_CELERY]
    packages = [it for it in arguments if it in known] or known
    options = [it for it in arguments if it not in known]
    if failed := [package for package in packages if not passes(package, options)]:
        sys.exit(f"the tests failed on {', '.join(failed)}")


if __name__ == "__main__":
    main(sys.argv[1:])
