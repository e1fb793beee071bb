"""Compares what callers were told, and what jobs really did, with what the store holds."""

import asyncio
from collections import Counter, defaultdict
from datetime import datetime, timedelta
from importlib import import_module
from itertools import pairwise
from sys import intern

from tests.processes import cli

# Less than a millisecond.
_INSTANT_DAYS = "1e-9"
_NOT_REPEATED = ("plain", "brief")
# All that the audits read of a shared run.
_WORDS = ("job", "queue", "origin", "state")
_VALUES = ("reason", "attempt", "result", "started_at", "finished_at")


def read_runs(clients):
    """Every run in the store by id, and the ids that are listed twice.

    So that a million fit in memory, a shared run that is in order keeps only some of its fields.
    """
    held, twice = {}, []
    for run in clients.pages("/v1/runs", limit=1000):
        if (id := intern(run["id"])) in held:
            twice.append(id)
        if run["queue"] == "bulk" and run["finished_at"] and id not in clients.seen_finished:
            run = {it: intern(run[it]) for it in _WORDS} | {it: run[it] for it in _VALUES}
        held[id] = run
    return held, twice


def audit_runs(held, clients, deeds):
    """Yields (the promise that is broken, the evidence). `held` are the store's runs by id."""
    starts = [deed for deed in deeds if deed.what == "start"]
    ended = {(deed.run_id, deed.attempt) for deed in deeds if deed.what == "end"}
    submitted = {id: run for id, run in held.items() if run["origin"] == "api"}
    for id in clients.accepted.keys() - submitted.keys():
        yield "an accepted run is lost", id
    for id in (submitted.keys() | {deed.run_id for deed in starts}) - clients.accepted.keys():
        yield "a run exists that nobody was told of", id
    for key in _repeats(it["once"] for it in clients.accepted.values() if "once" in it):
        yield "a guarded key was accepted twice", key
    for key in _repeats(deed.key for deed in starts if deed.key != "-"):
        yield "a guarded job was executed twice", key
    for attempt in _repeats((deed.run_id, deed.attempt) for deed in starts):
        yield "an attempt was executed twice", attempt
    for id, run in held.items():
        if run["finished_at"] is None:
            is_held = run["waiting_for"] is not None
            yield "a held run is never woken" if is_held else "a run is left unfinished", run
        if any(seen != run for seen in clients.seen_finished.get(id, ())):
            yield "a finished run changed", (clients.seen_finished[id][0], run)
    for id, run in submitted.items():
        if run["job"] in _NOT_REPEATED and run["attempt"] > 1:
            yield "a job that is not safe to repeat was repeated", (id, run)
        if run["state"] == "succeeded":
            if (id, run["attempt"]) not in ended or run["result"] != run["attempt"]:
                yield "a success is not that of the run's last attempt", (id, run)
        elif run["finished_at"]:
            is_lost = run["job"] in _NOT_REPEATED and run["reason"] == "worker_lost"
            if not (is_lost or (id in clients.rejected and run["reason"] == "rejected")):
                yield "a run ended in a way that no fault explains", (id, run)


def audit_checkpoints(deeds):
    saved = defaultdict(list)
    for deed in deeds:
        if deed.what == "saved":
            saved[deed.run_id].append(deed)
    for deed in (it for it in deeds if it.what == "resumed"):
        earlier = (int(it.key) for it in saved[deed.run_id] if it.attempt < deed.attempt)
        if int(deed.key) < max(earlier, default=0):
            yield "a checkpoint went back", deed


def audit_order(held, clients, deeds):
    """Goes by the order of the deeds in their file, and so by no clock."""
    deeds = [it for it in deeds if held.get(it.run_id, {}).get("queue") != "bulk"]
    places = {deed[:3]: place for place, deed in enumerate(deeds)}
    # Only an attempt that succeeded is known to have had its permit from start to end.
    spans = {
        id: [places.get((what, id, run["attempt"]), 0) for what in ("start", "end")]
        for id, run in held.items()
        if run["state"] == "succeeded" and run["queue"] != "bulk"
    }
    groups = defaultdict(list)
    for id in (id for id in spans if held[id]["job"] == "limited"):
        groups[held[id]["params"]["group"]].append((*spans[id], id))
    for group in groups.values():
        for (_, end, first), (start, _, second) in pairwise(sorted(group)):
            if start < end:
                yield "a limit was exceeded", (first, second)
    for place, deed in enumerate(deeds):
        for id in clients.accepted.get(deed.run_id, {}).get("after", ()):
            if id not in spans or place < spans[id][1]:
                yield "a run started before what it waits for", (deed, id)


def audit_rates(held):
    """A run shows the time of its first claim, which is what a rate counts."""
    groups = defaultdict(list)
    for id, run in held.items():
        if run["job"] == "rated" and run["started_at"]:
            groups[run["params"]["group"]].append((datetime.fromisoformat(run["started_at"]), id))
    for starts in map(sorted, groups.values()):
        for first, fourth in zip(starts, starts[3:], strict=False):
            if fourth[0] - first[0] < timedelta(seconds=1):
                yield "a rate was exceeded", (first, fourth)


def audit_approvals(clients, deeds):
    approved = set()
    for deed in deeds:
        if deed.what == "approving":
            approved.add(deed.run_id)
        is_gated = clients.accepted.get(deed.run_id, {}).get("job") == "gated"
        if deed.what == "start" and is_gated and deed.run_id not in approved:
            yield "a run started without approval", deed


def audit_pauses(held, clients, deeds):
    """No run may both be claimed after a pause took hold, and execute before it was ended."""
    pauses = {mark: rest for *rest, mark in clients.pauses}
    # Of each run that is paused, how many checkpoints it has noted since.
    saves = {}
    for deed in deeds:
        if deed.what == "paused":
            saves[deed.run_id] = 0
        elif deed.what == "resuming":
            saves.pop(deed.run_id, None)
            pauses.pop(deed.run_id, None)
        elif deed.what == "saved" and deed.run_id in saves:
            saves[deed.run_id] += 1
            # One may have been stored just before the pause, and the next one meets it.
            if saves[deed.run_id] > 2:
                yield "a paused run went on", deed
        elif deed.what == "start" and pauses and (run := held.get(deed.run_id)):
            # Pauses do not overlap, so the first that has not ended is the only one to ask.
            kind, name, since = next(iter(pauses.values()))
            started_at = run["started_at"]
            if run[kind] == name and started_at and datetime.fromisoformat(started_at) > since:
                yield f"a paused {kind} started a run", (deed, started_at, since)


def audit_events(held, clients):
    sent = {id for _, ids in clients.reported.values() for id in ids}
    stored = [event["id"] for event in clients.pages("/v1/events")]
    for id in _repeats(stored):
        yield "an event is stored twice", id
    for id in sent - set(stored):
        yield "an event is lost", id
    if sum(clients.events_called_new) > len(sent):
        yield "an event was counted twice", (sum(clients.events_called_new), len(sent))
    alarms = Counter(run["parent_id"] for run in held.values() if run["origin"] == "automation")
    for id, (state, _) in clients.reported.items():
        if held.get(id, {}).get("state") != state:
            yield "a reported run has the wrong outcome", id
        if alarms[id] != (state == "failed"):
            yield "a rule did not fire exactly once", (id, alarms[id])


def audit_counts(held, clients):
    counted = clients.call("GET", "/v1/stats").json()["states"]
    if +Counter(counted) != Counter(run["state"] for run in held.values()):
        yield "the counts differ from the runs", counted


def audit_prune(world, clients):
    """Prunes everything, stops every process, and looks into the raw store."""
    keys = {it["once"] for it in clients.accepted.values() if "once" in it}
    for process in world.workers:
        process.stop()
    pruned = cli(
        *("prune", "--days", _INSTANT_DAYS, "--run-days", _INSTANT_DAYS),
        env=world.address.env,
        cwd=world.folder,
        timeout=3600,
    )
    if pruned.returncode != 0:
        yield "the prune failed", pruned.stderr
    for key in keys - {guard["key"] for guard in clients.pages("/v1/guards")}:
        yield "a guard is lost", key
    for process in world.replicas:
        process.stop()
    for row in asyncio.run(
        import_module(f"tests.adapters.{world.kind}.raw").leftovers(world.address)
    ):
        yield "a row is left after a full prune", row


def audit_logs(world):
    for process in world.launcher.processes:
        if "Traceback" in process.log:
            yield (
                "a process logged a traceback",
                process.log[process.log.index("Traceback") :][:3000],
            )


def _repeats(items):
    return [item for item, count in Counter(items).items() if count > 1]
