"""Makes a run's next version, and notes a transition in its timeline."""

import re
from typing import Any, Final

from msgspec.structs import replace

from jobledger.model import limits
from jobledger.model.run import Run, State, Transition
from jobledger.model.text import storable

# A full timeline keeps this many of its first entries, and otherwise its newest.
FIRST_KEPT: Final = 10
# A terminal's control sequence, such as a colour in an error's message.
_TERMINAL_CODE: Final = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")


def revise(run: Run, **fields: Any) -> Run:
    """The run's next version, for a write that is no transition."""
    return replace(run, revision=run.revision + 1, **fields)


def move(
    run: Run, state: State, now: int, by: str, detail: str | None = None, **fields: Any
) -> Run:
    """The run's next version, with one more entry in its timeline."""
    if detail is not None:
        plain = _TERMINAL_CODE.sub("", detail[: limits.DETAIL_BYTES * 2])
        printable = "".join(c if c.isprintable() else " " for c in plain)
        detail = storable(printable, limits.DETAIL_BYTES)
    revision = run.revision + 1
    entry = Transition(revision, now, state, fields.get("attempt", run.attempt), by, detail)
    timeline = (*run.timeline, entry)
    # In format 1 the limit on retries bounds it.
    if (excess := len(timeline) - limits.TIMELINE_ENTRIES) > 0 and run.format > 1:
        timeline = timeline[:FIRST_KEPT] + timeline[FIRST_KEPT + excess :]
        fields["timeline_dropped"] = run.timeline_dropped + excess
    return replace(run, revision=revision, state=state, timeline=timeline, **fields)
