"""Sorts failed runs into error groups: the failures of one job that have the same cause.

A run keeps the id that it was given, so a later change to these rules moves no stored run.
"""

import re
from operator import attrgetter
from typing import NamedTuple

from msgspec.structs import replace

from jobledger.model.run import Error, Run
from jobledger.model.text import digest

_FRAME = re.compile(r'^ +File "(.*)", line \d+, in (.+)(?:\n {4}(.+))?', re.MULTILINE)
_GROUP_MARGIN = re.compile(r"^ *\| ?", re.MULTILINE)
_FIRST_MEMBER, _ANY_MEMBER = "+-+---------------- 1 ----------------", "+----------------"
_LIBRARY = re.compile(r"(site|dist)-packages/|/lib/python\d|/Lib/|^<")
_VARIABLE = re.compile(
    r"""(?<!\w)'[^']*'|"[^"]*"|`[^`]*`"""  # quoted values
    r"|=\([^)]*\)"  # a key's value, as PostgreSQL shows it
    r"|\b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b"  # UUIDs
    r"|[\w.+-]+@[\w.-]+"  # mail addresses and Celery's workers
    r"|-?[\w-]*\d[\w.:-]*",  # numbers, times, and words with a digit
    re.IGNORECASE,
)
_LIST = re.compile(r"\?(?:[ ,]+\?)+")
_MESSAGE_CHARACTERS = 300
_cause = attrgetter("state", "job", "reason", "error")


class _Frame(NamedTuple):
    """One frame of a traceback."""

    path: str
    function: str
    code: str

    @property
    def place(self) -> tuple[str, str]:
        """Without the folder and the line number, which change with every deploy."""
        return self.path.rpartition("/")[2], self.function


def error_group(run: Run) -> str | None:
    """The id of the run's group, in a store of any format. None unless a real run has failed."""
    return run.error_group or derive_group(run)


def regrouped(before: Run | None, after: Run) -> Run:
    """`after` with its group's id, which changes only if its failure does."""
    if before is not None and before.error_group and _cause(before) == _cause(after):
        return after
    group = derive_group(after)
    return after if group == after.error_group else replace(after, error_group=group)


def derive_group(run: Run) -> str | None:
    """The id that today's rules give: from the job, the error's type, and its place or message."""
    if run.state != "failed" or run.preview:
        return None
    error = run.error or Error("", "")
    # A time limit strikes wherever the job happens to be.
    frames = _frames(error.traceback or "") if run.reason in (None, "error") else []
    if not frames:
        return digest(run.job, error.type, _without_values(error.message))
    # A library raises from one line for all its callers, so the job's own line counts too.
    own = next((it for it in reversed(frames) if not _LIBRARY.search(it.path)), frames[-1])
    return digest(run.job, error.type, *frames[-1].place, *own.place, own.code)


def _frames(traceback: str) -> list[_Frame]:
    """The frames of a Python traceback's last exception, or of a group's first, innermost last."""
    member = traceback.rpartition(_FIRST_MEMBER)[2].partition(_ANY_MEMBER)[0]
    last = member.rpartition("Traceback (most recent call last):")[2]
    found = _FRAME.findall(_GROUP_MARGIN.sub("", last))
    return [
        _Frame(path.replace("\\", "/"), name.strip(), code.strip()) for path, name, code in found
    ]


def _without_values(message: str) -> str:
    first_line = message.strip()[:_MESSAGE_CHARACTERS].partition("\n")[0]
    return _LIST.sub("?", _VARIABLE.sub("?", first_line))
