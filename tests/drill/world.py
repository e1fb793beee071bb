"""A store of the drill's own behind a relay, with two replicas and some workers on it."""

import contextlib
import os
import secrets
from sys import intern
from typing import NamedTuple
from unittest import mock

from tests.adapters.azure.proxy import AzureProxy
from tests.drill import jobs
from tests.processes import Launcher
from tests.servers.azurite import Azurite
from tests.servers.postgres import Postgres
from tests.servers.redis import Redis
from tests.servers.relay import Relay
from tests.stores import Address

KINDS = ("sqlite", "redis", "postgres", "azure")
LEASE_SECONDS = 3
RULE = {"name": "alarm", "on": "run.failed", "match": {"origin": "reported"}, "job": "alarm"}


class Deed(NamedTuple):
    """A line of the file in which jobs, and callers too, note what they do."""

    what: str
    run_id: str
    attempt: int
    # The run-once key. Of "resumed" and "saved", the checkpoint.
    key: str
    worker_pid: int


def read_deeds(lines):
    rows = (line.split() for line in lines if line.endswith("\n"))
    return [
        Deed(intern(what), intern(id), int(attempt), key, int(pid))
        for what, id, attempt, key, pid in rows
    ]


class World:
    def __init__(self, kind, folder, stack, *, format_2=True):
        self.kind = kind
        self.folder = folder
        self.server = self.relay = None
        self.address = Address(kind, self._start_store(stack))
        self.launcher = stack.enter_context(contextlib.closing(Launcher(self.address, folder)))
        self.launcher.settings = {
            "jobs": jobs.__file__,
            "concurrency": 2,
            # Azurite answers slowly under load.
            "lease_seconds": LEASE_SECONDS * (3 if kind == "azure" else 1),
            "automations": [RULE],
        }
        # The secret of each caller.
        self.tokens = {name: secrets.token_hex(12) for name in ("asker", "approver")}
        if format_2:
            self.launcher.settings["job_options"] = jobs.OPTIONS
            self.launcher.settings["tokens"] = [
                {"name": name, "secret": secret, "scopes": ["admin"], "approves": ["gated"]}
                for name, secret in self.tokens.items()
            ]
        self._deeds = folder / jobs.DEEDS
        self._deeds.touch()
        self.replicas, self.workers = [], []

    def start(self, workers):
        self.replicas = [self._new_replica() for _ in range(2)]
        self.workers = [self.launcher.worker() for _ in range(workers)]

    def replace(self, process, *, gently=False):
        process.stop() if gently else process.kill()
        if process in self.workers:
            self.workers[self.workers.index(process)] = self.launcher.worker()
        else:
            self.replicas[self.replicas.index(process)] = self._new_replica()

    def note(self, what, run_id, attempt=0):
        """Puts what a caller does in its place among the jobs' deeds."""
        jobs.note(self._deeds, what, run_id, attempt, "-", 0)

    def follow_deeds(self):
        """A file that gives the lines which are added from now on."""
        file = self._deeds.open()
        file.seek(0, os.SEEK_END)
        return file

    def deeds(self):
        with self._deeds.open() as file:
            return read_deeds(file)

    def _new_replica(self):
        return self.launcher.serve("--no-worker")

    def _start_store(self, stack):
        if self.kind == "sqlite":
            return f"sqlite:///{self.folder}/drill.db"
        if self.kind == "azure":
            self.server = stack.enter_context(Azurite(persist=True))
            proxy = stack.enter_context(AzureProxy(self.server.connection_string))
            self.relay = stack.enter_context(Relay(proxy.port))
            through = {
                "AZURE_STORAGE_CONNECTION_STRING": proxy.connection_string_for(self.relay.port)
            }
            stack.enter_context(mock.patch.dict(os.environ, through))
            return f"azure-tables://{proxy.account}"
        durable = (
            Redis("--appendfsync", "always") if self.kind == "redis" else Postgres(durable=True)
        )
        self.server = stack.enter_context(durable)
        self.relay = stack.enter_context(Relay(self.server.port))
        return self.server.url.replace(f":{self.server.port}", f":{self.relay.port}")
