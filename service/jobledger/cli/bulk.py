"""The command that reruns, cancels or deletes runs by filter."""

import sys
from enum import StrEnum
from typing import Annotated

from typer import Argument, Option, confirm

from jobledger.cli import filters, output
from jobledger.cli.options import DEFAULT_URL, AsJson, Token, Url
from jobledger.cli.runs import Follow, Labels, as_sent, connect, submitted
from jobledger.model.errors import JobledgerError


class Action(StrEnum):
    rerun = "rerun"
    cancel = "cancel"
    delete = "delete"


def bulk(
    action: Annotated[Action, Argument()],
    state: filters.States = None,
    job: filters.Job = None,
    origin: filters.Origin = None,
    label: Labels = None,
    parent: filters.Parent = None,
    error_group: filters.ErrorGroup = None,
    queue: filters.Queue = None,
    worker: filters.Worker = None,
    waiting_for: filters.WaitingFor = None,
    preview: filters.Preview = None,
    search: filters.Search = None,
    since: filters.Since = None,
    until: filters.Until = None,
    order: filters.Order = "created",
    dry_run: Annotated[bool, Option("--dry-run", help="Only count.")] = False,
    yes: Annotated[bool, Option("--yes", "-y", help="Do not ask.")] = False,
    follow: Follow = False,
    url: Url = DEFAULT_URL,
    token: Token = None,
    as_json: AsJson = False,
) -> None:
    """Rerun, cancel or delete the runs that fit `list`'s filters. It counts them, and asks."""
    wanted = filters.wanted(locals())
    # An unset shell variable must not widen the action.
    if "" in (since, until):
        raise JobledgerError("--since or --until is empty: give a value, or leave it out")
    client = connect(url, token)
    found = client.count_bulk(action.value, **wanted)
    skips = "".join(f", and skip {n:,} ({code})" for code, n in found.skipped.items())
    output.warn(f"this would {action} {found.count:,} run{'s' * (found.count != 1)}{skips}")
    if dry_run or not found.count:
        if as_json:
            output.print_json(as_sent(found))
        return
    if not yes:
        if not sys.stdin.isatty():
            raise JobledgerError("there is no terminal to ask on: add --yes to go ahead")
        confirm("Go ahead?", abort=True, err=True)
    submitted(client, client.bulk(action.value, as_of=found.as_of, **wanted), follow, as_json)
