"""Routes that list queues and pauses, and that pause a queue, job, schedule or automation."""

from dataclasses import dataclass
from typing import get_args

from fastapi import Response

from jobledger.api.routing import WITH_BODY, ApiRequest, answer, routes
from jobledger.api.runs import PauseRequest
from jobledger.ledger.core import views
from jobledger.ledger.core.pauses import Paused
from jobledger.ledger.flow import pauses
from jobledger.ledger.insight import queues
from jobledger.model.pauses import Pausable

group = routes("pauses")

_EFFECTS: dict[Pausable, str] = {
    "queue": "No run of the queue starts. Submits are accepted, and running runs finish.",
    "job": "No run of the job starts. Submits are accepted, and running runs finish.",
    "schedule": "It submits nothing. Once resumed, its `catch_up` decides on the missed ticks.",
    "automation": "The rule does not fire. It does not make up for that once it is resumed.",
}


@dataclass(slots=True)
class Queues(views.View):
    items: list[queues.QueueStatus]


@dataclass(slots=True)
class Pauses(views.View):
    items: list[Paused]


@dataclass(slots=True)
class PauseState(views.View):
    name: str
    paused: Paused | None


@group.add("GET", "/v1/queues", "read", Queues)
async def list_queues(request: ApiRequest) -> Response:
    """The queues, each with its depth, its workers and any pause."""
    return answer(Queues(await queues.list_queues(request.ledger, request.caller)))


@group.add("GET", "/v1/pauses", "read", Pauses)
async def list_pauses(request: ApiRequest) -> Response:
    """The queues, jobs, schedules and automations that are paused."""
    return answer(Pauses(await pauses.list_pauses(request.ledger, request.caller)))


def _add_routes(kind: Pausable) -> None:
    async def pause(request: ApiRequest, name: str, body: PauseRequest | None = None) -> Response:
        caller, reason = request.caller, body.reason if body else None
        return answer(
            PauseState(name, await pauses.pause(request.ledger, kind, name, caller, reason))
        )

    async def resume(request: ApiRequest, name: str, body: PauseRequest | None = None) -> Response:
        caller, reason = request.caller, body.reason if body else None
        await pauses.resume(request.ledger, kind, name, caller, reason)
        return answer(PauseState(name, None))

    for action, description in ((pause, _EFFECTS[kind]), (resume, f"Ends the {kind}'s pause.")):
        group.add(
            "POST",
            # A schedule's name may hold a slash.
            f"/v1/{kind}s/{{name:path}}/{action.__name__}",
            "admin",
            PauseState,
            problems=(*WITH_BODY, 404, 409),
            name=f"{action.__name__}_{kind}",
            description=description,
        )(action)


for _kind in get_args(Pausable):
    _add_routes(_kind)
