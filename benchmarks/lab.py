"""What the benchmarks share: servers, processes, the peers' environments and a plain client."""

import contextlib
import http.client
import json
import os
import secrets
import subprocess
import sys
import time
from functools import cached_property
from pathlib import Path
from unittest import mock

from benchmarks.results import Peer
from tests.compatibility import released
from tests.inprocess import ROOT
from tests.processes import Launcher
from tests.servers.postgres import Postgres
from tests.servers.redis import Redis
from tests.stores import Address

HERE = Path(__file__).parent
UV = Path(sys.executable).with_name("uv")
STORES = {"postgres": "PostgreSQL", "redis": "Redis", "sqlite": "SQLite"}
PEERS = {
    "procrastinate": ("procrastinate==3.10.0", "psycopg[binary]"),
    # SAQ imports typing-extensions without declaring it.
    "saq": ("saq[hiredis]==0.26.4", "typing-extensions", "uvloop"),
    "pgqueuer": ("pgqueuer[asyncpg]==1.6.0", "uvloop"),
    "dbos": ("dbos==3.9.0",),
    "taskiq": ("taskiq==0.13.0", "taskiq-redis==1.2.4", "hiredis", "uvloop"),
    "dramatiq": ("dramatiq[redis]==2.2.1", "hiredis"),
    "celery": ("celery[redis]==5.7.0", "hiredis", "flower==2.2.0"),
}


class Lab:
    """One benchmark's servers. PostgreSQL has fsync on, and Redis its append-only file."""

    def __init__(self, folder, stack, scale, large):
        self.folder = folder
        self.stack = stack
        self._scale = scale
        # How many runs or events a long history has.
        self.history = self.size(1_000_000 if large else 100_000)

    def size(self, full):
        return max(200, round(full * self._scale))

    @cached_property
    def redis(self):
        return self.stack.enter_context(Redis())

    @cached_property
    def postgres(self):
        return self.stack.enter_context(Postgres(durable=True))

    def address(self, kind):
        """An empty deployment."""
        if kind == "sqlite":
            return Address(kind, f"sqlite:///{self.new_path()}")
        return Address(kind, getattr(self, kind).url)

    def new_path(self):
        return self.folder / secrets.token_hex(4)

    def launcher(self, address):
        (folder := self.new_path()).mkdir()
        launcher = Launcher(address, folder)
        launcher.settings = {"jobs": HERE / "jobs.py", "concurrency": 2}
        return contextlib.closing(launcher)

    @contextlib.contextmanager
    def process(self, *command, **env):
        """A process that runs in benchmarks/peers until the block ends."""
        with (self.folder / "peers.log").open("ab") as log:
            process = subprocess.Popen(
                list(map(str, command)),
                cwd=HERE / "peers",
                env=os.environ | {name: str(value) for name, value in env.items()},
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        try:
            yield process
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, 9)
            process.wait()


def peer(name):
    """The Python of an environment that holds only this peer."""
    folder = ROOT / "build" / "peers" / name
    if not (folder / "ready").exists():
        subprocess.run([UV, "venv", "-q", "--clear", "-p", sys.executable, folder], check=True)
        install = [UV, "pip", "install", "-q", "--compile-bytecode", "-p", folder]
        subprocess.run([*install, *PEERS[name]], check=True)
        (folder / "ready").touch()
    return folder / "bin" / "python"


def release(measure):
    """The same measurement with the processes of the previous version, as a peer to match."""

    def with_the_release():
        with mock.patch.dict(os.environ, released.environment()):
            return measure()

    return Peer("version 0.1", with_the_release, 1)


def run_peer(name, *arguments, **env):
    """Runs a script of benchmarks/peers to its end, and gives what it printed."""
    command = [peer(name), *map(str, arguments)]
    return subprocess.check_output(command, cwd=HERE / "peers", env=os.environ | env, text=True)


def wait_for(condition, seconds=900, pause=0.05):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {seconds} s for {condition}")
        time.sleep(pause)
    return value


class Http:
    """One kept connection. It costs the measuring process far less than httpx does."""

    def __init__(self, url, token=None):
        self._headers = {"Content-Type": "application/json"}
        if token is not None:
            self._headers["Authorization"] = f"Bearer {token}"
        self._connection = http.client.HTTPConnection(url.removeprefix("http://"), timeout=900)

    def get(self, path):
        return self._call("GET", path, None)

    def post(self, path, body):
        return self._call(
            "POST", path, body if isinstance(body, bytes) else json.dumps(body).encode()
        )

    def seconds(self, path):
        start = time.perf_counter()
        self.get(path)
        return time.perf_counter() - start

    def _call(self, method, path, body):
        self._connection.request(method, path, body, self._headers)
        answer = self._connection.getresponse()
        data = answer.read()
        if answer.status >= 300:
            raise LookupError(f"{method} {path}: {answer.status} {data[:300]}")
        return json.loads(data)
