"""Terms: the keys under which a run of format 2 is also indexed, so that filters need not scan."""

from itertools import islice

from jobledger.model.run import Run
from jobledger.model.text import digest

INDEXED_LABELS = 8
# Runs with more labels than are indexed. A search by label reads this term too.
MORE_LABELS = digest("more labels")
AWAITS_APPROVAL = digest("awaits approval")


def label_term(name: str, value: str) -> str:
    return digest("label", name, value)


def parent_term(parent_id: str) -> str:
    """The term of every run with this `parent_id`: children, reruns and rules' firings."""
    return digest("parent", parent_id)


def child_term(parent_id: str) -> str:
    """The term of the runs that this one submitted."""
    return digest("child", parent_id)


def error_term(error_group: str) -> str:
    return digest("error", error_group)


def terms(run: Run | None) -> list[str]:
    """The terms that the run is stored under."""
    if run is None or run.format < 2:
        return []
    if not (run.labels or run.parent_id or run.error_group or run.approval):
        return []
    found = [label_term(*label) for label in islice(run.labels.items(), INDEXED_LABELS)]
    if len(run.labels) > INDEXED_LABELS:
        found.append(MORE_LABELS)
    if run.parent_id is not None:
        found.append(parent_term(run.parent_id))
        if run.origin == "child":
            found.append(child_term(run.parent_id))
    if run.error_group is not None:
        found.append(error_term(run.error_group))
    if run.awaits_approval:
        found.append(AWAITS_APPROVAL)
    return found


def changed_terms(before: Run | None, after: Run) -> dict[str, bool]:
    """The terms that a write adds (True) or removes (False)."""
    if (old := terms(before)) == (new := terms(after)):
        return {}
    return {term: term in new for term in (*old, *new) if (term in old) != (term in new)}
