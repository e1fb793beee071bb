"""Writes entries of the audit list. A store of format 1 keeps none.

Add `entry` to the change that is the action, so that both land or neither does. An action that is
not one change, such as a prune or a command to a worker, goes inside `recording`.
"""

import getpass
import os
import socket
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import Any

from msgspec import Raw, json
from msgspec.structs import replace

from jobledger.ledger.core.ledger import Ledger
from jobledger.model import limits, text
from jobledger.model.audit import AuditEntry, audit_record, read_audit_entry
from jobledger.model.changes import Change, RecordWrite

_VALUE_BYTES = 4096


def entry(
    ledger: Ledger,
    by: str,
    action: str,
    target: str | None = None,
    *,
    job: str | None = None,
    reason: str | None = None,
    detail: Mapping[str, Any] | None = None,
) -> Change:
    """The change that adds one entry. `action` is of the form `run.delete`."""
    if ledger.format == 1:
        return Change()
    body = AuditEntry(
        text.name(by),
        action,
        target and text.storable(target, limits.KEY_BYTES),
        job,
        reason and text.storable(reason, limits.DETAIL_BYTES),
        _as_json(detail or {}),
    )
    return Change(records=(RecordWrite(None, audit_record(body, ledger.clock())),))


@asynccontextmanager
async def recording(ledger: Ledger, added: Change) -> AsyncIterator[dict[str, Any]]:
    """Stores an `entry` before the action, so that a crash cannot hide it.

    What the action puts in the given dict is added to the entry's detail afterwards, as is the
    error if it raises one.
    """
    outcome: dict[str, Any] = {}
    if added.records:
        await ledger.commit(added)
    try:
        yield outcome
    except Exception as error:
        outcome["error"] = str(error)
        raise
    finally:
        if outcome and added.records and (record := added.records[0].after):
            body = read_audit_entry(record)
            body = replace(body, detail=_as_json(json.decode(body.detail) | outcome))
            completed = replace(record, revision=2, body=Raw(json.encode(body)))
            await ledger.commit(Change(records=(RecordWrite(record, completed),)))


def local_user() -> str:
    """Who runs a command that works directly on a store, as USER@HOST."""
    try:
        user = getpass.getuser()
    except (KeyError, OSError):
        # A container's user often has no name.
        user = f"uid-{os.getuid()}"
    return f"{user}@{socket.gethostname()}"


def _as_json(detail: Mapping[str, Any]) -> Raw:
    """Cuts each value apart, so that the whole stays an object."""
    return Raw(
        json.encode({key: text.lenient_json(it, _VALUE_BYTES) for key, it in detail.items()})
    )
