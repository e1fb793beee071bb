"""The route that lists audit entries."""

from dataclasses import dataclass
from typing import Annotated

from fastapi import Query, Response

from jobledger.api.queries import Timed
from jobledger.api.routing import ApiRequest, answer, routes
from jobledger.ledger.core import views
from jobledger.ledger.insight import audit_list

group = routes("audit")


class AuditQuery(Timed):
    by: str | None = None
    action: str | None = None
    """Such as `queue.pause`, or `queue` for all that was done to queues."""


@dataclass(slots=True)
class AuditPage(views.View):
    items: list[audit_list.AuditEntry]
    next_cursor: str | None


@group.add("GET", "/v1/audit", "read", AuditPage)
async def list_audit(request: ApiRequest, query: Annotated[AuditQuery, Query()]) -> Response:
    """Deletes, prunes, releases, pauses, worker commands and upgrades, newest first."""
    page = await audit_list.list_audit(
        request.ledger, request.caller, query.page_request(), query.by, query.action
    )
    return answer(AuditPage(page.items, page.next_cursor))
