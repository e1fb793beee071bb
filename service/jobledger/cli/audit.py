"""The command that prints the audit list."""

import json
from itertools import islice
from typing import Annotated

from typer import Option

from jobledger.cli import filters, output
from jobledger.cli.options import DEFAULT_URL, AsJson, Token, Url
from jobledger.cli.runs import as_sent, connect, with_zone


def audit(
    by: Annotated[str | None, Option(metavar="NAME", help="Only what this caller did.")] = None,
    action: Annotated[str | None, Option(help="Such as queue.pause, or queue.")] = None,
    since: filters.Since = None,
    until: filters.Until = None,
    limit: Annotated[int, Option(min=1, help="The most entries to show.")] = 50,
    url: Url = DEFAULT_URL,
    token: Token = None,
    as_json: AsJson = False,
) -> None:
    """List who deleted, pruned, released, paused, commanded or upgraded what, newest first."""
    client = connect(url, token)
    entries = client.audit(by=by, action=action, since=with_zone(since), until=with_zone(until))
    found = list(islice(entries, limit))
    if as_json:
        output.print_json({"items": list(map(as_sent, found))})
    elif found:
        rows = (
            (
                *(output.local_time(it.time), it.by, it.action, it.target, it.job, it.reason),
                json.dumps(it.detail, ensure_ascii=False) if it.detail else None,
            )
            for it in found
        )
        output.print_table(("TIME", "BY", "ACTION", "TARGET", "JOB", "REASON", "DETAIL"), rows)
    else:
        output.warn("no entries")
