"""Which indexes hold a run, and where. Every index is in the order of (time, id bytewise)."""

from functools import lru_cache
from typing import Literal, NamedTuple

from msgspec import Struct

from jobledger.model.holds import hold_of
from jobledger.model.run import PRIORITIES, Origin, Priority, Run, State
from jobledger.model.terms import terms
from jobledger.model.times import MAX_TIME

# Running runs, by the end of their lease.
LEASE = "lease"
# Runs that have an `expires_at`, by that.
EXPIRE = "expire"
# Running runs that their owner is asked to stop.
CANCEL = "cancel"
# Finished runs that lack their runtime: untried ones, the latest finish first; then postponed ones.
BACKFILL = "backfill"
BACKFILL_AGAIN = "backfill:again"
# Runs that a retention window may apply to, by the time that the window counts from.
REPORTED_WINDOW = "window:reported"
AUTOMATION_WINDOW = "window:automation"
UNSTAMPED_WINDOW = "window:unstamped"
# Unfinished runs, by their `alarm_at`. No retention window applies to them yet.
ALARM = "window:alarm"


def start_lane(queue: str, *, shared: bool = False, priority: Priority = "normal") -> str:
    """Names the lane of a queue's waiting runs. Shared runs take no slot, so they queue apart."""
    kind = "shared" if shared else "start"
    return f"{kind}:{queue}" if priority == "normal" else f"{kind}-{priority}:{queue}"


def start_lanes(queue: str, *, shared: bool) -> list[str]:
    """A queue's start lane for each priority, the highest first."""
    return [start_lane(queue, shared=shared, priority=it) for it in PRIORITIES]


def split_lane(lane: str) -> tuple[str, int]:
    """A start lane's twin of normal priority, and its own rank: 0 for high, up to 2 for low."""
    kind, colon, queue = lane.partition(":")
    kind, _, priority = kind.partition("-")
    return kind + colon + queue, PRIORITIES.index(priority or "normal")


@lru_cache(maxsize=1024)
def rank_of(lane: str) -> int:
    """The rank of a start lane's priority. Runs with a lower rank start first."""
    return split_lane(lane)[1]


def awaits_start(run: Run) -> bool:
    """Whether a start lane holds it."""
    waits = run.due_at is not None and run.state != "running" and run.expires_at is None
    return waits and hold_of(run) is None


class Position(NamedTuple):
    """A place in an index. It also serves as a cursor."""

    time: int
    id: str


class Index(NamedTuple):
    """An index of runs. `key` is the state, the job's name (any text), a lane or a term.

    `created`, `state`, `job` and `term` go by `created_at`, and `finished` by `finished_at`, all
    newest first. A `due` lane goes by the time that `lanes` gives, oldest first.
    """

    kind: Literal["created", "state", "job", "finished", "due", "term"]
    key: str = ""

    @property
    def descending(self) -> bool:
        return self.kind != "due"


class Span(Struct, frozen=True):
    """A range to read from an index: its first `limit` entries within bounds, in its own order."""

    # From 1 to 1,000.
    limit: int
    # Only entries that come strictly after this one, which need not exist.
    after: Position | None = None
    # Only entries with `since <= time <= until`.
    since: int = 0
    until: int = MAX_TIME

    def bounds(self, *, descending: bool) -> tuple[int, str, int, int]:
        """The time and id to start beyond, the time to end at, and the limit.

        The cursor and the near bound become one position, so that an index is entered right there.
        """
        if descending:
            start = (self.until + 1, "")
            return *min(start, self.after or start), self.since, self.limit
        start = (self.since, "")
        return *max(start, self.after or start), self.until, self.limit


class Due(Struct, frozen=True, gc=False):
    """A run's entry in a lane: which lane, and its time there."""

    lane: str
    time: int


def column_of(lane: str) -> str:
    """Which of the three that `lanes` gives would be this one."""
    if lane.startswith("window:"):
        return "window"
    return "follow_up" if lane in (CANCEL, BACKFILL, BACKFILL_AGAIN) else "main"


def lanes(run: Run) -> tuple[Due | None, Due | None, Due | None]:
    """The run's `main`, `window` and `follow_up` lanes. SQL can keep these three as columns."""
    return _main(run), _window(run), _follow_up(run)


# A few of them serve every write, and making one costs more than finding it.
_index = lru_cache(maxsize=1024)(Index)


def index_entries(run: Run) -> dict[Index, int]:
    """Every index that holds `run`, with its time there."""
    entries = {
        _index("created"): run.created_at,
        _index("state", run.state): run.created_at,
        _index("job", run.job): run.created_at,
    }
    if run.finished_at is not None:
        entries[_index("finished")] = run.finished_at
    for due in (_main(run), _window(run), _follow_up(run)):
        if due is not None:
            entries[_index("due", due.lane)] = due.time
    for term in terms(run):
        entries[Index("term", term)] = run.created_at
    return entries


class Summary(Struct, frozen=True, gc=False):
    """An index entry, with enough of its run to filter on without reading the run."""

    time: int
    id: str
    job: str
    queue: str
    origin: Origin
    state: State
    labels: dict[str, str]
    expires_at: int | None

    @property
    def position(self) -> Position:
        return Position(self.time, self.id)


def summary(run: Run, time: int) -> Summary:
    return Summary(
        time, run.id, run.job, run.queue, run.origin, run.state, run.labels, run.expires_at
    )


class Tally(NamedTuple):
    """The key by which stores count runs."""

    job: str
    queue: str
    origin: Origin
    state: State


def tally_of(run: Run | Summary) -> Tally:
    return Tally(run.job, run.queue, run.origin, run.state)


def _main(run: Run) -> Due | None:
    if run.expires_at is not None:
        return Due(EXPIRE, run.expires_at)
    if run.due_at is None:
        return None
    if run.state == "running":
        return Due(LEASE, run.due_at)
    if (hold := hold_of(run)) is not None:
        return Due(hold.lane, run.due_at)
    return Due(start_lane(run.queue, shared=run.policy.shared, priority=run.priority), run.due_at)


def _window(run: Run) -> Due | None:
    if run.last_event_at is not None:
        return Due(REPORTED_WINDOW, run.last_event_at)
    if run.finished_at is None:
        return None if run.alarm_at is None else Due(ALARM, run.alarm_at)
    if run.origin == "automation":
        return Due(AUTOMATION_WINDOW, run.created_at)
    if run.policy.retention_days is None:
        return Due(UNSTAMPED_WINDOW, run.finished_at)
    return None


def _follow_up(run: Run) -> Due | None:
    if run.canceled_by is not None and run.owner is not None:
        return Due(CANCEL, run.created_at)
    if run.finished_at is None or run.runtime is None or run.runtime.status != "pending":
        return None
    if run.runtime.retry_at is not None:
        return Due(BACKFILL_AGAIN, run.runtime.retry_at)
    return Due(BACKFILL, MAX_TIME - run.finished_at)
