"""Records each attempt, and the wait before it, as OpenTelemetry spans in the submitter's trace."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from jobledger.integrations.observers import Observed, Report
from jobledger.jobs.tracing import attributes
from jobledger.model.lifecycle import Outcome

_NANOSECONDS = 1000


class Spans:
    """The observer that records an attempt's spans."""

    def __init__(self, tracer: trace.Tracer) -> None:
        self._tracer = tracer

    @contextmanager
    def watch(self, attempt: Observed) -> Iterator[Report]:
        """Makes the attempt's span the current one, and so the parent of the job's own spans."""
        submit = _submit_context(attempt)
        submitter = trace.get_current_span(submit).get_span_context()
        with self._tracer.start_as_current_span(
            f"process {attempt.job}",
            submit,
            trace.SpanKind.CONSUMER,
            attributes("process", attempt.job) | _describe(attempt),
            links=[trace.Link(submitter)] if submitter.is_valid else [],
            start_time=attempt.started_at * _NANOSECONDS,
        ) as span:
            yield partial(self._report, attempt, span)

    def flush(self) -> None:
        # The API's providers lack it, and the SDK's have it.
        if flush := getattr(trace.get_tracer_provider(), "force_flush", None):
            flush()

    def _report(self, attempt: Observed, span: trace.Span, outcome: Outcome, _: object) -> None:
        span.set_attribute("jobledger.ending", outcome.ending)
        if (error := outcome.error) is not None and outcome.ending != "canceled":
            span.set_attribute("error.type", error.type)
            span.set_status(trace.StatusCode.ERROR, error.message)
            # Not `record_exception`, which would send the secrets that the outcome has masked.
            details = {"exception.type": error.type, "exception.message": error.message}
            span.add_event("exception", details | {"exception.stacktrace": error.traceback or ""})
        # Only now, so that it is recorded once also where the worker reports for a killed child.
        if attempt.trace is not None:
            self._tracer.start_span(
                f"wait {attempt.job}",
                _submit_context(attempt),
                attributes=_describe(attempt),
                start_time=min(attempt.waiting_since, attempt.started_at) * _NANOSECONDS,
            ).end(attempt.started_at * _NANOSECONDS)


def _submit_context(attempt: Observed) -> Context:
    if attempt.trace is None:
        return Context()
    headers = {"traceparent": attempt.trace.parent, "tracestate": attempt.trace.state or ""}
    return TraceContextTextMapPropagator().extract(headers, Context())


def _describe(attempt: Observed) -> dict[str, str | int]:
    return {
        "messaging.message.id": attempt.run_id,
        "messaging.client.id": attempt.worker,
        "jobledger.queue": attempt.queue,
        "jobledger.attempt": attempt.attempt,
        **({"jobledger.preview": True} if attempt.preview else {}),
    }
