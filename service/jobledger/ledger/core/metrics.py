"""Counts what this process has done, for Prometheus."""

import time
from collections.abc import Awaitable, Callable, Collection, Iterator
from functools import lru_cache
from typing import Any, cast

from prometheus_client import CollectorRegistry, Counter, Gauge, Metric, ProcessCollector
from prometheus_client.registry import Collector

from jobledger.config.tokens import Caller
from jobledger.ledger.core.timings import Timings
from jobledger.model import waiting
from jobledger.model.errors import StoreUnavailable
from jobledger.model.run import Run
from jobledger.model.times import SECOND
from jobledger.ports.store import Store

# Anyone who reports runs can invent names, so only this many get a label of their own.
FOREIGN_NAMES = 100
OTHER = "(other)"

# Prometheus keeps the label `job` for itself, and would rename this one.
_JOB = "job_name"
_ENDINGS = (
    ("succeeded", ""),
    ("canceled", ""),
    ("canceled", "dependency"),
    ("canceled", "expired"),
    ("failed", "error"),
    ("failed", "soft_time_limit"),
    ("failed", "hard_time_limit"),
    ("failed", "worker_lost"),
)
_RUN_BUCKETS = (0.01, 0.1, 1, 10, 60, 300, 1800, 7200, 21600)
_STORE_BUCKETS = (0.001, 0.005, 0.025, 0.1, 0.5, 2.5)


class Metrics:
    """The Prometheus metrics of one process."""

    def __init__(self, known_jobs: Collection[str]) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        self._known = known_jobs
        self._foreign: set[str] = set()
        self.submitted = self._counter("runs_submitted", "Runs accepted.", _JOB)
        self.finished = self._counter("runs_finished", "Runs ended.", _JOB, "state", "reason")
        self.retries = self._counter("retries", "Attempts that were put back.", _JOB)
        self.suspensions = self._counter(
            "suspensions", "Attempts that ended in a snooze, pause or shutdown.", _JOB, "cause"
        )
        self.pauses = self._counter("run_pauses", "Requests to pause a run.", _JOB)
        self.previews = self._counter("previews", "Previews ended.", _JOB, "state")
        self.approvals = self._counter(
            "approvals", "Requests for approval, and their decisions.", _JOB, "event"
        )
        self.bulk_runs = self._counter(
            "bulk_runs", "Runs that bulk actions reached.", "action", "outcome"
        )
        self.suppressed = self._counter(
            "automation_suppressed", "Triggers during a cooldown or a pause.", "rule"
        )
        self.worker_commands = self._counter(
            "worker_commands", "Commands to workers.", "command", "outcome"
        )
        self.celery_sends = self._counter(
            "celery_sends", "Celery tasks that were sent, or given up.", _JOB, "outcome"
        )
        self.forbidden = self._counter("forbidden", "Requests past a caller's rights.", "code")
        self.mcp_calls = self._counter("mcp_calls", "Calls of MCP tools.", "tool", "outcome")
        self.events = self._counter("events", "Events received.", "outcome")
        self.dropped_lines = self._counter("log_lines_dropped", "Log lines past a run's cap.")
        self.pruned = self._counter("pruned", "Records removed by prune.", "kind")
        self.backfilled = self._counter("backfilled", "Runs examined by backfill.", "outcome")
        self.lost_messages = self._counter("messages_lost", "Broker messages that were replaced.")
        self.store_errors = self._counter("store_errors", "Unanswered store calls.", "operation")
        self.unreadable = self._counter("unreadable_reads", "Reads of damaged records.", "kind")
        self.run_seconds = self._histogram("run", "From start to finish.", _JOB, _RUN_BUCKETS)
        self.wait_seconds = self._histogram("wait", "From due to start.", _JOB, _RUN_BUCKETS)
        self.store_seconds = self._histogram("store", "Store calls.", "operation", _STORE_BUCKETS)
        self.last_sweep = self.gauge(
            "last_sweep_timestamp_seconds", "When a sweep last reached its end.", "sweep"
        )
        self.problem = self.gauge("problem", "1 while this process has the problem.", "code")
        self.monitor_failing = self.gauge("monitor_failing", "1 while a monitor fails.", "monitor")
        self.issuer_up = self.gauge("issuer_up", "1 if its keys could last be read.", "issuer")
        self.queue_depth = self.gauge("queue_depth", "Waiting runs, due or not.", "queue")
        self.queue_age = self.gauge("queue_oldest_seconds", "Wait of the oldest due run.", "queue")
        self.celery_unsent = self.gauge("celery_unsent", "Celery tasks that wait to be sent.")
        self.inbox_depth = self.gauge("inbox_depth", "Submits that wait in the inbox.")
        self.inbox_age = self.gauge("inbox_oldest_seconds", "Wait of the inbox's oldest submit.")
        # A series that is born at 1 shows no increase, so a first failure would raise no alert.
        for job in known_jobs:
            self.submitted.labels(job)
            self.retries.labels(job)
            for ending in _ENDINGS:
                self.finished.labels(job, *ending)

    def gauge(self, name: str, text: str, *labels: str) -> Gauge:
        return Gauge(f"jobledger_{name}", text, labels, registry=self.registry)

    def visible_to(self, caller: Caller) -> Collector:
        """All series or, for a caller that is limited to some jobs, those of these jobs."""
        return self.registry if caller.may_all("read") else _OwnJobs(self.registry, caller)

    def job_label(self, job: str) -> str:
        if job in self._known or job in self._foreign:
            return job
        if len(self._foreign) >= FOREIGN_NAMES:
            return OTHER
        self._foreign.add(job)
        return job

    def transition(self, before: Run | None, after: Run) -> None:
        if after.preview:
            # Apart from real runs, so that a failed preview raises no alert.
            if after.finished and not (before and before.finished):
                self.previews.labels(self.job_label(after.job), after.state).inc()
            return
        if after.approval is not None and (event := waiting.approval_event(before, after)):
            self.approvals.labels(self.job_label(after.job), event).inc()
        if after.pause is not None and before is not None and before.pause is None:
            self.pauses.labels(self.job_label(after.job)).inc()
        if before is not None and before.state == after.state:
            return
        job = self.job_label(after.job)
        if before is None:
            _series(self.submitted, job).inc()
        elif after.state == "queued" and (cause := waiting.suspension_cause(before, after)):
            self.suspensions.labels(job, cause).inc()
        # A claim that is undone spends no attempt, and is no retry.
        if after.state == "retrying" and (before is None or after.attempt >= before.attempt):
            self.retries.labels(job).inc()
        elif after.finished_at is not None:
            _series(self.finished, job, after.state, after.reason or "").inc()
            if (started_at := after.started_at) is not None:
                ran, waited = (
                    after.finished_at - started_at,
                    started_at - waiting.first_due_at(after),
                )
                self.run_seconds.series[job].observe(ran / SECOND if ran > 0 else 0)
                self.wait_seconds.series[job].observe(waited / SECOND if waited > 0 else 0)

    def timed(self, store: Store) -> Store:
        return cast(Store, _TimedStore(store, self))

    def _counter(self, name: str, text: str, *labels: str) -> Counter:
        return Counter(f"jobledger_{name}", text, labels, registry=self.registry)

    def _histogram(self, name: str, text: str, label: str, buckets: tuple[float, ...]) -> Timings:
        self.registry.register(
            timings := Timings(f"jobledger_{name}_seconds", text, label, buckets)
        )
        return timings


class _OwnJobs(Collector):
    """The series of a registry that are labelled with a job that the caller may read."""

    def __init__(self, registry: CollectorRegistry, caller: Caller) -> None:
        self._registry = registry
        self._caller = caller

    def collect(self) -> Iterator[Metric]:
        for metric in self._registry.collect():
            metric.samples = [
                it
                for it in metric.samples
                if _JOB in it.labels and self._caller.may("read", it.labels[_JOB])
            ]
            if metric.samples:
                yield metric


@lru_cache(maxsize=4096)
def _series(metric: Any, *labels: str) -> Any:
    """`labels` checks its arguments and takes a lock at every call."""
    return metric.labels(*labels)


class _TimedStore:
    """Wraps a store, and measures each call."""

    def __init__(self, store: Store, metrics: Metrics) -> None:
        self._store = store
        self._metrics = metrics

    def __getattr__(self, name: str) -> Any:
        member = getattr(self._store, name)
        if callable(member) and name not in ("wait", "close"):
            member = self._time(name, member)
            setattr(self, name, member)
        return member

    def _time(self, name: str, call: Callable[..., Awaitable[Any]]) -> Callable[..., Any]:
        seconds = self._metrics.store_seconds.series[name]

        async def timed(*args: Any, **named: Any) -> Any:
            start = time.perf_counter()
            try:
                return await call(*args, **named)
            except StoreUnavailable:
                self._metrics.store_errors.labels(name).inc()
                raise
            finally:
                seconds.observe(time.perf_counter() - start)

        return timed
