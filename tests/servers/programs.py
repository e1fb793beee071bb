"""The programs that the tests run, where each comes from, and where to find it.

`python -m tests.servers.programs NAME` prints a program's path.
"""

import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

CACHE = Path.home() / ".cache" / "jobledger-tests"
OPEN_CACHE = Path("/var/cache/jobledger-tests")
NPM_PREFIX = CACHE / "npm"


@dataclass(frozen=True)
class Source:
    """The package that holds a program, for each package manager that has one."""

    apt: str | None = None
    conda: str | None = None
    npm: str | None = None
    # The file in an npm package that has no command.
    script: str | None = None


PROGRAMS = {
    "postgres": Source(apt="postgresql", conda="postgresql"),
    "initdb": Source(apt="postgresql", conda="postgresql"),
    "psql": Source(apt="postgresql", conda="postgresql"),
    "pgbouncer": Source(apt="pgbouncer"),
    "redis-server": Source(apt="redis-server", conda="redis-server"),
    "redis-cli": Source(apt="redis-tools", conda="redis-server"),
    "redis-sentinel": Source(apt="redis-sentinel", conda="redis-server"),
    "rabbitmq-server": Source(apt="rabbitmq-server", conda="rabbitmq-server"),
    "epmd": Source(apt="rabbitmq-server", conda="rabbitmq-server"),
    "etcd": Source(conda="etcd"),
    "kube-apiserver": Source(conda="kubernetes-server"),
    "helm": Source(conda="kubernetes-helm"),
    "chromium": Source(apt="chromium"),
    "firefox-esr": Source(apt="firefox-esr"),
    "java": Source(apt="default-jre-headless", conda="openjdk"),
    # The Makefile's NEWEST.
    "python3.15": Source(conda="python=3.15"),
    # Debian 12's Node.js is older than Azurite needs.
    "node": Source(conda="nodejs"),
    "npm": Source(conda="nodejs"),
    # 3.35.0 is the last Azurite that runs on Node.js 20.
    "azurite-table": Source(npm="azurite@3.35.0"),
    "axe-core": Source(npm="axe-core@4", script="axe-core/axe.min.js"),
    "oidc-provider": Source(npm="oidc-provider@9", script="oidc-provider/lib/index.js"),
    "tsc": Source(npm="typescript@5"),
    "openapi-typescript": Source(npm="openapi-typescript@7"),
}
OTHER_NAMES = {"chromium": ("chromium-browser", "google-chrome"), "firefox-esr": ("firefox",)}


class MissingProgram(RuntimeError):
    pass


def program(name: str) -> Path:
    """Return the path of a program that `PROGRAMS` lists."""
    if name not in PROGRAMS:
        raise MissingProgram(f'unknown program "{name}": choose from {", ".join(PROGRAMS)}')
    path = find(name)
    if path is None:
        raise MissingProgram(
            f"{name} is not installed: run `python -m tests.servers.install`, or put it on PATH"
        )
    return path


def find(name: str) -> Path | None:
    if script := PROGRAMS[name].script:
        path = NPM_PREFIX / "node_modules" / script
        return path if path.exists() else None
    search = os.pathsep.join(str(folder) for folder in _folders(PROGRAMS[name]))
    for spelling in (name, *OTHER_NAMES.get(name, ())):
        if found := shutil.which(spelling, path=search):
            return Path(found)
    return None


def search_path(*names: str) -> str:
    """Return a PATH that also has these programs, for a tool that runs them by name."""
    folders = [str(program(name).parent) for name in names]
    return os.pathsep.join([*folders, *os.get_exec_path()])


def conda_prefix(package: str) -> Path:
    # PostgreSQL refuses to run as root, and no other user can enter root's home.
    cache = OPEN_CACHE if package.startswith("postgresql") and os.geteuid() == 0 else CACHE
    # An environment for each package, so that their dependencies never conflict.
    return cache / "conda" / package.replace("=", "-")


def _folders(source: Source) -> list[Path]:
    if source.npm:
        # The version matters for these, so a copy on PATH does not count.
        return [NPM_PREFIX / "node_modules" / ".bin"]
    folders = [*map(Path, os.get_exec_path()), Path("/usr/sbin")]
    if source.apt == "postgresql":
        folders += _postgres_folders()
    if source.apt == "rabbitmq-server":
        # Debian's wrapper in /usr/sbin insists on the system's own user and folders.
        folders.insert(0, Path("/usr/lib/rabbitmq/bin"))
    if source.conda:
        folders.append(conda_prefix(source.conda) / "bin")
    return folders


def _postgres_folders() -> list[Path]:
    folders = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
    if pg_config := shutil.which("pg_config"):
        answer = subprocess.run([pg_config, "--bindir"], capture_output=True, text=True)
        if answer.returncode == 0:
            folders.insert(0, Path(answer.stdout.strip()))
    return folders


if __name__ == "__main__":
    print(program(sys.argv[1]))
