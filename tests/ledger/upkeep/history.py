"""Puts history in a store, and shows what is left of it."""

from msgspec.structs import replace

from jobledger.model import guards, workers
from jobledger.model.reported.events import EventIndex
from jobledger.model.run import Claim, Policy, Run, Runtime
from jobledger.model.times import DAY
from tests.inprocess import Clock
from tests.ports import samples
from tests.ports.samples import ALL, CREATED

NOW = Clock().now
NOTHING = dict.fromkeys(
    (
        "runs",
        "events",
        "heartbeats",
        "guards",
        "workers",
        "schedules",
        "cooldowns",
        "trends",
        "audit",
    ),
    0,
)


def ago(days):
    return NOW - round(days * DAY)


def executed(id, days_ago, ttl=None, took_days=0, **fields):
    """A run that finished `days_ago`."""
    created_at = ago(days_ago + took_days)
    run = samples.queued(id, created_at, policy=Policy(retention_days=ttl), **fields)
    run = samples.lifecycle.start(run, Claim("w1", created_at, created_at + 1))
    return samples.finish(run, ago(days_ago))


def reported(id, days_ago, state="succeeded", **fields):
    """A reported run whose latest event was `days_ago`."""
    at = ago(days_ago)
    finished_at = None if state == "running" else at
    return Run(
        id, "task", "reported", at, state, finished_at=finished_at, last_event_at=at, **fields
    )


def on_pods(id, days_ago=0, selector=None, namespace="default", source="kubernetes", **fields):
    runtime = Runtime(source, {"namespace": namespace, "selector": selector or f"run={id}"})
    return reported(id, days_ago, runtime=runtime, **fields)


def event(name, days_ago, **fields):
    return samples.event(name, ago(days_ago), **fields)


def heartbeat(name, days_ago):
    return event(name, days_ago, stream="heartbeats")


def worker(name, days_ago, departure=None, **fields):
    at = ago(days_ago)
    status = workers.WorkerStatus(name, "jobledger", at, at, at + 30_000_000, departure)
    return workers.worker_record(replace(status, **fields), None)


async def put(ledger, *items):
    """Runs, small records and events, whatever their number."""
    events = [it for it in items if isinstance(it, samples.Event)]
    others = [it for it in items if not isinstance(it, samples.Event)]
    for first in range(0, len(items), 1000):
        assert all(await ledger.store.append_events(events[first : first + 1000]))
        await samples.put(ledger.store, *others[first : first + 1000])


async def stored_runs(ledger):
    """Expired ones too, until they are purged."""
    return set(await samples.ids_in(ledger.store, CREATED))


async def event_ages(ledger, stream="events"):
    events = await ledger.store.scan_events(EventIndex("stream", stream), ALL)
    return [(NOW - it.time) / DAY for it in events]


async def guard_keys(ledger):
    return {guards.read_guard(it).key for it in await ledger.store.scan_records("guard", ALL)}


def after_each(monkeypatch, ledger, method, hook):
    """Awaits `hook(*arguments)` after every call of one of the store's methods."""
    real = getattr(ledger.store, method)

    async def call(*arguments):
        answer = await real(*arguments)
        await hook(*arguments)
        return answer

    monkeypatch.setattr(ledger.store, method, call)


def metric(ledger, name, **labels):
    return ledger.metrics.registry.get_sample_value(f"jobledger_{name}", labels)
