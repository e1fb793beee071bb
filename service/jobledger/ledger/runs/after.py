"""Checks a submit's `after`: the runs that must end before the new one starts."""

from collections.abc import Sequence

from msgspec import Raw, json
from msgspec.structs import replace

from jobledger.config.tokens import Caller
from jobledger.ledger.core import rights
from jobledger.ledger.core.arrivals import await_arrival
from jobledger.ledger.core.ledger import Ledger
from jobledger.model import limits, text
from jobledger.model.errors import FieldError, Invalid, TooLarge
from jobledger.model.ids import foreign_id
from jobledger.model.run import Awaiting, Run

# The runs are read whole, and each may be large.
_AT_ONCE = 100


def listed(ids: Sequence[str]) -> Raw:
    """The ids as a run keeps them. A reported run may be named by its sender's id."""
    if len(ids) > limits.AFTER_RUNS:
        raise TooLarge(
            "too_many_items",
            f"after: it names {len(ids):,} runs, and the limit is {limits.AFTER_RUNS:,}",
        )
    return Raw(json.encode([foreign_id(id) for id in ids])) if ids else text.NULL


async def with_awaiting(ledger: Ledger, caller: Caller, draft: Run) -> Run:
    """The draft, waiting for those in its `after` that have not ended as it needs them to.

    An unknown id is refused. A run that has already failed is left to the sweep, like any other.
    """
    ids: list[str] = text.parse_json(draft.after)
    await await_arrival(ledger.store, *ids)
    ended = 0
    for first in range(0, len(ids), _AT_ONCE):
        runs = await ledger.store.get_runs(ids[first : first + _AT_ONCE], ledger.clock())
        for position, run in enumerate(runs, first):
            if run is None or not rights.sees(caller, run):
                message = f'there is no run "{ids[position]}": it never existed, or is gone'
                field = FieldError(f"after.{position}", message)
                raise Invalid("unknown_run", f"after: {message}", fields=[field])
            if run.preview and not draft.preview:
                message = f"run {run.id} is a preview, and only a preview can wait for one"
                field = FieldError(f"after.{position}", message)
                raise Invalid("after_preview", f"after: {message}", fields=[field])
            if run.state == "succeeded" or (run.finished and draft.after_failure == "run"):
                ended |= 1 << position
    awaiting = Awaiting(len(ids), f"{ended:x}")
    return replace(draft, awaiting=awaiting if awaiting.left else None)
