"""The MCP tools that change nothing. A function's docstring is its tool's description."""

from pydantic import Field

from jobledger.api import celery_tasks, logs, lookups, pauses, runs, trends, workers
from jobledger.api.mcp.answers import MOST_ITEMS, Listed, body_of, row_of
from jobledger.api.mcp.tools import Tool, tool
from jobledger.api.routing import ApiRequest, Input

TOOLS: list[Tool] = []
reads = tool(TOOLS, "read", "reads")

_TIMELINE_ENTRIES = 10


class Nothing(Input):
    pass


class FindRuns(runs.RunQuery):
    limit: int = Field(20, ge=1, le=MOST_ITEMS)


class GetRun(Input):
    id: str
    wait: float = Field(0, ge=0, le=30)
    """Seconds to wait for the run's end."""


class GetLogs(Input):
    id: str
    after: int | None = Field(None, ge=0)
    """Only lines with a higher `seq`: 0, or the `next_after` of the answer before. Without it, the
    log's last lines."""
    limit: int = Field(MOST_ITEMS, ge=1, le=MOST_ITEMS)


class ListErrors(trends.SpanQuery, Listed):
    pass


class GetTrend(trends.TrendQuery, Listed):
    limit: int = Field(31, ge=1, le=MOST_ITEMS)


class ListWorkers(lookups.WorkerQuery):
    limit: int = Field(20, ge=1, le=MOST_ITEMS)
    name: str | None = None
    """Only the one with this name, and then all that is known of it."""


class ListJobs(Listed):
    name: str | None = None
    """Only the one with this name, and then all that is known of it."""


@reads
async def get_overview(request: ApiRequest, given: Nothing) -> object:
    """Start here. Says what has failed in the last day and since when, which jobs are slower than
    last week, what waits and why, and which queues and workers are in trouble."""
    return await body_of(trends.get_overview(request))


@reads
async def list_errors(request: ApiRequest, given: ListErrors) -> object:
    """Counts failed runs by cause, largest group first; by default those of the last day. Pass a
    group's `id` as `error_group` to find_runs or count_bulk_action. `run_id` is an example."""
    return given.page((await body_of(trends.list_errors(request, given)))["items"])


@reads
async def get_trend(request: ApiRequest, given: GetTrend) -> object:
    """Gives outcomes, durations and waits for each minute, hour or day, newest first, of one job or
    of all. Use it to find when something began."""
    trend = await body_of(trends.get_trend(request, given))
    return trend | given.page(trend["items"][::-1])


@reads
async def find_runs(request: ApiRequest, given: FindRuns) -> object:
    """Lists the runs that fit all the given filters, newest first, Celery's tasks too. A page may
    be short or empty: there are more for as long as the answer has a `next_cursor`."""
    page = await body_of(runs.list_runs(request, given))
    return {"items": list(map(row_of, page["items"])), "next_cursor": page["next_cursor"]}


@reads
async def get_run(request: ApiRequest, given: GetRun) -> object:
    """Reads one run: its parameters, its result or its error with the traceback, why it waits, the
    end of its timeline, and the `actions` that act_on_run accepts for it now. No tool approves or
    rejects a run: a person does that, in the console or with `jobledger approve`."""
    run = await body_of(runs.get_run(request, given.id, given.wait))
    timeline = await body_of(runs.get_timeline(request, given.id, runs.TimelineQuery()))
    actions = [it for it in run["actions"] if it not in ("approve", "reject")]
    return run | {"actions": actions, "timeline": timeline["items"][-_TIMELINE_ENTRIES:]}


@reads
async def get_logs(request: ApiRequest, given: GetLogs) -> object:
    """Reads lines of a run's log, oldest first; by default the last ones. `dropped` counts the
    oldest lines, which the log's cap has removed."""
    if (after := given.after) is None:
        await runs.get_run(request, given.id)
        page = await request.ledger.store.read_logs(given.id, 0, 1, request.ledger.clock())
        after = max(0, page.last - given.limit)
    query = logs.LogQuery(after=after, limit=given.limit)
    return await body_of(logs.get_logs(request, given.id, query))


@reads
async def list_jobs(request: ApiRequest, given: ListJobs) -> object:
    """Lists the jobs, and the patterns of the Celery tasks that send_task accepts. With `name`,
    gives one job's options and the JSON Schema of its parameters, which submit_run needs."""
    jobs = await body_of(lookups.list_jobs(request))
    if given.name is not None:
        return next((it for it in jobs["items"] if it["name"] == given.name), given.page([]))
    brief = "name", "description", "queue", "adhoc", "preview", "approval"
    page = given.page([{field: it[field] for field in brief} for it in jobs["items"]])
    sendable = await body_of(celery_tasks.list_sendable(request))
    return page | {"celery_tasks": sendable["items"] or None}


@reads
async def list_queues(request: ApiRequest, given: Listed) -> object:
    """Lists the queues, Celery's too: how many runs wait and run, the oldest wait, how many workers
    take from each, and any pause."""
    queues = await body_of(pauses.list_queues(request))
    return queues | given.page(queues["items"])


@reads
async def list_workers(request: ApiRequest, given: ListWorkers) -> object:
    """Lists the workers, Celery's too, those online first, with their queues, load and problems.
    With `name`, also gives the commands that control_worker accepts for it, and a Celery worker's
    pool, statistics and tasks."""
    if given.name is not None:
        return await body_of(workers.get_worker(request, given.name))
    return await body_of(lookups.list_workers(request, given))
