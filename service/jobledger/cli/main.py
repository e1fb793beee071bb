"""The commands, and what a user's mistake looks like: one line, and no traceback."""

import sys
from importlib.metadata import version
from typing import Annotated

import typer

from jobledger.cli import (
    approving,
    audit,
    automations,
    bulk,
    celery_tasks,
    children,
    history,
    listing,
    lookups,
    monitors,
    pausing,
    reseal,
    runs,
    serve,
    trends,
    upgrade,
    upkeep,
    workers,
)
from jobledger.cli.output import warn
from jobledger.model.errors import JobledgerError

# 1 is for a run that did not succeed, or a check that found something.
MISTAKE = 2

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)

for panel, commands in {
    "Start the service": (serve.serve, serve.worker),
    "Call a service": (
        runs.run,
        runs.status,
        runs.logs,
        listing.list_,
        trends.overview,
        trends.errors,
        trends.trends,
        children.children,
        runs.cancel,
        runs.rerun,
        bulk.bulk,
        approving.approve,
        approving.reject,
        pausing.pause,
        pausing.resume,
        pausing.queues,
        workers.workers,
        workers.control,
        celery_tasks.send,
        celery_tasks.family,
        automations.automations,
        runs.release,
        runs.manifest,
        lookups.guards,
        lookups.schedules,
        monitors.monitors,
        audit.audit,
        lookups.whoami,
    ),
    "Work on a store": (*upkeep.COMMANDS, upgrade.upgrade, reseal.reseal, *history.COMMANDS),
}.items():
    for command in commands:
        app.command(command.__name__.rstrip("_"), rich_help_panel=panel)(command)
# It reads its own arguments.
app.command(
    "exec",
    rich_help_panel="Call a service",
    add_help_option=False,
    context_settings={"allow_extra_args": True, "ignore_unknown_options": True},
)(monitors.exec_)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"jobledger {version('jobledger')}")
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show it.")
    ] = False,
) -> None:
    """Runs jobs and keeps a bounded, truthful record of every run."""


def main() -> None:
    try:
        app()
    except JobledgerError as error:
        warn(f"error: {error}")
        sys.exit(MISTAKE)
