"""Fires rules. A firing is a run, written atomically with whatever triggered it."""

from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from functools import partial
from typing import Any

from msgspec.structs import replace

from jobledger.config.automations import Rule
from jobledger.config.celery_tasks import TaskCall
from jobledger.config.deployment import Deployment
from jobledger.jobs.catalog import Job
from jobledger.ledger.core import drafts, triggers
from jobledger.ledger.core.formats import StoreFormat
from jobledger.ledger.core.pauses import Pauses
from jobledger.ledger.core.triggers import Trigger
from jobledger.model import alerts, effects, lifecycle, limits
from jobledger.model.alerts import Cooldown, Digest, Group, Tally
from jobledger.model.changes import Change, Record, RecordKey, RecordWrite
from jobledger.model.errors import Conflict, Refusal
from jobledger.model.guards import lock_key, read_lock
from jobledger.model.ids import derived_id
from jobledger.model.reported.celery_calls import ROOT
from jobledger.model.reported.celery_sends import to_send
from jobledger.model.rows import CHANGE_ROWS, rows_of
from jobledger.model.run import Error, Run
from jobledger.model.times import DAY, Clock, later
from jobledger.model.unreadable import read_or
from jobledger.model.wakeups import Suppressed, wakeup_record
from jobledger.model.workers import WorkerStatus

# The triggering run takes one place in the change.
AT_ONCE = limits.RUNS_PER_CHANGE - 1
_AUTHOR = "automation:"
# Starts the id of a rule's Celery task. The tasks that it leads to know nothing else of it.
_TASK_ID = "automation-"


class Automations:
    """Matches runs and workers against the rules, and drafts the runs that the rules submit."""

    def __init__(
        self,
        deployment: Deployment,
        record: Callable[[RecordKey], Awaitable[Record | None]],
        pauses: Pauses,
        store_format: StoreFormat,
        clock: Clock,
    ) -> None:
        self._rules = deployment.rules
        self._catalog = deployment.catalog
        self._record = record
        self._pauses = pauses
        self._settings = deployment.settings
        self._format = store_format
        self._clock = clock

    def pending(self, run: Run) -> list[Rule]:
        """The rules that match the run and have not fired for it. A preview fires none."""
        if not self._rules or run.preview:
            return []
        rules: Sequence[Rule] = self._rules
        if _is_firing(run):
            # So that rules cannot fire each other for ever.
            rules = [it for it in rules if it.announces_approval]
        elif _descends_from_firing(run):
            # A webhook submits nothing, so it can still tell of such a run.
            rules = [it for it in rules if it.announces_approval or it.webhook is not None]
        return [it for it in rules if it.concerns(run) and _mark(it, run) not in run.fired]

    async def fire_for_run(self, run: Run, room: int = CHANGE_ROWS) -> tuple[Run, Change]:
        """The firings that fit in `room` rows, and the run with their rules marked as fired."""
        rules = self.pending(run)[:AT_ONCE]
        trigger = triggers.of_run(run, self._clock(), self._pauses)
        firings, count = await self._fire(rules, trigger, room)
        return replace(run, fired=(*run.fired, *(_mark(it, run) for it in rules[:count]))), firings

    async def fire_for_worker(
        self, worker: WorkerStatus, revision: int, room: int
    ) -> AsyncIterator[Change]:
        """The firings for the write, at `revision`, that records the worker as offline.

        The first change fits in `room` rows, to join that write. Commit each before the next.
        """
        rules = [
            rule
            for rule in self._rules
            if rule.on == "worker.offline" and rule.match.fits_worker(worker.name, worker.departure)
        ]
        trigger = triggers.of_worker(worker, revision)
        while rules:
            firings, count = await self._fire(rules, trigger, room)
            yield firings
            rules, room = rules[count:], CHANGE_ROWS

    async def fire_digest(self, digest: Digest) -> Change | None:
        """The digest's firing. None while its rule is paused, or is not a grouped rule here."""
        rule = next((it for it in self._rules if it.name == digest.rule), None)
        if rule is None or rule.group_by is None or self._pauses.of("automation", rule.name):
            return None
        return await self._firing(rule, triggers.of_digest(rule, digest), self._clock(), Change())

    async def _fire(self, rules: Sequence[Rule], trigger: Trigger, room: int) -> tuple[Change, int]:
        """The writes of as many of the first rules as fit in `room` rows, and how many that is."""
        now, change = self._clock(), Change()
        for count, rule in enumerate(rules):
            react = self._follow_job if rule.on == "job.recovered" else self._react
            more = await react(rule, trigger, now, change)
            if (room := room - rows_of(more)) < 0:
                return change, count
            change += more
        return change, len(rules)

    async def _follow_job(self, rule: Rule, trigger: Trigger, now: int, so_far: Change) -> Change:
        """Notes that the run's job fails, or reacts to the first success after that."""
        run = trigger.run
        assert run is not None
        time = run.finished_at or now
        failing = await self._record(key := alerts.failing_key(rule.name, run.job))
        if run.state == "failed":
            # Renewed once a day, so that it is not pruned and a storm does not compete for it.
            if failing is not None and time < failing.time + DAY:
                return Change()
            return Change(records=(alerts.rewrite(key, failing, time, run.id),))
        # An older success is no recovery, unless it is the late outcome of the failed run itself.
        if failing is None or (time < failing.time and read_or("", failing, str) != run.id):
            return Change()
        reaction = await self._react(rule, triggers.of_recovery(trigger, run), now, so_far)
        return reaction + Change(records=(RecordWrite(failing, None),))

    async def _react(self, rule: Rule, trigger: Trigger, now: int, so_far: Change) -> Change:
        """Fires the rule and starts its cooldown, or counts the trigger as suppressed."""
        if self._pauses.of("automation", rule.name):
            return self._suppress(rule, trigger, now, None)
        if not rule.cooldown_seconds:
            return await self._firing(rule, trigger, now, so_far)
        key, stored, group = await self._cooldown_record(rule, trigger, now)
        last = alerts.read_cooldown(stored) if stored else Cooldown(0)
        if now < (end := _end(rule, stored)):
            digested = None if rule.group_by is None else Cooldown(end, group)
            return self._suppress(rule, trigger, now, digested)
        tally, missed = Tally(), 0
        if rule.group_by is None and self._format.number > 1:
            tally = alerts.read_tally(await self._record(alerts.tally_key(rule.name)))
            # A tally that was pruned has begun anew.
            told = last.tally.undigested if last.tally.since == tally.since else 0
            missed = tally.undigested - told
        end = later(now, rule.cooldown_seconds)
        body = Cooldown(end, group, tally) if self._format.number > 1 else end
        begun = Change(records=(alerts.rewrite(key, stored, now, body),))
        return begun + await self._firing(rule, trigger, now, so_far, missed)

    async def _cooldown_record(
        self, rule: Rule, trigger: Trigger, now: int
    ) -> tuple[RecordKey, Record | None, Group | None]:
        """The slot that the trigger's group has, else a free one, else the rule's own record."""
        if rule.group_by is not None:
            known, free = trigger.subject.placeholders, []
            group = rule.group_of(trigger.run, known["worker"], known["reason"])
            for key in alerts.group_keys(rule.name, group):
                stored = await self._record(key)
                if stored is None or _end(rule, stored) <= now:
                    free.append((key, stored, group))
                elif alerts.read_cooldown(stored).group == group:
                    return key, stored, group
            if free:
                return free[0]
        key = alerts.cooldown_key(rule.name)
        return key, await self._record(key), None

    def _suppress(
        self, rule: Rule, trigger: Trigger, now: int, cooldown: Cooldown | None
    ) -> Change:
        if self._format.number == 1:
            return Change()
        wakeup = Suppressed(rule.name, trigger.subject, cooldown)
        return Change(records=(RecordWrite(None, wakeup_record(wakeup, now, *trigger.identity)),))

    async def _firing(
        self, rule: Rule, trigger: Trigger, now: int, so_far: Change, missed: int = 0
    ) -> Change:
        by = _AUTHOR + rule.name
        fields: dict[str, Any] = {
            "id": derived_id("automation", rule.name, *trigger.identity),
            "labels": {"automation": rule.name},
            "parent_id": trigger.run.id if trigger.run else None,
            "askers": trigger.subject.askers,
        }
        params = triggers.params_of(rule, trigger, now, self._settings.public_url, missed)
        if rule.task is not None:
            fields["id"] = _TASK_ID + fields["id"]
            return self._sending(rule.task_call(params), by, now, fields)
        job = self._catalog.jobs[rule.target]
        drafted = partial(drafts.draft, job, "automation", by, now, **fields)
        draft = drafted(params=None)
        try:
            draft = drafted(params=job.parameters.check(params))
            await self._require_lock(job, trigger.run, so_far)
        except Refusal as refusal:
            return _refused(draft, refusal, by)
        return effects.change(None, lifecycle.enqueue(draft))

    def _sending(self, call: TaskCall, by: str, now: int, fields: dict[str, Any]) -> Change:
        try:
            run = drafts.draft_task(self._settings, call.message(now), by, now, **fields)
        except Refusal as refusal:
            draft = Run(job=call.name, origin="automation", created_at=now, created_by=by, **fields)
            return _refused(draft, refusal, by)
        return effects.change(None, run) + to_send(run)

    async def _require_lock(self, job: Job, trigger: Run | None, so_far: Change) -> None:
        if job.options.exclusive and await self._is_locked(job, trigger, so_far):
            raise Conflict("job_busy", f'job "{job.name}" is exclusive and has an unfinished run')

    async def _is_locked(self, job: Job, trigger: Run | None, so_far: Change) -> bool:
        """Counts the lock as it will be after the trigger's own write, which takes or frees it."""
        key = lock_key(job.name)
        if any(write.key == key for write in so_far.records):
            return True
        if (
            trigger
            and trigger.job == job.name
            and trigger.policy.exclusive
            and not trigger.finished
        ):
            return True
        held = await self._record(key)
        return held is not None and (trigger is None or read_lock(held).run_id != trigger.id)


def _refused(draft: Run, refusal: Refusal, by: str) -> Change:
    """Keeps a firing as not run, since the trigger's own write must land all the same."""
    refused = lifecycle.cancel(lifecycle.enqueue(draft), draft.created_at, by)
    return effects.change(None, replace(refused, error=Error(refusal.code, str(refusal))))


def _is_firing(run: Run) -> bool:
    """Whether a rule submitted the run, or sent it as a Celery task."""
    if run.executed:
        return run.origin == "automation"
    return (run.created_by or "").startswith(_AUTHOR)


def _descends_from_firing(run: Run) -> bool:
    """Whether a rule's job or Celery task submitted the run, directly or through others."""
    if run.executed:
        return run.origin == "child" and (run.created_by or "").startswith(_AUTHOR)
    return run.labels.get(ROOT, "").startswith(_TASK_ID)


def _mark(rule: Rule, run: Run) -> str:
    """The rule's entry in `run.fired`. A reported run that failed can still turn out a success."""
    if rule.announces_approval and run.approval is not None:
        return f"{rule.name}:{run.approval.round}"
    notes_failure = rule.on == "job.recovered" and run.state == "failed"
    return f"{rule.name}:failed" if notes_failure else rule.name


def _end(rule: Rule, cooldown: Record | None) -> int:
    """By the rule as it is now, so that a changed `cooldown_seconds` applies at once."""
    return later(cooldown.time, rule.cooldown_seconds) if cooldown else 0
