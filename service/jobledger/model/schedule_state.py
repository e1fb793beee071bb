"""The stored position of a schedule: which of its ticks have been dealt with."""

from msgspec import field

from jobledger.model.run import Stored


class Skipped(Stored, frozen=True):
    """The ticks of a schedule that got no run: how many, the last one, and why that got none."""

    count: int
    last_tick: int
    reason: str
    # A gap had more ticks than were counted.
    at_least: bool = False


class ScheduleState(Stored, frozen=True):
    """How far a schedule has got: the ticks that were seen, and those still to fire."""

    name: str
    # Every tick up to here has been fired, skipped, or put among the pending ones.
    seen_until: int
    # Ticks that wait their turn.
    pending_ticks: tuple[int, ...] = field(default=(), name="owed")
    last_tick: int | None = None
    last_run_id: str | None = None
    # Never set in a store of format 1, where version 0.1 would drop it.
    skipped: Skipped | None = None
