"""The methods that `Client` and `AsyncClient` share: one for each route of the API.

To add a route, add a method here. To add a field of a submit or a filter, add a line to `Options`
or `RunFilter`.
"""

import copy
import json
import math
import time
import uuid
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any, Literal, Self, TypedDict, Unpack

from jobledger.client import answers, transactions
from jobledger.client.answers import Answer, Page, PauseState, Run
from jobledger.client.errors import WaitTimeout
from jobledger.client.session import Session, encode
from jobledger.client.steps import Item, Items, Steps, call, stream
from jobledger.jobs import calls
from jobledger.jobs.children import After, ids_of
from jobledger.model import limits

# How long one request asks the service to wait: less than proxies allow an idle connection.
POLL_SECONDS = 25
# Well within the limits on a body's bytes and values, and within most proxies' too.
_BATCH_BYTES = 900 * limits.KIB
_RUNS_PER_PAGE = 200
# Too few for their bytes to end a page, so that a short page is the last.
_LINES_PER_PAGE = 150


class Options(TypedDict, total=False):
    """What `using` takes. All but the first four are fields of `POST /v1/runs`."""

    retry_seconds: float
    idempotency_key: str | None
    connection: object
    store_prefix: str | None
    once: str | None
    run_at: datetime | None
    labels: Mapping[str, str]
    priority: Literal["high", "normal", "low"] | None
    after: After
    after_failure: Literal["cancel", "run"]
    start_by: datetime | None
    preview: bool


class TaskOptions(TypedDict, total=False):
    """What `send_task` takes, with the meanings that Celery's `apply_async` gives them."""

    queue: str | None
    countdown: float | None
    eta: datetime | None
    expires: float | datetime | None
    priority: int | None


class Period(TypedDict, total=False):
    since: datetime | None
    until: datetime | None


class RunFilter(Period, total=False):
    state: str | Sequence[str] | None
    job: str | None
    origin: str | None
    labels: Mapping[str, str]
    parent_id: str | None
    queue: str | None
    worker: str | None
    waiting_for: str | None
    q: str | None
    error_group: str | None
    preview: bool | None
    order: Literal["created", "finished"]


class EventFilter(Period, total=False):
    run_id: str | None
    worker: str | None
    type: str | None


class AuditFilter(Period, total=False):
    by: str | None
    action: str | None


@dataclass(frozen=True, slots=True)
class Submission:
    """A run that is not yet submitted, as `prepare` gives it. It may hold secrets."""

    body: Mapping[str, Any] = field(repr=False)
    job: calls.Target = field(repr=False)


class Operations:
    """Every call of the API, as steps that either client can drive."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._idempotency_key: str | None = None
        self._connection: object = None
        self._store_prefix: str | None = None
        self._fields: dict[str, Any] = {}

    def using(self, **options: Unpack[Options]) -> Self:
        """A client with these options, which shares this one's connections."""
        other = copy.copy(self)
        retry_seconds = options.pop("retry_seconds", self._session.retry_seconds)
        other._session = replace(self._session, retry_seconds=retry_seconds)
        other._idempotency_key = options.pop("idempotency_key", self._idempotency_key)
        other._connection = options.pop("connection", self._connection)
        other._store_prefix = options.pop("store_prefix", self._store_prefix)
        if "after" in options:
            options["after"] = ids_of(options["after"]) or None
        other._fields = self._fields | dict(options)
        return other

    @property
    def prepare(self) -> calls.Submit[Submission]:
        """Takes what `submit` does, and gives an item for `submit_many`."""
        return self._prepare

    def _prepare(self, job: calls.Target, /, *args: Any, **kwargs: Any) -> Submission:
        name, params = calls.describe(job, args, kwargs)
        return Submission({"job": name, "params": params, **self._fields}, job)

    def _submit(self, job: calls.Target, /, *args: Any, **kwargs: Any) -> Steps[Run]:
        """Stores a run of a job, given as its function or its name, and returns it unfinished."""
        asked = self._prepare(job, *args, **kwargs)
        if self._connection is not None:
            return (yield from self._submit_in_transaction([asked]))[0]
        return (
            yield from self._session.submit(Run, "POST /v1/runs", body=asked.body, key=self._key())
        )

    def _submit_in_transaction(self, runs: Iterable[Submission]) -> Steps[list[Run]]:
        bodies = ((it.job, {**self._fields, **it.body}) for it in runs)
        return transactions.submit(
            self._connection, self._store_prefix, self._idempotency_key, bodies
        )

    def _refuse_preview(self, method: str) -> None:
        if self._fields.get("preview"):
            raise TypeError(f"{method} would act for real: call it without using(preview=True)")

    def _key(self) -> str:
        return uuid.uuid4().hex if self._idempotency_key is None else self._idempotency_key

    @call
    def submit_many(self, runs: Iterable[Submission]) -> Steps[list[answers.BatchOutcome]]:
        """Submits any number of runs. Each has an outcome, in order, with its `run` or `error`."""
        if self._connection is not None:
            submitted = yield from self._submit_in_transaction(runs)
            return [answers.BatchOutcome(status=202, run=it, error=None) for it in submitted]
        key, outcomes = self._key(), []
        # All are encoded first, so that a value that cannot be sent leaves nothing half done.
        for number, batch in enumerate(list(_batches({**self._fields, **it.body} for it in runs))):
            page = yield from self._session.submit(
                Page[answers.BatchOutcome],
                "POST /v1/runs/batch",
                body={"runs": batch},
                key=f"{key}/{number}",
            )
            outcomes += page.items
        return outcomes

    @call
    def get(self, run_id: str) -> Steps[Run]:
        return self._session.ask(Run, "GET /v1/runs/{id}", run_id)

    @call
    def wait(self, run_id: str, timeout: float | None = None) -> Steps[Run]:
        """The run once it has succeeded, failed or been canceled. Raises `WaitTimeout`."""
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        while True:
            left = max(0, deadline - time.monotonic())
            session = replace(self._session, retry_seconds=min(left, self._session.retry_seconds))
            query = {"wait": min(left, POLL_SECONDS)}
            run = yield from session.ask(Run, "GET /v1/runs/{id}", run_id, query=query)
            if run.finished:
                return run
            if time.monotonic() >= deadline:
                raise WaitTimeout(run)

    @stream
    def logs(self, run_id: str, *, follow: bool = False, after: int = 0) -> Items[answers.LogLine]:
        """The log's lines; with `follow`, until the run ends. A gap in `seq` is dropped lines."""
        while True:
            query = {"after": after, "limit": _LINES_PER_PAGE, "wait": POLL_SECONDS * follow}
            page = yield from self._session.ask(
                answers.Logs, "GET /v1/runs/{id}/logs", run_id, query=query
            )
            for line in page.items:
                yield Item(line)
            if page.finished or not (follow or len(page.items) == _LINES_PER_PAGE):
                return
            after = page.next_after

    @stream
    def timeline(self, run_id: str) -> Items[answers.TimelineEntry]:
        """What happened to a run and who caused it, oldest first."""
        return self._session.each(answers.TimelineEntry, "GET /v1/runs/{id}/timeline", run_id)

    @stream
    def awaited_runs(self, run_id: str) -> Items[answers.AwaitedRun]:
        """The runs that this one was submitted `after`, each with its present state."""
        query = {"limit": _RUNS_PER_PAGE}
        return self._session.each(
            answers.AwaitedRun, "GET /v1/runs/{id}/after", run_id, query=query
        )

    @stream
    def runs(self, **wanted: Unpack[RunFilter]) -> Items[Run]:
        """Runs, newest first."""
        query = _run_query(wanted, limit=_RUNS_PER_PAGE)
        return self._session.each(Run, "GET /v1/runs", query=query)

    @call
    def page_of_runs(
        self, limit: int = 50, cursor: str | None = None, **wanted: Unpack[RunFilter]
    ) -> Steps[answers.RunPage]:
        """One page of `runs`. It may be short, or empty, and still have a `next_cursor`."""
        query = _run_query(wanted, limit=limit, cursor=cursor)
        return self._session.ask(answers.RunPage, "GET /v1/runs", query=query)

    @call
    def cancel(self, run_id: str, *, children: bool = False) -> Steps[Run]:
        """Cancels a run. With `children`, also the runs that it submitted, and theirs."""
        body = {"children": children}
        return self._session.ask(Run, "POST /v1/runs/{id}/cancel", run_id, body=body)

    @call
    def related_counts(self, run_id: str) -> Steps[answers.RelatedCounts]:
        """How many of a run's children, and of the runs that it waits for, are in each state."""
        return self._session.ask(answers.RelatedCounts, "GET /v1/runs/{id}/counts", run_id)

    @call
    def pause(self, run_id: str, reason: str | None = None) -> Steps[Run]:
        """Holds a waiting run at once, and a running one at its next checkpoint."""
        return self._session.ask(Run, "POST /v1/runs/{id}/pause", run_id, body={"reason": reason})

    @call
    def resume(self, run_id: str, reason: str | None = None) -> Steps[Run]:
        return self._session.ask(Run, "POST /v1/runs/{id}/resume", run_id, body={"reason": reason})

    @call
    def approve(self, run_id: str, digest: str, reason: str | None = None) -> Steps[Run]:
        """Lets a run start. `digest` is its `approval.digest`, as it was when you reviewed it."""
        route, body = "POST /v1/runs/{id}/approve", {"digest": digest, "reason": reason}
        return self._session.ask(Run, route, run_id, body=body, repeatable=True)

    @call
    def reject(self, run_id: str, reason: str | None = None) -> Steps[Run]:
        """Cancels a run that waits for approval, and releases its guard."""
        route = "POST /v1/runs/{id}/reject"
        return self._session.ask(Run, route, run_id, body={"reason": reason}, repeatable=True)

    @call
    def rerun(self, run_id: str, *, from_checkpoint: bool = False) -> Steps[Run]:
        """Submits a new run with the same job, parameters and labels, anew or where it stopped."""
        self._refuse_preview("rerun")
        body = {"from_checkpoint": from_checkpoint}
        return self._session.submit(
            Run, "POST /v1/runs/{id}/rerun", run_id, body=body, key=self._key()
        )

    @call
    def delete(self, run_id: str) -> Steps[None]:
        """Removes a finished run and its log."""
        yield from self._session.ask(Answer, "DELETE /v1/runs/{id}", run_id)

    @call
    def count_bulk(self, action: str, **wanted: Unpack[RunFilter]) -> Steps[answers.BulkCount]:
        """How many runs `bulk` would "rerun", "cancel" or "delete" now, and how many skip."""
        body = {"action": action, "filter": _bulk_filter(wanted), "dry_run": True}
        count, skipped = 0, Counter[str]()
        while True:
            part = yield from self._session.ask(
                answers.BulkCount, "POST /v1/runs/bulk", body=body, repeatable=True
            )
            count, skipped = count + part.count, skipped + Counter(part.skipped)
            if part.next_cursor is None:
                return part.model_copy(update={"count": count, "skipped": dict(skipped)})
            body |= {"as_of": part.as_of, "cursor": part.next_cursor}

    @call
    def bulk(
        self, action: str, as_of: datetime | None = None, **wanted: Unpack[RunFilter]
    ) -> Steps[Run]:
        """Starts the run that acts on all these runs. With a count's `as_of`, on no later ones."""
        self._refuse_preview("bulk")
        body = {"action": action, "filter": _bulk_filter(wanted), "as_of": as_of}
        return self._session.ask(Run, "POST /v1/runs/bulk", body=body, key=self._key())

    @call
    def send_task(
        self,
        task: str,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
        **options: Unpack[TaskOptions],
    ) -> Steps[Run]:
        """Sends a task that `celery_send` allows to the monitored Celery app, and gives its run."""
        given = {name: it for name, it in {**self._fields, **options}.items() if it is not None}
        body = {"task": task, "args": args, "kwargs": kwargs or {}, **given}
        return self._session.ask(Run, "POST /v1/celery/tasks", body=body, key=self._key())

    @call
    def sendable_tasks(self) -> Steps[answers.SendableTasks]:
        """The names and patterns in `celery_send` of the tasks that this token may send."""
        return self._session.ask(answers.SendableTasks, "GET /v1/celery/tasks")

    @call
    def family(self, run_id: str) -> Steps[answers.Family]:
        """The Celery tasks in this one's chain, group or chord."""
        return self._session.ask(answers.Family, "GET /v1/runs/{id}/family", run_id)

    @stream
    def manifest(self) -> Items[answers.ManifestEntry]:
        return self._session.each(answers.ManifestEntry, "GET /v1/manifest")

    @call
    def run_manifest_entry(self, entry_id: str, *, version: str | None = None) -> Steps[Run]:
        """Runs an entry. With the `version` that you read, an edited entry is refused."""
        route = "POST /v1/manifest/{id}/run"
        if self._fields.get("preview"):
            route = "POST /v1/manifest/{id}/preview"
        return self._session.submit(
            Run, route, entry_id, key=self._key(), query={"version": version}
        )

    @stream
    def guards(self, key: str | None = None) -> Items[answers.Guard]:
        """The run-once keys that were used, newest first. With `key`, only that one."""
        return self._session.each(answers.Guard, "GET /v1/guards", query={"key": key})

    @call
    def take_guard(self, key: str, job: str) -> Steps[answers.Guard]:
        """Takes a run-once key for work that you execute. `report` the outcome of its `run_id`."""
        body = {"key": key, "job": job, "run_id": uuid.uuid4().hex}
        return self._session.ask(answers.Guard, "POST /v1/guards/take", body=body, repeatable=True)

    @call
    def heartbeat(self, run_id: str) -> Steps[answers.Lease]:
        """Says that a reported run still runs. When heartbeats stop, it ends as `worker_lost`."""
        route = "POST /v1/runs/{id}/heartbeat"
        return self._session.ask(answers.Lease, route, run_id, repeatable=True)

    @call
    def release(self, key: str, reason: str, *, run_id: str | None = None) -> Steps[answers.Guard]:
        """Allows one more run of a run-once key. With `run_id`, only if that run is its latest."""
        body = {"key": key, "reason": reason} | ({} if run_id is None else {"run_id": run_id})
        return self._session.ask(answers.Guard, "POST /v1/guards/release", body=body)

    @call
    def report(self, events: Iterable[Mapping[str, Any]]) -> Steps[answers.Ingested]:
        """Sends up to 1,000 events of runs that are executed elsewhere."""
        # The service knows a repeat by its id or its time, so an event with neither gets an id.
        sent = [
            it if it.get("id") or it.get("timestamp") else {**it, "id": uuid.uuid4().hex}
            for it in events
        ]
        return self._session.ask(
            answers.Ingested, "POST /v1/events", body={"events": sent}, repeatable=True
        )

    @call
    def report_celery(self, events: Iterable[Mapping[str, Any]]) -> Steps[answers.Ingested]:
        """Sends up to 1,000 events in the form in which Celery emits them."""
        return self._session.ask(
            answers.Ingested, "POST /v1/events/celery", body={"events": events}, repeatable=True
        )

    @call
    def report_logs(self, run_id: str, lines: Iterable[str | Mapping[str, Any]]) -> Steps[None]:
        """Adds up to 1,000 lines to a reported run's log: texts, or `{message, level, time}`."""
        body = {"lines": [{"message": it} if isinstance(it, str) else it for it in lines]}
        yield from self._session.ask(Answer, "POST /v1/runs/{id}/logs", run_id, body=body)

    @stream
    def events(self, **wanted: Unpack[EventFilter]) -> Items[answers.Event]:
        """Reported events, newest first."""
        return self._session.each(answers.Event, "GET /v1/events", query=wanted)

    @stream
    def jobs(self) -> Items[answers.Job]:
        return self._session.each(answers.Job, "GET /v1/jobs")

    @stream
    def workers(self, q: str | None = None) -> Items[answers.Worker]:
        """The workers, those online first. `q` is text in a name or a queue."""
        return self._session.each(answers.Worker, "GET /v1/workers", query={"q": q})

    @call
    def worker(self, name: str) -> Steps[answers.WorkerDetail]:
        """One worker. Of a Celery worker, also its pool, tasks and statistics."""
        return self._session.ask(answers.WorkerDetail, "GET /v1/workers/{name}", name)

    @call
    def control_worker(
        self, /, name: str, command: str, **arguments: str | float | None
    ) -> Steps[answers.Commanded]:
        """Gives a worker a command, as in `control_worker(name, "grow", by=2, reason="a sale")`."""
        body = {"command": command, **arguments}
        return self._session.ask(
            answers.Commanded, "POST /v1/workers/{name}/control", name, body=body
        )

    @stream
    def monitors(self) -> Items[answers.Monitor]:
        return self._session.each(answers.Monitor, "GET /v1/monitors")

    @stream
    def schedules(self) -> Items[answers.Schedule]:
        return self._session.each(answers.Schedule, "GET /v1/schedules")

    @stream
    def automations(self) -> Items[answers.Automation]:
        return self._session.each(answers.Automation, "GET /v1/automations")

    @stream
    def queues(self) -> Items[answers.QueueStatus]:
        return self._session.each(answers.QueueStatus, "GET /v1/queues")

    @stream
    def pauses(self) -> Items[answers.Paused]:
        """The queues, jobs, schedules and automations that are paused."""
        return self._session.each(answers.Paused, "GET /v1/pauses")

    @call
    def pause_queue(self, name: str, reason: str | None = None) -> Steps[PauseState]:
        return self._set_pause("POST /v1/queues/{name}/pause", name, reason)

    @call
    def resume_queue(self, name: str, reason: str | None = None) -> Steps[PauseState]:
        return self._set_pause("POST /v1/queues/{name}/resume", name, reason)

    @call
    def pause_job(self, name: str, reason: str | None = None) -> Steps[PauseState]:
        return self._set_pause("POST /v1/jobs/{name}/pause", name, reason)

    @call
    def resume_job(self, name: str, reason: str | None = None) -> Steps[PauseState]:
        return self._set_pause("POST /v1/jobs/{name}/resume", name, reason)

    @call
    def pause_schedule(self, name: str, reason: str | None = None) -> Steps[PauseState]:
        return self._set_pause("POST /v1/schedules/{name}/pause", name, reason)

    @call
    def resume_schedule(self, name: str, reason: str | None = None) -> Steps[PauseState]:
        return self._set_pause("POST /v1/schedules/{name}/resume", name, reason)

    @call
    def pause_automation(self, name: str, reason: str | None = None) -> Steps[PauseState]:
        return self._set_pause("POST /v1/automations/{name}/pause", name, reason)

    @call
    def resume_automation(self, name: str, reason: str | None = None) -> Steps[PauseState]:
        return self._set_pause("POST /v1/automations/{name}/resume", name, reason)

    def _set_pause(self, route: str, name: str, reason: str | None) -> Steps[PauseState]:
        return self._session.ask(PauseState, route, name, body={"reason": reason}, repeatable=True)

    @call
    def overview(self) -> Steps[answers.Overview]:
        """What is failing, what is slower than last week, what waits, and what nobody serves."""
        return self._session.ask(answers.Overview, "GET /v1/overview")

    @stream
    def errors(self, job: str | None = None, **period: Unpack[Period]) -> Items[answers.ErrorGroup]:
        """Failed runs by cause, largest group first. By default, those of the last day."""
        query = {"job": job, **period}
        return self._session.each(answers.ErrorGroup, "GET /v1/errors", query=query)

    @call
    def trend(
        self, job: str | None = None, step: str | None = None, **period: Unpack[Period]
    ) -> Steps[answers.Trend]:
        """Outcomes, durations and waits for each "minute", "hour" or "day"."""
        query = {"job": job, "step": step, **period}
        return self._session.ask(answers.Trend, "GET /v1/trends", query=query)

    @call
    def stats(self) -> Steps[answers.Stats]:
        return self._session.ask(answers.Stats, "GET /v1/stats")

    @call
    def me(self) -> Steps[answers.Identity]:
        """The token's name, and what it may do."""
        return self._session.ask(answers.Identity, "GET /v1/me")

    @stream
    def audit(self, **wanted: Unpack[AuditFilter]) -> Items[answers.AuditEntry]:
        """Deletes, prunes, releases, pauses, worker commands and upgrades, newest first."""
        return self._session.each(answers.AuditEntry, "GET /v1/audit", query=wanted)

    @call
    def prune(
        self,
        *,
        dry_run: bool = False,
        event_days: float | None = None,
        run_days: float | None = None,
        cutoff: str | None = None,
    ) -> Steps[answers.Pruned]:
        """Deletes what has expired, for about 15 seconds. Call it again until it is `complete`.

        With the `cutoff` of a dry run, it leaves what has grown old enough since.
        """
        body = {"dry_run": dry_run, "event_days": event_days, "run_days": run_days}
        given = {} if cutoff is None else {"cutoff": cutoff}
        return self._session.ask(answers.Pruned, "POST /v1/prune", body=body | given)

    @call
    def backfill(
        self, *, dry_run: bool = False, limit: int | None = None, run_id: str | None = None
    ) -> Steps[answers.Backfilled]:
        """Reads the container times that finished runs lack."""
        body = {"dry_run": dry_run, "run_id": run_id} | ({} if limit is None else {"limit": limit})
        return self._session.ask(answers.Backfilled, "POST /v1/backfill", body=body)


def _run_query(wanted: RunFilter, **paging: Any) -> dict[str, Any]:
    query: dict[str, Any] = {**wanted, **paging}
    labels = query.pop("labels", None) or {}
    return query | {"label": [f"{name}={it}" for name, it in labels.items()]}


def _bulk_filter(wanted: RunFilter) -> dict[str, Any]:
    states = [state] if isinstance(state := wanted.get("state"), str) else state or []
    return _run_query(wanted) | {"state": states}


def _batches(bodies: Iterable[Mapping[str, Any]]) -> Iterator[list[Any]]:
    batch: list[Any] = []
    size = 0
    for encoded in map(encode, bodies):
        if batch and (len(batch) == limits.BATCH_ITEMS or size + len(encoded) > _BATCH_BYTES):
            yield batch
            batch, size = [], 0
        batch.append(json.loads(encoded))
        size += len(encoded)
    if batch:
        yield batch
