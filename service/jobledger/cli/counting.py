"""Shows a progress counter for work of unknown length, on a terminal or in a log."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from jobledger.cli.output import warn

_TERMINAL_SECONDS = 0.1
_LOG_SECONDS = 5


@contextmanager
def counting(unit: str) -> Iterator[Callable[[str, int], None]]:
    """Gives a function that takes the name of a step and its count so far."""
    from rich.console import Console

    terminal = sys.stderr.isatty()
    pause = _TERMINAL_SECONDS if terminal else _LOG_SECONDS
    shown_at = time.monotonic()
    with Console(stderr=True, force_terminal=terminal).status("starting") as status:
        show = status.update if terminal else warn

        def count(step: str, done: int) -> None:
            nonlocal shown_at
            if (now := time.monotonic()) - shown_at >= pause:
                shown_at = now
                show(f"{step}: {done:,} {unit}")

        yield count
