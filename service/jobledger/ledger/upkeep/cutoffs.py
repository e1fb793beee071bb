"""A prune's cutoff: a token with which a prune deletes no more than an earlier one counted.

It holds the time from which ages were measured, and a digest of the windows that were applied.
"""

import re
from dataclasses import astuple

from jobledger.ledger.core.retention import Windows
from jobledger.model.errors import Conflict, FieldError, Invalid
from jobledger.model.text import digest

_FORM = re.compile(r"([0-9]{1,16})-([0-9a-f]{8})")


def cutoff_of(time: int, windows: Windows, run_days: float | None) -> str:
    days = (*astuple(windows), run_days or 0)
    return f"{time}-{digest(*(repr(float(it)) for it in days))[:8]}"


def time_of(cutoff: str, windows: Windows, run_days: float | None) -> int:
    """Reads a cutoff's time. It refuses one that was made for other windows."""
    if (parts := _FORM.fullmatch(cutoff)) is None:
        error = FieldError("cutoff", "is not the cutoff of a dry run: make one, and copy it")
        raise Invalid("invalid_cutoff", f"{error.field}: {error.message}", fields=[error])
    if cutoff_of(time := int(parts[1]), windows, run_days) != cutoff:
        raise Conflict(
            "windows_changed",
            "the retention windows are not those of the dry run, so nothing was deleted: "
            "give the same days, or make a new dry run",
        )
    return time
