"""The MCP tools that change things. A function's docstring is its tool's description."""

from typing import Literal

from pydantic import AwareDatetime, Field

from jobledger.api import bulk, celery_tasks, runs, submitting, workers
from jobledger.api.mcp.answers import body_of
from jobledger.api.mcp.tools import Tool, tool
from jobledger.api.routing import ApiRequest, Input
from jobledger.ledger.flow import pauses
from jobledger.ledger.runs.bulk import Action
from jobledger.model import limits
from jobledger.model.pauses import Pausable

TOOLS: list[Tool] = []


class Repeatable(Input):
    idempotency_key: str | None = Field(None, pattern="^[ -~]+$", max_length=limits.KEY_BYTES)
    """Any text of your own. A repeated call with the same key gives the same run, not a second."""


class SubmitRun(submitting.RunRequest, Repeatable):
    pass


class SendTask(celery_tasks.TaskRequest, Repeatable):
    pass


class ActOnRun(runs.PauseRequest, Repeatable):
    id: str
    action: Literal["cancel", "pause", "resume", "rerun", "rerun_from_checkpoint", "delete"]
    children: bool = False
    """With cancel: also cancels the runs that it submitted, and theirs."""


class BulkAction(Input):
    action: Action
    filter: bulk.BulkFilter


class CountBulkAction(BulkAction):
    as_of: AwareDatetime | None = None
    cursor: str | None = None
    """If a count has a `next_cursor`: pass it here, with that count's `as_of`, and add them up."""


class StartBulkAction(BulkAction, Repeatable):
    as_of: AwareDatetime
    """From count_bulk_action, so that no run is touched that was not counted."""


class SetPaused(runs.PauseRequest):
    kind: Pausable
    name: str
    paused: bool


class ControlWorker(workers.WorkerCommand):
    name: str


@tool(TOOLS, "run", "changes")
async def submit_run(request: ApiRequest, given: SubmitRun) -> object:
    """Starts a run of a job, and answers at once. list_jobs gives the job's parameters, and get_run
    with `wait` its outcome. If the job has `preview`, try that first. If it has `approval`, the run
    waits until a person approves it."""
    return await body_of(submitting.submit_run(request, given, 0, given.idempotency_key))


@tool(TOOLS, "run", "changes")
async def send_task(request: ApiRequest, given: SendTask) -> object:
    """Sends a task to the monitored Celery app, and answers at once with its run. `celery_tasks` in
    the answer of list_jobs has the names that may be sent, and list_queues the queues."""
    return await body_of(celery_tasks.send_task(request, given, 0, given.idempotency_key))


@tool(TOOLS, "run", "changes")
async def act_on_run(request: ApiRequest, given: ActOnRun) -> object:
    """Does to one run one of the `actions` that get_run lists for it. A rerun answers with the new
    run. A delete removes the run and its log for good, and needs the scope admin."""
    match given.action:
        case "cancel":
            route = runs.cancel_run(request, given.id, runs.CancelRequest(children=given.children))
        case "pause":
            route = runs.pause_run(request, given.id, given)
        case "resume":
            route = runs.resume_run(request, given.id, given)
        case "delete":
            route = runs.delete_run(request, given.id)
        case "rerun" | "rerun_from_checkpoint":
            body = submitting.RerunRequest(from_checkpoint=given.action != "rerun")
            route = submitting.rerun(request, given.id, body, 0, given.idempotency_key)
    return await body_of(route)


@tool(TOOLS, "run", "reads")
async def count_bulk_action(request: ApiRequest, given: CountBulkAction) -> object:
    """Counts the runs that start_bulk_action would rerun, cancel or delete, and those that it would
    skip, by reason. It changes nothing. An empty filter selects every run."""
    body = bulk.BulkRequest(dry_run=True, **dict(given))
    return await body_of(bulk.start_bulk_action(request, body))


@tool(TOOLS, "run", "changes")
async def start_bulk_action(request: ApiRequest, given: StartBulkAction) -> object:
    """Reruns, cancels or deletes all the runs that count_bulk_action counted: pass the same action
    and filter, and its `as_of`. Answers with the run that does the work, which get_run follows.
    Deleting needs the scope admin."""
    body = bulk.BulkRequest(action=given.action, filter=given.filter, as_of=given.as_of)
    return await body_of(bulk.start_bulk_action(request, body, given.idempotency_key))


@tool(TOOLS, "admin", "changes")
async def set_paused(request: ApiRequest, given: SetPaused) -> object:
    """Pauses or resumes a whole queue, job, schedule or automation. Running runs finish, and no new
    one starts. To pause one run, use act_on_run."""
    change = pauses.pause if given.paused else pauses.resume
    await change(request.ledger, given.kind, given.name, request.caller, given.reason)
    return {"kind": given.kind, "name": given.name, "paused": given.paused}


@tool(TOOLS, "admin", "changes")
async def control_worker(request: ApiRequest, given: ControlWorker) -> object:
    """Gives a worker one of the `commands` that list_workers gives for its name: drains one of
    jobledger's, or changes a Celery worker's pool, queues or limits, or shuts it down."""
    command = workers.WorkerCommand(**given.model_dump(exclude={"name"}))
    return await body_of(workers.control_worker(request, given.name, command))
