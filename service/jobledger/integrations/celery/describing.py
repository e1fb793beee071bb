"""Adds a task's exact arguments, group and chord to the events `task-sent` and `task-received`.

They ride on events that Celery sends anyway, so a task costs no further message. Celery gives a
dispatcher only reprs, so a signal just before each event notes the message that it is about.
"""

import logging
import threading
from collections.abc import Mapping, Sequence
from typing import Any

from celery.events.dispatcher import EventDispatcher
from celery.utils.saferepr import saferepr
from kombu.utils import json

from jobledger.integrations.celery.hiding import Hiding, is_overridden
from jobledger.model.reported.celery_calls import ARGUMENTS_BYTES, FIELD, HIDDEN

log = logging.getLogger("jobledger.celery")

# A header with the sender's own reprs. A retry keeps custom headers, but makes its reprs anew.
_OWN_REPRS = "jobledger_reprs"

_noted = threading.local()
# Kombu's, which writes a datetime, a UUID or a Decimal so that a worker gets it back.
_encode = json.JSONEncoder(allow_nan=False, separators=(",", ":")).encode


def note_sent(body: Any, headers: Any, **_: Any) -> None:
    _noted.sent = body, headers


def note_received(request: Any, **_: Any) -> None:
    _noted.request = request


class Dispatcher(EventDispatcher):
    """Celery's event dispatcher, which completes the two events that describe a task."""

    hiding: Hiding
    sends_logs: bool
    app: Any

    def send(self, type: str, *args: Any, **fields: Any) -> Any:
        if type == "task-received":
            self._complete(fields, self._add_received)
        return super().send(type, *args, **fields)

    def publish(self, type: str, fields: dict[str, Any], *args: Any, **options: Any) -> Any:
        if type == "task-sent":
            self._complete(fields, self._add_sent)
        return super().publish(type, fields, *args, **options)

    def _complete(self, event: dict[str, Any], add: Any) -> None:
        try:
            add(event)
        # No fault here may stop a task, or let out what was to be hidden.
        except Exception:
            event["args"] = event["kwargs"] = HIDDEN
            log.exception("cannot describe task %s to jobledger", event.get("uuid"))

    def _add_received(self, event: dict[str, Any]) -> None:
        request = vars(_noted).pop("request")
        if queue := self._queue_of(request.delivery_info):
            event["queue"] = queue
        is_json = request.message.content_type == "application/json"
        call = request.args, request.kwargs
        added = self._add(event, request.task, call, request.request_dict, request.chord, is_json)
        if priority := request.delivery_info.get("priority"):
            added["priority"] = priority

    def _add_sent(self, event: dict[str, Any]) -> None:
        body, headers = vars(_noted).pop("sent")
        if isinstance(body, dict):
            # Version 1 of Celery's message protocol.
            headers, body = body, (body["args"], body["kwargs"], body)
        args, kwargs, embedded = body
        task = self.app.tasks.get(event["name"])
        is_json = (task.serializer if task else self.app.conf.task_serializer) == "json"
        added = self._add(event, task, (args, kwargs), headers, embedded.get("chord"), is_json)
        # The call may have chosen another serializer, so only what JSON cannot alter is exact.
        if "unfit" not in added and json.loads(added["arguments"]) != [list(args), kwargs]:
            added["unfit"] = "not_json"

    def _add(
        self,
        event: dict[str, Any],
        task: Any,
        call: tuple[Sequence[Any], Mapping[str, Any]],
        headers: dict[str, Any],
        chord: Mapping[str, Any] | None,
        is_json: bool,
    ) -> dict[str, Any]:
        added: dict[str, Any] = {}
        if group := headers.get("group"):
            added["group"] = group
        if chord:
            added["chord"] = _first_task_id(chord)
        amqp, (args, kwargs) = self.app.amqp, call
        overridden = self._keep_own_reprs(event, headers, args, kwargs)
        masked = self.hiding.masked(headers["task"], task, args, kwargs)
        if masked and overridden:
            event["args"] = event["kwargs"] = HIDDEN
        elif masked:
            event["args"] = saferepr(masked[0], amqp.argsrepr_maxsize)
            event["kwargs"] = saferepr(masked[1], amqp.kwargsrepr_maxsize)
        if not overridden:
            added |= _arguments(masked or call) if is_json else {"unfit": "not_json"}
        if masked or overridden:
            added["unfit"] = "hidden"
        elif headers.get("shadow"):
            added["unfit"] = "shadow"
        event[FIELD] = added
        return added

    def _keep_own_reprs(
        self, event: dict[str, Any], headers: dict[str, Any], args: object, kwargs: object
    ) -> bool:
        """Whether the sender chose the reprs. Those then stand for the task's retries too."""
        amqp, shown = self.app.amqp, [headers.get("argsrepr"), headers.get("kwargsrepr")]
        if is_overridden(shown[0], args, amqp.argsrepr_maxsize) or is_overridden(
            shown[1], kwargs, amqp.kwargsrepr_maxsize
        ):
            headers.setdefault(_OWN_REPRS, shown)
        if own := headers.get(_OWN_REPRS):
            event["args"], event["kwargs"] = own
        return bool(own)

    def _queue_of(self, delivery: Mapping[str, Any]) -> str | None:
        """The queue that a message came from. None if several of this worker's may be it."""
        exchange, key = delivery.get("exchange"), delivery.get("routing_key")
        if not exchange:
            return key
        consumed = self.app.amqp.queues.consume_from.values()
        queues = [it for it in consumed if it.exchange and it.exchange.name == exchange]
        if len(queues) > 1:
            queues = [it for it in queues if it.routing_key == key]
        return queues[0].name if len(queues) == 1 else None


def _arguments(call: object) -> dict[str, str]:
    """As text, since the event is encoded later, when the task may have changed its arguments."""
    try:
        text = _encode(call)
    except (TypeError, ValueError, RecursionError):
        return {"unfit": "not_json"}
    return {"arguments": text} if len(text) <= ARGUMENTS_BYTES else {"unfit": "too_large"}


def _first_task_id(signature: Mapping[str, Any]) -> str | None:
    """The id of a chord's callback. If that is a chain or a group, of its first task."""
    inner = signature.get("kwargs") or {}
    if signature.get("subtask_type") and (tasks := inner.get("tasks") or inner.get("header")):
        return _first_task_id(tasks if isinstance(tasks, Mapping) else tasks[0])
    task_id: str | None = (signature.get("options") or {}).get("task_id")
    return task_id
