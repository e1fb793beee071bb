"""Finds the Celery tasks that belong with one: its chain, its group and its chord."""

from dataclasses import dataclass
from datetime import datetime

from jobledger.config.tokens import Caller
from jobledger.ledger.core import listing, rights, views
from jobledger.ledger.core.ledger import Ledger
from jobledger.ledger.core.paging import PageRequest
from jobledger.model.reported.celery_calls import CHORD, GROUP, ROOT
from jobledger.model.run import Run, State

MOST_MEMBERS = 200
_MOST_LOOKUPS = 400

# A label and its value, or "id" and a run's id.
_Link = tuple[str, str]


@dataclass(slots=True)
class FamilyMember(views.View):
    """One task of a family."""

    id: str
    job: str
    state: State
    step: int
    """From 1: one more than that of the task, or of the chord's group, that it followed."""
    parent_id: str | None
    group_id: str | None
    """The group that it is a member of."""
    callback_id: str | None
    """If that group is a chord's: the task that follows it, which may not have been sent yet."""
    started_at: datetime | None
    finished_at: datetime | None


@dataclass(slots=True)
class Family(views.View):
    """The tasks of a chain, a group or a chord, and those that they sent."""

    items: list[FamilyMember]
    """By step. It is empty for a run that stands alone."""
    complete: bool
    """False if there are more than are shown. Their labels list them all."""


async def family(ledger: Ledger, caller: Caller, run_id: str) -> Family:
    """Follows the run's labels to its relatives, and theirs, up to a limit."""
    ledger.require_format("showing a task's family")
    run = await rights.get_run(ledger, caller, "read", run_id)
    members, complete = {run.id: _member(run)}, True
    followed: set[_Link] = set()
    links = [] if run.executed else [(ROOT, run.id), *_links(run)]
    while links and complete:
        link = links.pop(0)
        if link in followed:
            continue
        followed.add(link)
        found, complete = await _follow(ledger, caller, link)
        for it in found:
            if it.id not in members and len(members) == MOST_MEMBERS:
                complete = False
            elif it.id not in members:
                members[it.id] = _member(it)
                links += _links(it)
        complete = complete and len(followed) < _MOST_LOOKUPS
    is_alone = len(members) == 1 and GROUP not in run.labels
    return Family([] if is_alone else _in_steps(members), complete)


def _links(run: Run) -> list[_Link]:
    """Leaves out what a root led to, which would take a lookup for each member of a group."""
    labels, links = run.labels, []
    if ROOT in labels:
        links += [("id", labels[ROOT]), (ROOT, labels[ROOT])]
    if CHORD in labels:
        links.append(("id", labels[CHORD]))
    if GROUP in labels:
        links.append((GROUP, labels[GROUP]))
    return links


async def _follow(ledger: Ledger, caller: Caller, link: _Link) -> tuple[list[Run], bool]:
    """The runs that the link leads to, and whether those are all."""
    if link[0] == "id":
        run = await ledger.find_readable(link[1])
        return [run] if run and rights.allows(caller, "read", run) else [], True
    wanted = listing.Filter(origin="reported", labels=(link,))
    page = await listing.list_runs(ledger, caller, wanted, "created", PageRequest(MOST_MEMBERS))
    return page.items[::-1], page.next_cursor is None


def _member(run: Run) -> FamilyMember:
    # The parent of a task without a root is the run that it repeats, or that fired its rule.
    parent_id = run.parent_id if ROOT in run.labels else None
    times = views.moment(run.started_at), views.moment(run.finished_at)
    group, callback = run.labels.get(GROUP), run.labels.get(CHORD)
    return FamilyMember(run.id, run.job, run.state, 0, parent_id, group, callback, *times)


def _in_steps(members: dict[str, FamilyMember]) -> list[FamilyMember]:
    earlier = {id: [it.parent_id] if it.parent_id in members else [] for id, it in members.items()}
    chords = {it.group_id for it in members.values() if it.callback_id}
    for it in members.values():
        # Newer versions of Celery give a chord's callback the id of the group that it follows.
        if it.group_id in chords and not it.callback_id:
            it.group_id = None
        if it.callback_id in members:
            earlier[it.callback_id].append(it.id)

    def step_of(member: FamilyMember) -> int:
        if not member.step:
            # First, since events may name parents in a circle.
            member.step = 1
            member.step += max((step_of(members[id]) for id in earlier[member.id]), default=0)
        return member.step

    return sorted(members.values(), key=lambda it: (step_of(it), it.group_id or "", it.job, it.id))
