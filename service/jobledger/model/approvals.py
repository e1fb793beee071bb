"""What a run's approval covers, who asked for the run, and the preview that goes with it."""

from collections.abc import Iterable

from msgspec.structs import replace

from jobledger.model.ids import derived_id
from jobledger.model.run import Approval, Run
from jobledger.model.text import NULL, digest

_MOST_ASKERS = 100


def digest_of(run: Run, approval: Approval) -> str:
    """What an approver must send: a digest of this run's parameters and of its job's source.

    Secrets enter it masked, so that none can be guessed from it. A run's parameters never change.
    """
    params = run.params if run.masked_params == NULL else run.masked_params
    return digest(run.id, str(run.created_at), bytes(params).decode(), approval.source)


def preview_id(run: Run) -> str | None:
    """The id of the preview for the run's present request for approval, if it has one."""
    if run.approval is None or not run.approval.with_preview:
        return None
    return derived_id("preview", run.id, str(run.created_at), str(run.approval.round))


def draft_preview(run: Run, id: str, now: int) -> Run:
    """Drafts the preview of a waiting run. It starts from the same checkpoint and `after`."""
    return Run(
        *(id, run.job, "approval", now),
        queue=run.queue,
        policy=replace(run.policy, exclusive=False),
        params=run.params,
        masked_params=run.masked_params,
        labels=run.labels,
        created_by=run.created_by,
        askers=run.askers,
        parent_id=run.id,
        trace=run.trace,
        priority=run.priority,
        checkpoint=run.checkpoint,
        masked_checkpoint=run.masked_checkpoint,
        limit_key=run.limit_key,
        after=run.after,
        after_failure=run.after_failure,
        awaiting=run.awaiting,
        preview=True,
    )


def named(name: str | None) -> tuple[str, ...]:
    """The identity of a token or a trusted user, as `Caller.named` has it. None has none."""
    return () if name is None else (f"name:{name}",)


def askers_of(run: Run) -> tuple[str, ...]:
    """The identities of those who asked for the run, directly or through other runs."""
    return run.askers or named(run.created_by)


def distinct(askers: Iterable[str | None]) -> tuple[str, ...]:
    """Each identity once. Of very many, the first half of the limit and the last half."""
    found = tuple(dict.fromkeys(filter(None, askers)))
    half = _MOST_ASKERS // 2
    return found if len(found) <= _MOST_ASKERS else found[:half] + found[-half:]
