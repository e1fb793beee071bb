"""The commands that list guards, schedules and the caller's rights."""

from itertools import islice
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from jobledger.cli import output
from jobledger.cli.options import DEFAULT_URL, AsJson, Token, Url
from jobledger.cli.output import local_time
from jobledger.cli.runs import as_sent, connect

if TYPE_CHECKING:
    from jobledger.client.answers import Guard, Schedule


def guards(
    key: Annotated[str | None, Argument(help="Only this key.")] = None,
    limit: Annotated[int, Option(min=1, help="The most keys to show.")] = 50,
    url: Url = DEFAULT_URL,
    token: Token = None,
    as_json: AsJson = False,
) -> None:
    """List the run-once keys that were used, newest first, with who released them and why."""
    found = list(islice(connect(url, token).guards(key), limit + 1))
    if len(found) > limit:
        output.warn(f"these are the newest {limit}: raise --limit for more")
        found.pop()
    if as_json:
        return output.print_json({"items": list(map(as_sent, found))})
    titles = ("KEY", "JOB", "OUTCOME", "CAN RUN", "WHEN", "BY", "RUN", "RELEASES")
    return output.print_table(titles, map(_guard_row, found))


def schedules(url: Url = DEFAULT_URL, token: Token = None, as_json: AsJson = False) -> None:
    """List the schedules, with their last, next and skipped ticks."""
    found = list(connect(url, token).schedules())
    if as_json:
        return output.print_json({"items": list(map(as_sent, found))})
    titles = ("SCHEDULE", "JOB", "WHEN", "ZONE", "LAST", "NEXT", "SKIPPED")
    return output.print_table(titles, map(_schedule_row, found))


def whoami(url: Url = DEFAULT_URL, token: Token = None, as_json: AsJson = False) -> None:
    """Show the name and the rights that the service gives your token or JWT."""
    me = connect(url, token).me()
    if as_json:
        return output.print_json(as_sent(me))
    rows = [(me.name, *map(", ".join, (it.scopes, it.jobs, it.approves))) for it in me.grants]
    return output.print_table(("NAME", "SCOPES", "JOBS", "APPROVES"), rows)


def _guard_row(it: "Guard") -> tuple[object, ...]:
    releases = "\n".join(f"{local_time(r.time)} by {r.by}: {r.reason}" for r in it.releases)
    can_run = "yes" if it.released else "no"
    used = local_time(it.created_at), it.created_by, it.run_id
    return it.key, it.job, it.outcome or "unfinished", can_run, *used, releases


def _schedule_row(it: "Schedule") -> tuple[object, ...]:
    when = it.schedule + (f" (day fields: {it.days_match})" if it.days_match else "")
    skipped = (skip := it.skipped) and (
        f"{skip.count:,}{'+' if skip.at_least else ''}, last {local_time(skip.last_tick)}"
        f" ({skip.reason})"
    )
    ticks = local_time(it.last_tick), local_time(it.next_tick)
    return it.name, it.job, when, it.timezone, *ticks, skipped
