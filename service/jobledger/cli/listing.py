"""The command that lists and searches runs."""

from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option

from jobledger.cli import filters, output
from jobledger.cli.counting import counting
from jobledger.cli.options import DEFAULT_URL, AsJson, Token, Url
from jobledger.cli.runs import Labels, as_sent, connect, state_of, took
from jobledger.model import limits

if TYPE_CHECKING:
    from jobledger.client import Run

# The exit status of a command that Ctrl-C has stopped.
_INTERRUPTED = 130


def list_(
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
    limit: Annotated[int, Option(min=1, help="The most runs to show.")] = 20,
    url: Url = DEFAULT_URL,
    token: Token = None,
    as_json: AsJson = False,
) -> None:
    """List runs, newest first."""
    wanted = filters.wanted(locals())
    client, cursor, scanned = connect(url, token), None, 0
    runs: list[Run] = []
    try:
        with counting("runs") as count:
            while len(runs) < limit:
                size = min(limit - len(runs), limits.BATCH_ITEMS)
                page = client.page_of_runs(size, cursor, **wanted)
                runs, cursor, scanned = runs + page.items, page.next_cursor, scanned + page.scanned
                if cursor is None:
                    break
                count(f"searched back to {output.local_time(page.scanned_to)}", scanned)
    except KeyboardInterrupt:
        # Before the first page there is no cursor, and a null one would say "this is all".
        if cursor is not None:
            _show(runs, cursor, as_json)
        output.warn(f"stopped after {scanned:,} runs: older ones were not searched")
        raise Exit(_INTERRUPTED) from None
    _show(runs, cursor, as_json)


def _show(runs: list["Run"], cursor: str | None, as_json: bool) -> None:
    if as_json:
        output.print_json({"items": list(map(as_sent, runs)), "next_cursor": cursor})
    elif runs:
        rows = (
            (
                *(it.id, it.job, state_of(it), output.local_time(it.created_at), took(it)),
                it.waiting_for and it.waiting_for.kind,
            )
            for it in runs
        )
        output.print_table(("ID", "JOB", "STATE", "CREATED", "TOOK", "WAITING FOR"), rows)
    elif cursor is None:
        output.warn("no runs")
