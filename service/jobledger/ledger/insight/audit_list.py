"""Lists the audit entries that a caller may see, newest first."""

from dataclasses import dataclass
from datetime import datetime
from functools import partial
from operator import attrgetter

from jobledger.config.tokens import Caller
from jobledger.ledger.core import paging, views
from jobledger.ledger.core.ledger import Ledger
from jobledger.ledger.core.paging import Page, PageRequest
from jobledger.model.audit import read_audit_entry
from jobledger.model.changes import Record
from jobledger.model.times import to_datetime


@dataclass(slots=True)
class AuditEntry(views.View):
    """Something that a person did, and that no run's timeline keeps."""

    id: str
    time: datetime
    by: str
    action: str
    """The kind of thing and what was done to it, such as `run.delete`. More may come."""
    target: str | None
    """A run's id, a guard's key, or the name of a queue, job, schedule, automation or worker."""
    job: str | None
    reason: str | None
    detail: views.Json
    """An object, whose fields depend on the action."""


async def list_audit(
    ledger: Ledger, caller: Caller, asked: PageRequest, by: str | None, action: str | None
) -> Page[AuditEntry]:
    """Lists one page. `action` may also be only its first part, such as `queue`.

    A caller who is limited to some jobs sees only the entries that name one of them.
    """

    def keep(record: Record) -> bool:
        it = read_audit_entry(record)
        may_see = caller.may("read", it.job) if it.job else caller.may_all("read")
        is_action = action in (None, it.action, it.action.partition(".")[0])
        return may_see and is_action and by in (None, it.by)

    scan = partial(ledger.store.scan_records, "audit")
    found = await paging.page("audit", asked, scan, attrgetter("position"), keep)
    return Page(list(map(_shown, found.items)), found.next_cursor)


def _shown(record: Record) -> AuditEntry:
    it, time = read_audit_entry(record), to_datetime(record.time)
    return AuditEntry(record.id, time, it.by, it.action, it.target, it.job, it.reason, it.detail)
