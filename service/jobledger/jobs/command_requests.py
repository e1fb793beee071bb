"""Lets a command save checkpoints, report progress and snooze, by writing lines to a pipe.

docs/how-to/resume-long-jobs.md describes the lines.
"""

import contextlib
import fcntl
import json
import os
import threading
from typing import Self

from jobledger.jobs.context import Context, Snooze, Suspended
from jobledger.model import limits

# Written after the command has ended. The pipe's end may never come, if it left a daemon.
_END = b"\0\n"
# A shell script may use the descriptors below this one for itself.
_LOWEST_DESCRIPTOR = 10


class CommandRequests:
    """Passes a command's requests to its context while the `with` block runs."""

    def __init__(self, ctx: Context) -> None:
        # What the attempt ends with, whatever the command's exit status.
        self.ending: BaseException | None = None
        self._ctx = ctx
        self._requests, self._their_requests = _pipe()
        self._their_answers, self._answers = _pipe()
        # A command that never reads its answers must not block the thread.
        os.set_blocking(self._answers, False)
        self.descriptors = self._their_requests, self._their_answers
        self._thread = threading.Thread(target=self._serve, daemon=True)

    @property
    def environment(self) -> dict[str, str]:
        saved = "" if self._ctx.checkpoint is None else self._ctx.checkpoint
        return {
            "JOBLEDGER_CHECKPOINT": saved if isinstance(saved, str) else json.dumps(saved),
            "JOBLEDGER_PREVIEW": "1" if self._ctx.preview else "",
            "JOBLEDGER_REQUEST": f"/dev/fd/{self._their_requests}",
            "JOBLEDGER_ANSWER": f"/dev/fd/{self._their_answers}",
        }

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        os.write(self._their_requests, b"\n" + _END)
        self._thread.join()
        for descriptor in (*self.descriptors, self._answers):
            os.close(descriptor)

    def _serve(self) -> None:
        with os.fdopen(self._requests, "rb") as lines:
            while (line := lines.readline(2 * limits.CHECKPOINT_BYTES)) != _END:
                verb, _, rest = line.rstrip(b"\r\n").partition(b" ")
                try:
                    self._perform(verb, rest)
                except (Exception, Suspended) as ending:
                    self.ending = self.ending or ending
                if verb == b"save":
                    with contextlib.suppress(BlockingIOError):
                        os.write(self._answers, b"stop\n" if self.ending else b"ok\n")

    def _perform(self, verb: bytes, rest: bytes) -> None:
        match verb, rest.split():
            case b"save", _ if b"\0" not in rest:
                self._ctx.save(rest.decode())
            case b"progress", [_] | [_, _] as numbers:
                self._ctx.progress(*map(float, numbers))
            case b"snooze", [seconds]:
                raise Snooze(float(seconds))
            case b"", []:
                pass
            case _:
                raise ValueError(
                    f"the command wrote {(verb + b' ' + rest)[:50]!r} to JOBLEDGER_REQUEST: "
                    "write `save TEXT`, `progress DONE [TOTAL]` or `snooze SECONDS`"
                )


def _pipe() -> tuple[int, int]:
    low = os.pipe()
    read, write = (fcntl.fcntl(it, fcntl.F_DUPFD_CLOEXEC, _LOWEST_DESCRIPTOR) for it in low)
    for descriptor in low:
        os.close(descriptor)
    return read, write
