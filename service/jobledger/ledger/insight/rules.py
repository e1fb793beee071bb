"""Lists the automations' rules, each with its last firing and what it has suppressed."""

import asyncio
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from jobledger.config.automations import Rule
from jobledger.config.tokens import Caller
from jobledger.ledger.core import views
from jobledger.ledger.core.ledger import Ledger
from jobledger.ledger.core.listing import Filter, list_runs
from jobledger.ledger.core.paging import PageRequest
from jobledger.model import alerts, text


@dataclass(slots=True)
class Automation(views.View):
    """An automation rule, with its last firing and what its cooldown has suppressed."""

    name: str
    on: str
    match: dict[str, Any]
    job: str
    """Its job, or its Celery task. A webhook's is `webhook:` and the rule's name."""
    cooldown_seconds: float
    last_fired_at: datetime | None
    """Null if it has not fired, or if its firings are no longer kept."""
    last_run_id: str | None
    """The run of its last firing, while that is kept."""
    params: dict[str, Any]
    """As configured, with secrets masked."""
    group_by: list[str] | None
    """Null if it sends no digests."""
    suppressed: int | None
    """How many triggers came during a cooldown or a pause. Null in a store of format 1."""
    suppressed_since: datetime | None
    """When the first of those came."""
    can_pause: bool
    """Whether this caller has the right to pause and resume it."""


async def list_rules(ledger: Ledger, caller: Caller) -> list[Automation]:
    """Lists the automation rules that submit a job that the caller may read."""
    rules = [it for it in ledger.deployment.rules if caller.may("read", it.target)]
    return await asyncio.gather(*(_view(ledger, caller, rule) for rule in rules))


async def _view(ledger: Ledger, caller: Caller, rule: Rule) -> Automation:
    origin = "automation" if rule.task is None else "reported"
    firings = Filter(job=rule.target, origin=origin, labels=(("automation", rule.name),))
    found, cooldown, stored = await asyncio.gather(
        list_runs(ledger, caller, firings, "created", PageRequest(limit=1)),
        ledger.record(alerts.cooldown_key(rule.name)),
        ledger.record(alerts.tally_key(rule.name)),
    )
    last, tally = next(iter(found.items), None), alerts.read_tally(stored)
    params = rule.params
    if rule.task is None:
        job = ledger.deployment.catalog.jobs[rule.target]
        params = text.parse_json(job.parameters.check(params).shown)
    return Automation(
        rule.name,
        rule.on,
        rule.match.model_dump(exclude_unset=True),
        rule.target,
        rule.cooldown_seconds,
        views.moment(last.created_at if last else cooldown.time if cooldown else None),
        last.id if last else None,
        params,
        None if rule.group_by is None else list(rule.group_by),
        tally.count if ledger.format > 1 else None,
        views.moment(tally.since or None),
        can_pause=caller.may("admin", rule.target),
    )
