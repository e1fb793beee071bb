"""Reports a failed attempt to Sentry, and keeps secrets out of all that its SDK sends."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import sentry_sdk
from sentry_sdk.utils import event_from_exception

from jobledger.integrations.observers import Observed, Report
from jobledger.jobs.context import Canceled, Retry, Snooze, Suspended
from jobledger.model.lifecycle import Outcome

Mask = Callable[[Any], Any]

_CONTROL_FLOW = (Retry, Snooze, Suspended, Canceled)
_FAILURES = ("error", "retry", "soft_time_limit", "hard_time_limit", "worker_lost")
# Longer than a child waits, which can then tell that Sentry is slow.
_FLUSH_SECONDS = 30
_MECHANISM = {"type": "jobledger", "handled": False}
# The fields of an event, log or span that hold no text of a job's. A short secret could match them.
_STRUCTURAL = frozenset(
    {"event_id", "trace_id", "span_id", "parent_span_id", "timestamp", "start_timestamp"}
    | {"type", "level", "platform", "release", "environment", "sdk", "modules"}
)


class Errors:
    """The observer that sends a failed attempt's exception to Sentry."""

    @contextmanager
    def watch(self, attempt: Observed) -> Iterator[Report]:
        """Gives the attempt a scope of its own, so that its tags and breadcrumbs end with it."""
        with sentry_sdk.isolation_scope() as scope:
            scope.clear_breadcrumbs()
            scope.set_new_propagation_context()
            scope.set_transaction_name(attempt.job, "task")
            for name in ("run_id", "job", "queue", "attempt", "worker"):
                scope.set_tag(f"jobledger.{name}", str(getattr(attempt, name)))
            if attempt.preview:
                scope.set_tag("jobledger.preview", "true")
            if attempt.trace is not None:
                scope.set_tag("jobledger.trace_id", attempt.trace.trace_id)
            yield partial(_report, attempt)

    def flush(self) -> None:
        sentry_sdk.flush(_FLUSH_SECONDS)


def protect_jobs(current_mask: Callable[[], Mask | None], always: Mask) -> None:
    """Masks secrets in what a job's process sends. `current_mask` gives None if a run has none."""

    def mask_text(item: Any) -> Any:
        mask = current_mask() or always
        return {k: it if k in _STRUCTURAL else always(mask(it)) for k, it in item.items()}

    def clean(item: Any, hint: Any) -> Any:
        if "exc_info" in hint and _is_control_flow(hint["exc_info"][1]):
            return None
        for stack in _stacks(item):
            stack["frames"] = [it for it in stack["frames"] if not _is_ours(it)]
        if current_mask() is not None:
            # A variable may hold a part of a secret, which no search would find.
            _drop_variables(item)
        return mask_text(item)

    # Also before the SDK cuts long text, which could leave the start of a secret.
    sentry_sdk.get_global_scope().add_event_processor(lambda event, _: mask_text(event))
    _before_sending(clean)


def protect_service() -> None:
    """Drops request bodies and local variables from a server's or worker's events.

    Any of them may hold a run's parameters.
    """

    def clean(item: Any, _: object) -> Any:
        _drop_variables(item)
        item.get("request", {}).pop("data", None)
        item.get("attributes", {}).pop("http.request.body.data", None)
        return item

    _before_sending(clean)


def _report(attempt: Observed, outcome: Outcome, error: BaseException | None) -> None:
    if outcome.error is None or outcome.ending not in _FAILURES:
        return
    is_last = outcome.ending != "retry" or not attempt.retries_left
    if isinstance(error, Retry) and is_last:
        error = error.__cause__ or error.__context__ or error
    event: Any = {"exception": {"values": [{"mechanism": _MECHANISM}]}}
    hint: dict[str, Any] = {}
    if error is not None:
        event, hint = event_from_exception(error, mechanism=_MECHANISM)
    if not isinstance(error, Exception):
        # The process died, or a time limit stopped the job, perhaps as a `CancelledError`.
        event["exception"]["values"][-1] |= {
            "type": outcome.error.type,
            "value": outcome.error.message,
        }
    sentry_sdk.capture_event(event | {"level": "error" if is_last else "warning"}, hint)


def _is_control_flow(error: BaseException | None) -> bool:
    if isinstance(error, BaseExceptionGroup):
        return all(map(_is_control_flow, error.exceptions))
    return isinstance(error, _CONTROL_FLOW)


def _before_sending(clean: Callable[[Any, Any], Any]) -> None:
    """Has `clean` see each event, log, metric and span last, after the application's own hook."""

    def hook(own: Callable[[Any, Any], Any] | None, item: Any, hint: Any) -> Any:
        item = own(item, hint) if own else item
        return item and clean(item, hint)

    options = sentry_sdk.get_client().options
    for name in [it for it in options if it.startswith("before_send")]:
        # Version 2 of the SDK also takes a hook among its experiments.
        options[name] = partial(hook, options[name] or options["_experiments"].get(name))


def _stacks(event: Any) -> Iterator[dict[str, Any]]:
    holders = [
        it for key in ("exception", "threads") for it in event.get(key, {}).get("values", ())
    ]
    stacks = (it.get("stacktrace") or {} for it in (event, *holders))
    return (it for it in stacks if it.get("frames"))


def _drop_variables(event: Any) -> None:
    for stack in _stacks(event):
        for frame in stack["frames"]:
            frame.pop("vars", None)


def _is_ours(frame: dict[str, Any]) -> bool:
    return (frame.get("module") or "").partition(".")[0] == "jobledger"
