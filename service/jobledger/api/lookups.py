"""Routes that describe the deployment."""

from dataclasses import dataclass
from typing import Annotated, Any

from fastapi import Query, Response
from pydantic import Field

from jobledger.api.routing import ApiRequest, Input, answer, routes
from jobledger.config.deployment import Deployment
from jobledger.config.tokens import Caller, Scope
from jobledger.jobs import catalog
from jobledger.ledger.core import rights, views
from jobledger.ledger.flow import schedule
from jobledger.ledger.insight import monitor_status, rules, stats, worker_list
from jobledger.model import limits

group = routes("lookups")


@dataclass(slots=True)
class Job(views.View):
    name: str
    kind: catalog.Kind
    description: str
    params_schema: dict[str, Any]
    """JSON Schema."""
    queue: str
    adhoc: bool
    """Whether it may be submitted directly."""
    exclusive: bool
    shared: bool
    retry_on: list[str]
    max_retries: int
    retry_max_delay: float
    retry_lost: bool
    soft_time_limit: float
    hard_time_limit: float
    retention_days: float
    """0 keeps its runs for ever."""
    max_log_lines: int
    priority: str
    """high, normal or low, unless a submit gives another."""
    max_running: int | None
    max_rate: str | None
    """Such as 100/m."""
    limit_by: list[str]
    """The parameters whose values each have the limits to themselves."""
    retry_backoff: float | None
    preview: bool
    """Whether it can be run as a preview."""
    approval: bool
    """Whether each run waits until someone else approves it."""
    can_run: bool
    """Whether this caller may submit it: it is `adhoc`, and the caller has `run` on it."""
    can_pause: bool
    """Whether this caller has the right to pause and resume it."""


@dataclass(slots=True)
class Jobs(views.View):
    items: list[Job]


@dataclass(slots=True)
class Workers(views.View):
    items: list[views.Worker]
    problems: list[views.WorkerProblem]
    """What keeps all workers from taking runs, as far as the answering process can tell."""
    next_cursor: str | None
    online: int
    """How many workers are online in all, whatever the page and the filter."""
    offline: int


class WorkerQuery(Input):
    limit: int | None = Field(None, ge=1, le=limits.BATCH_ITEMS)
    """Without it, all workers come in one answer."""
    cursor: str | None = None
    """The `next_cursor` of the page before."""
    q: str | None = None
    """Text in a worker's name or in one of its queues."""


@dataclass(slots=True)
class Monitors(views.View):
    items: list[monitor_status.Monitor]


@dataclass(slots=True)
class Schedules(views.View):
    items: list[schedule.Schedule]


@dataclass(slots=True)
class Automations(views.View):
    items: list[rules.Automation]


@dataclass(slots=True)
class Grant(views.View):
    scopes: list[Scope]
    jobs: list[str]
    """Patterns of the jobs that the scopes apply to."""
    approves: list[str]
    """Patterns of the jobs whose runs the caller may approve."""


@dataclass(slots=True)
class Identity(views.View):
    name: str | None
    """Null if the service has no tokens."""
    scopes: list[Scope]
    """Those that the caller has on at least one job."""
    grants: list[Grant]


@group.add("GET", "/v1/jobs", "read", Jobs)
async def list_jobs(request: ApiRequest) -> Response:
    """The jobs, each with the schema of its parameters and the options in force."""
    deployment, caller = request.ledger.deployment, request.caller
    jobs = [
        job for name, job in sorted(deployment.catalog.jobs.items()) if caller.may("read", name)
    ]
    return answer(Jobs([_job(deployment, caller, job) for job in jobs]))


@group.add("GET", "/v1/workers", "read", Workers)
async def list_workers(request: ApiRequest, query: Annotated[WorkerQuery, Query()]) -> Response:
    """jobledger's own workers and monitored Celery workers, those online first."""
    rights.require_all(request.caller, "read", "the list of workers")
    ledger, problem = request.ledger, (await request.app.state.service()).health.store_problem
    page = await worker_list.page_of_workers(ledger, query.limit, query.cursor, query.q)
    items = [views.Worker.of(it, ledger.clock()) for it in page.items]
    problems = [views.WorkerProblem.of(problem)] if problem else []
    return answer(Workers(items, problems, page.next_cursor, page.online, page.offline))


@group.add("GET", "/v1/schedules", "read", Schedules)
async def list_schedules(request: ApiRequest) -> Response:
    """The schedules, each with its last and its next tick."""
    return answer(Schedules(await schedule.list_schedules(request.ledger, request.caller)))


@group.add("GET", "/v1/monitors", "read", Monitors)
async def list_monitors(request: ApiRequest) -> Response:
    """The monitors, each with its status and its recent ticks."""
    return answer(Monitors(await monitor_status.list_monitors(request.ledger, request.caller)))


@group.add("GET", "/v1/automations", "read", Automations)
async def list_automations(request: ApiRequest) -> Response:
    """The rules. Their firings are the runs with `origin=automation`."""
    return answer(Automations(await rules.list_rules(request.ledger, request.caller)))


@group.add("GET", "/v1/stats", "read", stats.Stats)
async def get_stats(request: ApiRequest) -> Response:
    """Counts of runs by state and by job, and the depth of each queue."""
    return answer(await stats.stats(request.ledger, request.caller))


@group.add("GET", "/v1/me", "any", Identity)
async def get_identity(request: ApiRequest) -> Response:
    """The caller's name, and what it may do."""
    caller = request.caller
    grants = [Grant(sorted(it.scopes), list(it.jobs), list(it.approves)) for it in caller.grants]
    return answer(Identity(caller.name, sorted(caller.scopes), grants))


def _job(deployment: Deployment, caller: Caller, job: catalog.Job) -> Job:
    it, adhoc = job.options, deployment.is_adhoc(job)
    return Job(
        job.name,
        job.kind,
        job.description,
        job.parameters.schema,
        it.queue,
        adhoc,
        it.exclusive,
        it.shared,
        it.names(it.retry_on),
        it.max_retries,
        it.retry_max_delay,
        it.retry_lost,
        it.soft_time_limit,
        it.hard_time_limit,
        it.policy(deployment.settings.run_retention_days).retention_days or 0,
        it.max_log_lines,
        it.priority,
        it.max_running,
        it.max_rate,
        list(it.limit_by),
        it.retry_backoff,
        it.preview,
        it.approval,
        can_run=adhoc and caller.may("run", job.name),
        can_pause=caller.may("admin", job.name),
    )
