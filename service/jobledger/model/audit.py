"""An entry of the audit list: something that a person did, and that no run's timeline keeps."""

from msgspec import Raw, json

from jobledger.model.changes import Record
from jobledger.model.ids import new_id
from jobledger.model.run import Stored
from jobledger.model.text import EMPTY_OBJECT


class AuditEntry(Stored, frozen=True):
    """The body of an audit record. The record's time says when it happened."""

    by: str
    # The kind of thing and what was done to it, such as `run.delete` or `queue.pause`.
    action: str
    # Which one: a run's id, a guard's key, or a name.
    target: str | None = None
    # The job that it concerns, if it concerns only one.
    job: str | None = None
    reason: str | None = None
    # A JSON object, whose fields depend on the action.
    detail: Raw = EMPTY_OBJECT


def audit_record(entry: AuditEntry, now: int) -> Record:
    return Record("audit", new_id(now), now, 1, Raw(json.encode(entry)))


def read_audit_entry(record: Record) -> AuditEntry:
    return json.decode(record.body, type=AuditEntry)
