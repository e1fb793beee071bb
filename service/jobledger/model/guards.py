"""Guards, which make a key run once, and the locks of `exclusive` jobs."""

from msgspec import Raw, json
from msgspec.structs import replace

from jobledger.model.changes import Record, RecordKey
from jobledger.model.run import Release, Run, State, Stored
from jobledger.model.text import digest, parse_json

MANIFEST_PREFIX = "manifest:"
KEPT_RELEASES = 20


class Guard(Stored, frozen=True):
    """The record that a run-once key was used, and what became of its run."""

    key: str
    run_id: str
    job: str
    created_at: int
    created_by: str | None = None
    outcome: State | None = None
    finished_at: int | None = None
    # Whether one more run is allowed, by the last of `releases`.
    released: bool = False
    releases: tuple[Release, ...] = ()
    # What the manifest's entry was when it ran. Never set in a store of format 1.
    entry_version: str | None = None


class Lock(Stored, frozen=True):
    """The record that names the one unfinished run of an `exclusive` job."""

    job: str
    run_id: str


def guard_key(key: str) -> RecordKey:
    return RecordKey("guard", digest(key))


def lock_key(job: str) -> RecordKey:
    return RecordKey("lock", digest(job))


def entry_version(job: str, shown_params: Raw) -> str:
    """A digest of a manifest entry's job and parameters. Secrets and key order play no part."""
    return digest(job, json.encode(parse_json(shown_params), order="sorted").decode())


def guard_of(run: Run) -> Guard | None:
    """Derives a run's guard, if it has one.

    A guard follows from its run until it is released, so a finish need not read it. A rejected
    run's is released from the start.
    """
    if run.once is None:
        return None
    outcome = run.state if run.finished else None
    guard = Guard(
        run.once,
        run.id,
        run.job,
        run.created_at,
        run.created_by,
        outcome,
        run.finished_at,
        releases=run.releases,
        entry_version=run.entry_version,
    )
    if run.approval is None or (decision := run.approval.decision) is None or decision.approved:
        return guard
    reason = f"rejected: {decision.reason}" if decision.reason else "rejected"
    return release(guard, decision.time, decision.by, reason)


def release(guard: Guard, now: int, by: str, reason: str) -> Guard:
    entry = Release(guard.run_id, guard.outcome, now, by, reason)
    return replace(guard, released=True, releases=(*guard.releases, entry)[-KEPT_RELEASES:])


def guard_record(guard: Guard) -> Record:
    # Unfinished, finished, released: the three versions of one run's guard.
    revision = 1 + (guard.outcome is not None) + guard.released
    return Record(*guard_key(guard.key), guard.created_at, revision, Raw(json.encode(guard)))


def lock_record(run: Run) -> Record:
    return Record(*lock_key(run.job), run.created_at, 1, Raw(json.encode(Lock(run.job, run.id))))


def read_guard(record: Record) -> Guard:
    return json.decode(record.body, type=Guard)


def read_lock(record: Record) -> Lock:
    return json.decode(record.body, type=Lock)
