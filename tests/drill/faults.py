"""What goes wrong during a drill. Each fault ends before the next, but one may be in a pause."""

import signal
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from datetime import UTC, datetime

import psycopg

from tests.drill.world import read_deeds
from tests.processes import eventually

# What is paused, by kind: its name, and a run that the pause must hold.
PAUSED = {
    "queue": ("bulk", {"job": "brief_repeatable"}),
    "job": ("repeatable", {"job": "repeatable", "params": {"key": "-", "seconds": 0}}),
}
# A process is promised to obey a pause within this time.
_OBEY_SECONDS = 2
# How long a pause goes on after its fault, unless the run that it must hold has ended.
TEMPT_SECONDS = 0.5
# Longer than a call to the store waits, so that requests land after their senders gave up.
_STALL_SECONDS = (5.5, 7)


def kill_a_worker(world, clients, dice):
    world.replace(_busy_worker(world, clients, dice, "stepping")[0])


def deploy_a_worker(world, clients, dice):
    worker, run_id = _busy_worker(world, clients, dice, "stepping")
    world.replace(worker, gently=True)
    timeline = clients.call("GET", f"/v1/runs/{run_id}/timeline").json()["items"]
    left = {it["attempt"] for it in timeline if (it["state"], it["by"]) == ("running", worker.name)}
    endings = [it["state"] for it in timeline if it["attempt"] == max(left)][1:2]
    if endings not in (["queued"], ["succeeded"]):
        clients.violations.append(("a deploy cost a run its attempt", timeline))


def pause_a_run(world, clients, dice):
    """In the middle of its work, and for long enough that it stops at a checkpoint."""
    _, run_id = _busy_worker(world, clients, dice, "stepping")

    def ask(action):
        answer = clients.call("POST", f"/v1/runs/{run_id}/{action}")
        assert answer.status_code == 200 or answer.json()["code"] == "run_finished", answer.text

    ask("pause")
    world.note("paused", run_id)
    time.sleep(0.6)
    eventually(lambda: clients.call("GET", f"/v1/runs/{run_id}").json()["state"] != "running")
    world.note("resuming", run_id)
    ask("resume")


@contextmanager
def pause_of(kind, world, clients):
    """Keeps a queue or a job paused, and submits a run for it once all processes must obey."""
    name, request = PAUSED[kind]
    path, mark = f"/v1/{kind}s/{name}", f"pause-{len(clients.pauses)}"

    def tempt():
        time.sleep(_OBEY_SECONDS)
        clients.pauses.append((kind, name, datetime.now(UTC), mark))
        return clients.submit(mark, [request | {"priority": "high"}])[0]

    clients.call("POST", f"{path}/pause").raise_for_status()
    with ThreadPoolExecutor(1) as thread:
        tempting = thread.submit(tempt)
        yield
    clients.look(tempting.result(), wait=TEMPT_SECONDS)
    world.note("resuming", mark)
    clients.call("POST", f"{path}/resume").raise_for_status()


def kill_a_replica(world, clients, dice):
    world.replace(dice.choice(world.replicas))


def freeze_a_worker(world, clients, dice):
    """Until its run has been rescued. Its child finishes meanwhile, so it wakes with a result."""
    worker, run_id = _busy_worker(world, clients, dice, "plain")
    worker.popen.send_signal(signal.SIGSTOP)
    try:
        # Frozen inside a write, it keeps the whole SQLite file from the others. That is looked
        # for each time, since its threads may go on for a moment after the signal.
        eventually(
            lambda: clients.look(run_id, wait=1) or (world.kind == "sqlite" and _is_locked(world)),
            "a frozen worker's run to be rescued",
        )
    finally:
        worker.popen.send_signal(signal.SIGCONT)


def freeze_a_replica(world, clients, dice):
    replica = dice.choice(world.replicas)
    replica.popen.send_signal(signal.SIGSTOP)
    time.sleep(_outage_seconds(world, dice))
    replica.popen.send_signal(signal.SIGCONT)


def cut_connections(world, clients, dice):
    world.relay.cut()
    time.sleep(_outage_seconds(world, dice))
    world.relay.restore()


def stall_connections(world, clients, dice):
    world.relay.stall()
    time.sleep(dice.uniform(*_STALL_SECONDS))
    world.relay.restore()


def stall_writes(world, clients, dice, seconds=None):
    """The store answers reads and holds every write, so no submit may be accepted meanwhile."""
    with ThreadPoolExecutor(1) as thread:
        with _writes_held(world):
            submitting = thread.submit(clients.submit, f"held {dice.random()}", [PAUSED["job"][1]])
            time.sleep(seconds or dice.uniform(*_STALL_SECONDS))
            if submitting.done():
                promise = "a run was accepted before it was stored"
                clients.violations.append((promise, submitting.result()))
        submitting.result()


def restart_the_store(world, clients, dice):
    if world.kind == "azure":
        # Azurite saves only every five seconds, and acknowledges writes while it shuts down.
        world.relay.cut()
        time.sleep(2)
        world.server.stop()
    else:
        world.server.kill()
    world.server.start()
    world.relay.restore()


def of(kind):
    """SQLite has no connection and no server: its processes are the store.

    Azurite cannot be made to hold only its writes.
    """
    faults = [kill_a_worker, kill_a_replica, freeze_a_worker, freeze_a_replica]
    faults += [deploy_a_worker, pause_a_run]
    if kind != "sqlite":
        faults += [cut_connections, stall_connections, restart_the_store]
    if kind != "azure":
        faults.append(stall_writes)
    return faults


@contextmanager
def _writes_held(world):
    if world.kind == "redis":
        world.server.call("CLIENT", "PAUSE", 600_000, "WRITE")
        yield
        world.server.call("CLIENT", "UNPAUSE")
    elif world.kind == "postgres":
        with psycopg.connect(world.server.url) as db:
            # Only one table, since taking several could deadlock with a writer.
            db.execute(f'LOCK TABLE "{world.address.prefix}".runs IN EXCLUSIVE MODE')
            yield
    else:
        with _open_sqlite(world, timeout=60) as db:
            db.execute("BEGIN IMMEDIATE")
            yield


def _outage_seconds(world, dice):
    return dice.uniform(0.3, 1.5) * world.launcher.settings["lease_seconds"]


def _busy_worker(world, clients, dice, job):
    """A worker that has just started a run of a second and a half, and that run."""

    def attempt():
        request = {"job": job, "params": {"key": "-", "seconds": 1.5}, "priority": "high"}

        def started():
            deeds = read_deeds(line for line in news if run_id in line)
            pids = [it.worker_pid for it in deeds if it.what == "start"]
            return pids or (clients.look(run_id) and [None])

        with world.follow_deeds() as news:
            [run_id] = clients.submit(f"bait {dice.random()}", [request])
            pid = eventually(started, "a run to start")[-1]
        return next(((worker, run_id) for worker in world.workers if worker.pid == pid), None)

    return eventually(attempt, "a busy worker")


def _open_sqlite(world, timeout):
    return closing(sqlite3.connect(world.address.url.removeprefix("sqlite:///"), timeout=timeout))


def _is_locked(world):
    with _open_sqlite(world, timeout=2) as db:
        try:
            db.execute("BEGIN IMMEDIATE")
        except sqlite3.OperationalError:
            return True
    return False
