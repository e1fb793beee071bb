"""Refuses at start what the store's format cannot hold, and follows that format afterwards."""

import logging
from collections.abc import Iterator

from pydantic import BaseModel

from jobledger.ledger.core.ledger import Ledger

log = logging.getLogger("jobledger")

# The job options and the settings that need format 2. On a format-1 store, a process does not
# start if one of them differs from its default.
NEW_JOB_OPTIONS: tuple[str, ...] = (
    "priority",
    "max_running",
    "max_rate",
    "retry_backoff",
    "preview",
    "approval",
)
NEW_SETTINGS: tuple[str, ...] = (
    "monitors",
    "inbox_jobs",
    "celery_send",
    "secret_keys",
)


def refuse_new_features(ledger: Ledger) -> None:
    for name in _in_use(ledger.settings, NEW_SETTINGS):
        ledger.require_format(f"the setting {name}")
    for job in ledger.deployment.catalog.jobs.values():
        for name in _in_use(job.options, NEW_JOB_OPTIONS):
            ledger.require_format(f'the option {name} of job "{job.name}"')
    for rule in ledger.deployment.rules:
        for name in rule.format_2_options():
            ledger.require_format(f'{name} in automation "{rule.name}"')


class FormatFollower:
    """Reads the store's format again, and logs each change of its status."""

    def __init__(self, ledger: Ledger) -> None:
        self._format = ledger.store_format
        self._logged = "current"

    async def run_pass(self) -> None:
        await self._format.refresh()
        now = self._format.view()
        if now.status != self._logged:
            self._logged = now.status
            if now.notice:
                log.warning("%s", now.notice)
            else:
                log.info("the store is upgraded to format %d", now.store)


def _in_use(table: BaseModel, names: tuple[str, ...]) -> Iterator[str]:
    fields = type(table).model_fields
    for name in names:
        if getattr(table, name) != fields[name].get_default(call_default_factory=True):
            yield name
