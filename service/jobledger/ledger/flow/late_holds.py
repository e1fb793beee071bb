"""Finds the holds that a run gets only when a worker meets it.

Pausing a job, or giving it a limit, rewrites none of its waiting runs. The worker that claims one
hands it back with the hold instead, and spends no attempt.
"""

import contextlib
from typing import Any

from jobledger.jobs.catalog import Job
from jobledger.ledger.core import drafts
from jobledger.ledger.core.ledger import Ledger
from jobledger.model.errors import Refusal, StoreUnavailable
from jobledger.model.run import Run


def may_be_held(ledger: Ledger, job: Job, run: Run) -> bool:
    """False for most runs, which then need neither `late_holds` nor `source_holds`."""
    options = job.options
    has_source = options.approval or run.approval or run.preview
    return bool(has_source or options.limited or ledger.pauses.of("job", job.name))


async def late_holds(ledger: Ledger, job: Job, run: Run) -> dict[str, Any]:
    """The fields with which a claimed run must be handed back. Empty if it may execute."""
    fields: dict[str, Any] = {}
    if ledger.pauses.of("job", job.name):
        # Just after a resume, holding the released runs again would shuffle them.
        with contextlib.suppress(StoreUnavailable):
            await ledger.pauses.refresh()
        if ledger.pauses.of("job", job.name):
            fields["job_paused"] = True
    if drafts.escapes_limits(job, run):
        # Parameters that no longer fit the job fail in the child, before any job code runs.
        with contextlib.suppress(Refusal):
            fields["limit_key"] = drafts.limit_key(job, ledger.keyring.opened(run).params)
    return fields
