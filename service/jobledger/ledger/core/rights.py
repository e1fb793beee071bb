"""Decides which runs a caller may see or act on. Use cases ask here.

A job on which the caller has no right at all answers as if it did not exist. One on which the
caller has some right, but not the one that is needed, answers with a refusal.
"""

from msgspec import Struct, json

from jobledger.config.tokens import Caller, Scope
from jobledger.ledger.core.ledger import Ledger, run_not_found
from jobledger.model import approvals, text
from jobledger.model.builtin import BULK_JOB
from jobledger.model.errors import Forbidden
from jobledger.model.indexes import Tally
from jobledger.model.run import Run
from jobledger.model.unreadable import Unreadable


class _Author(Struct):
    identity: str | None


class _BulkParams(Struct):
    author: _Author


def require(caller: Caller, scope: Scope, job: str) -> None:
    """Raises `Forbidden` unless the caller has the scope on this job."""
    if not caller.may(scope, job):
        raise Forbidden(
            "job_not_allowed",
            f'"{caller.signature}" lacks the scope "{scope}" on the job "{text.name(job)}": '
            "GET /v1/me lists the jobs that each scope applies to",
        )


def require_all(caller: Caller, scope: Scope, what: str) -> None:
    """Raises `Forbidden` unless the caller has the scope on every job."""
    if not caller.may_all(scope):
        raise Forbidden(
            "all_jobs_needed",
            f'{what} cannot be limited to some jobs, and "{caller.signature}" lacks the scope '
            f'"{scope}" on all of them: use a token without `jobs`',
        )


def allows(caller: Caller, scope: Scope, run: Run) -> bool:
    """Whether the caller has the scope on the run. A bulk run also belongs to its author."""
    return caller.may(scope, run.job) or (_is_own_bulk_run(caller, run) and scope in caller.scopes)


def sees(caller: Caller, run: Run) -> bool:
    """Whether the run exists for the caller."""
    return caller.knows(run.job) or _is_own_bulk_run(caller, run)


def submitted(caller: Caller, run: Run) -> bool:
    """Whether the run is the caller's own. Its name is not enough, since a JWT may have any."""
    return run.created_by == caller.name and caller.identity in approvals.askers_of(run)


async def get_run(ledger: Ledger, caller: Caller, scope: Scope, run_id: str) -> Run:
    """Reads a run that the caller has named, and checks that the caller has the scope on it."""
    try:
        run = await ledger.get(run_id)
    except Unreadable:
        # Nobody can tell whose it is.
        if caller.may_all(scope):
            raise
        raise run_not_found(run_id) from None
    if not allows(caller, scope, run):
        if not sees(caller, run):
            raise run_not_found(run_id)
        require(caller, scope, run.job)
    return run


async def tallies(ledger: Ledger, caller: Caller) -> dict[Tally, int]:
    """The store's counts of runs, for the jobs that the caller may read."""
    found = await ledger.store.tally()
    return {tally: count for tally, count in found.items() if caller.may("read", tally.job)}


def _is_own_bulk_run(caller: Caller, run: Run) -> bool:
    if run.job != BULK_JOB or not run.executed:
        return False
    return json.decode(run.params, type=_BulkParams).author.identity == caller.identity
