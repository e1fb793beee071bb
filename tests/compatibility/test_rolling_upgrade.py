"""A deployment under load goes to this version, back to the release, forward, and to format 2."""

import contextlib
import itertools
import json
import os
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from unittest import mock

import pytest

from tests.compatibility import released
from tests.compatibility.comparing import narrowed
from tests.drill import checker
from tests.drill.clients import Clients
from tests.drill.world import KINDS, World
from tests.processes import cli, eventually

pytestmark = [pytest.mark.servers, pytest.mark.timeout(600)]

SCHEDULE = "tick: {task: alarm, schedule: {interval: {seconds: 1}}, catch_up: all, overlap: allow}"
DOCUMENT = json.loads((released.FIXTURES / "openapi.json").read_text())
RELEASED_FIELDS = dict.fromkeys(DOCUMENT["components"]["schemas"]["Run"]["properties"])
# What a cancel may change in a waiting run.
CANCEL_CHANGES = {"state", "reason", "error", "cancel_requested", "finished_at", "expires_at"}
CANCEL_CHANGES |= {"actions", "waiting_for"}


class Rollout:
    """One replica with a worker, which is replaced as a Deployment does it: the new one first."""

    def __init__(self, world):
        self.world = world
        self.clients = Clients(world, seed=1, format_2=False)
        (world.folder / "schedules.yaml").write_text(SCHEDULE)
        # No process is killed here, so a lease that runs out would only be the machine's load.
        world.launcher.settings |= {"schedules": "schedules.yaml", "lease_seconds": 60}
        world.launcher.settings["concurrency"] = 1
        self._rounds = 0
        self._loading = None

    def start(self, *, is_release):
        with mock.patch.dict(os.environ, released.environment() if is_release else {}):
            replica = self.world.launcher.serve()
        replica.worker = replica.await_log(r"worker (\S+) takes")[1]
        self.world.replicas = [*self.world.replicas, replica]
        return replica

    def retire(self, replica):
        """Stops it once it, and all beside it, have executed a run from now on."""
        self.await_work()
        self.world.replicas = [it for it in self.world.replicas if it is not replica]
        assert replica.stop() == 0
        self.await_work()

    def await_work(self):
        since, wanted = datetime.now(UTC).isoformat(), {it.worker for it in self.world.replicas}
        query = {"order": "finished", "since": since, "origin": "api"}

        def each_has_worked():
            rounds = self._rounds
            eventually(lambda: self._loading.done() or self._rounds > rounds, "more load")
            assert not self._loading.done(), self._loading.exception()
            return wanted <= {run["worker"] for run in self.clients.pages("/v1/runs", **query)}

        eventually(each_has_worked, "each worker to finish a run")

    @contextlib.contextmanager
    def under_load(self):
        stop = threading.Event()

        def load():
            while not stop.wait(0.8):
                earlier = list(self.clients.accepted)[-1:]
                self.clients.send_round(self._rounds)
                self._rounds += 1
                # Stays one round ahead of the workers, however slow the store is.
                for run_id in earlier:
                    self.clients.look(run_id, wait=10)

        with ThreadPoolExecutor(1) as thread:
            self._loading = thread.submit(load)
            try:
                yield
            finally:
                stop.set()
            self._loading.result()


def leave_waiting(replica, key):
    """Submits a guarded run for tomorrow, which another version will rewrite."""
    request = {"job": "plain", "params": {"key": key, "seconds": 0}, "labels": {"by": key}}
    request |= {"once": key, "run_at": (datetime.now(UTC) + timedelta(days=1)).isoformat()}
    return replica.http.post("/v1/runs", json=request).raise_for_status().json()


def cancel_keeps_the_fields(run, *, writer, canceler):
    canceler.http.post(f"/v1/runs/{run['id']}/cancel").raise_for_status()
    kept = {name: it for name, it in run.items() if name not in CANCEL_CHANGES}
    assert narrowed(writer.status(run["id"]), kept) == kept


def all_that_is_said_of(replica, run_id):
    return [replica.get(f"/v1/runs/{run_id}{part}") for part in ("", "/timeline", "/logs")]


def check_side_by_side(old, new, name):
    """Returns the ids of the runs that it adds."""
    ids = []
    for writer, other in itertools.permutations((old, new)):
        waiting = leave_waiting(writer, f"{name}-{len(ids)}")
        cancel_keeps_the_fields(waiting, writer=writer, canceler=other)
        ids.append(waiting["id"])
    finished = old.get("/v1/runs", order="finished", limit=5)["items"]
    for run in finished:
        said = all_that_is_said_of(old, run["id"])
        assert narrowed(all_that_is_said_of(new, run["id"]), said) == said
    return ids


def audit(world, clients, beside):
    """Compares the store with what the load was told. `beside` are runs from outside the load."""

    def settled():
        runs = list(clients.pages("/v1/runs"))
        return all(run["finished_at"] for run in runs if run["origin"] != "schedule") and runs

    runs = eventually(settled, "every run to finish")
    ticks = sorted(
        datetime.fromisoformat(it["run_at"]) for it in runs if it["origin"] == "schedule"
    )
    held = {
        run["id"]: narrowed(run, RELEASED_FIELDS)
        for run in runs
        if run["origin"] != "schedule" and run["id"] not in beside
    }
    for versions in clients.seen_finished.values():
        versions[:] = [narrowed(it, RELEASED_FIELDS) for it in versions]
    assert [*checker.audit_runs(held, clients, world.deeds())] == []
    assert [*checker.audit_events(held, clients), *checker.audit_logs(world)] == []
    for id, request in clients.accepted.items():
        assert (held[id]["state"], held[id]["params"]) == ("succeeded", request["params"])
    guards = {it["key"]: it["run_id"] for it in clients.pages("/v1/guards")}
    asked = {it["once"]: id for id, it in clients.accepted.items() if "once" in it}
    assert narrowed(guards, asked) == asked
    assert set(guards.values()) == {*asked.values(), *beside}
    assert {b - a for a, b in itertools.pairwise(ticks)} == {timedelta(seconds=1)}
    counted = clients.call("GET", "/v1/stats").json()["jobs"]
    # The schedule goes on adding runs of `alarm`.
    for job in ("plain", "repeatable", "outside"):
        assert +Counter(counted[job]) == Counter(it["state"] for it in runs if it["job"] == job)


@pytest.mark.parametrize("kind", KINDS)
def test_nothing_is_lost_and_the_release_then_refuses_the_store(kind, tmp_path):
    with contextlib.ExitStack() as stack:
        world = World(kind, tmp_path, stack, format_2=False)
        rollout, beside = Rollout(world), []
        old = rollout.start(is_release=True)

        def upgrade():
            return cli("upgrade", "--old-stopped", env=world.address.env, cwd=tmp_path)

        with rollout.under_load():
            new = rollout.start(is_release=False)
            beside += check_side_by_side(old, new, "forward")
            rollout.retire(old)

            old = rollout.start(is_release=True)
            beside += check_side_by_side(old, new, "back")
            rollout.retire(new)

            new = rollout.start(is_release=False)
            early = upgrade()
            assert early.returncode != 0 and old.worker in early.stderr, early
            rollout.retire(old)

            done = upgrade()
            assert done.returncode == 0, done
            rollout.await_work()

        eventually(lambda: new.get("/v1/stats")["format"]["status"] == "current", "format 2")
        audit(world, rollout.clients, beside)
        env = released.environment() | world.address.env
        refused = cli("serve", "--port", 0, env=env, cwd=tmp_path)
        assert refused.returncode == 2 and "format" in refused.stderr, refused
