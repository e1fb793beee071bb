"""The package works outside its checkout, from a wheel and from a git URL."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests import processes
from tests.inprocess import ROOT
from tests.stores import on_sqlite

UV = Path(sys.executable).with_name("uv")


def run(*command, cwd):
    subprocess.run(command, cwd=cwd, check=True)


@pytest.mark.servers
@on_sqlite
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_package_runs_a_job(source, launch, tmp_path, monkeypatch):
    checkout = tmp_path / "checkout"
    for folder in ("service", "adapters"):
        shutil.copytree(ROOT / folder, checkout / folder, ignore=shutil.ignore_patterns("*.pyc"))
    for file in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / file, checkout)
    if source == "wheel":
        run(UV, "build", "--quiet", "--offline", "--wheel", "--out-dir", tmp_path, cwd=checkout)
        [package] = tmp_path.glob("*.whl")
    else:
        monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
        run("git", "init", "--quiet", cwd=checkout)
        run("git", "add", ".", cwd=checkout)
        author = ("-c", "user.name=test", "-c", "user.email=test@localhost")
        run("git", *author, "commit", "--quiet", "-m", "Snapshot", cwd=checkout)
        package = f"git+{checkout.as_uri()}"
    run(UV, "venv", "--quiet", "--python", sys.executable, "env", cwd=tmp_path)
    # Offline: setting up the tests has put every locked version in uv's cache.
    locked = ("--offline", "--constraint", ROOT / "requirements.txt")
    run(UV, "pip", "install", "--quiet", "--python", "env", *locked, package, cwd=tmp_path)
    shutil.rmtree(checkout)
    monkeypatch.setattr(processes, "COMMAND", [str(tmp_path / "env" / "bin" / "jobledger")])
    (tmp_path / "mine.py").write_text(
        "import jobledger\n@jobledger.job\ndef where(): return jobledger.__file__\n"
    )

    service = launch.serve(jobs="mine")

    assert service.run("where")["result"].startswith(str(tmp_path / "env"))
    assert "<title>" in service.http.get("/").text
