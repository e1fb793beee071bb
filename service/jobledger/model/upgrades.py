"""What tells format 2 from format 1, and the record of an unfinished upgrade between them.

While that record exists, some runs may be missing from an index.
"""

from msgspec import Raw, json
from msgspec.structs import replace

from jobledger.model.changes import Change, Record, RecordKey, RecordWrite
from jobledger.model.codec import part_size
from jobledger.model.error_groups import regrouped
from jobledger.model.indexes import Position
from jobledger.model.run import Run
from jobledger.model.terms import terms
from jobledger.model.text import digest

UPGRADE_COMMAND = "jobledger upgrade --old-stopped"
UPGRADE_KEY = RecordKey("marker", digest("upgrade"))

_PLAIN = Run("", "", "api", 0)
# The fields by which a request or a job can begin to use format 2.
_FORMAT_2_FIELDS = {
    "priority": "a priority",
    "checkpoint": "a checkpoint",
    "excused": "a snooze",
    "pause": "pausing a run",
    "job_paused": "pausing a job",
    "limit_key": "a limit",
    "after": "after",
    "start_by": "start_by",
    "rerun_id": "noting a rerun",
    "preview": "a preview",
    "approval": "approval",
    "entry_version": "noting what a manifest entry ran",
}


def upgrade_change(before: Record | None, now: int, reached: Position | None) -> Change:
    """Records the last run that the sweep has passed, newest first. None starts it from the top."""
    revision = before.revision + 1 if before else 1
    after = Record(*UPGRADE_KEY, now, revision, Raw(json.encode(reached)))
    return Change(records=(RecordWrite(before, after),))


def read_upgrade(record: Record) -> Position | None:
    reached: Position | None = json.decode(record.body, type=Position | None)
    return reached


def format_2_feature(run: Run) -> str | None:
    """Names something that the run uses and format 1 cannot hold."""
    if run.origin == "child":
        return "a child run"
    for field, feature in _FORMAT_2_FIELDS.items():
        if getattr(run, field) != getattr(_PLAIN, field):
            return feature
    return None


def in_format_2(before: Run | None, after: Run) -> Run:
    """`after` as a store of format 2 holds it."""
    if after.format == 1:
        after = replace(after, format=2)
    return regrouped(before, after) if after.error_group or after.state == "failed" else after


def needs_rewriting(run: Run) -> bool:
    """Whether an older run lacks its place in trends or its terms, or has large parameters."""
    if run.format > 1:
        return False
    run = in_format_2(None, run)
    return bool(run.finished or terms(run) or part_size(run))
