"""The commands that move history: between stores, and in from other systems."""

import asyncio
from typing import TYPE_CHECKING, Annotated, get_args

from typer import Exit, Option

from jobledger.cli.counting import counting
from jobledger.cli.options import AsJson, Config
from jobledger.cli.output import print_json, print_table, warn

if TYPE_CHECKING:
    from jobledger.ledger.history.migrate import Migration

DryRun = Annotated[bool, Option("--dry-run", help="Count what would be written; write nothing.")]
Prefix = Annotated[
    str | None, Option(metavar="NAME", help="The deployment in --store.", show_default="jobledger")
]


def migrate(
    to: Annotated[
        str,
        Option(
            metavar="URL_OR_FILE",
            envvar="JOBLEDGER_MIGRATE_TO",
            help="The target: a store, or a backup (.jsonl or .jsonl.gz).",
        ),
    ],
    store: Annotated[
        str | None,
        Option(
            metavar="URL_OR_FILE",
            help="The source: a store or a backup.",
            show_default="sqlite:///jobledger.db",
        ),
    ] = None,
    store_prefix: Prefix = None,
    to_prefix: Annotated[
        str | None,
        Option(metavar="NAME", help="The deployment in --to.", show_default="as in --store"),
    ] = None,
    dry_run: DryRun = False,
    as_json: AsJson = False,
    config: Config = None,
) -> None:
    """Copy everything to another store, or to or from a backup, and compare both sides."""
    from jobledger.config.settings import load_settings
    from jobledger.ledger.core import system_clock
    from jobledger.ledger.history import migrate as moving

    settings = load_settings(store=store, store_prefix=store_prefix, config=config)
    to_prefix = load_settings(store_prefix=to_prefix or store_prefix, config=config).store_prefix
    source, target = (
        moving.place(settings.store, settings.store_prefix),
        moving.place(to, to_prefix),
    )
    with counting("records") as progress:
        done = asyncio.run(
            moving.migrate(source, target, system_clock, dry_run=dry_run, progress=progress)
        )
    _report_migration(done, as_json)


def _report_migration(done: "Migration", as_json: bool) -> None:
    from jobledger.ledger.history.comparing import Kind, Verdict

    before, after = done.before.counts, done.after
    columns: dict[str, Verdict] = {
        "copied": "missing",
        "already_there": "same",
        "expired": "expired",
    }
    counts = {
        name: {kind: before[kind, verdict] for kind in get_args(Kind)}
        for name, verdict in columns.items()
    }
    differences = after.differences if after else done.before.conflicts
    examples = after.first_differences if after else []
    if as_json:
        print_json(
            {"dry_run": not after, **counts, "differences": differences, "examples": examples}
        )
    else:
        print_table(
            ("", "copied" if after else "to copy", "already there", "expired"),
            ((k.replace("_", " "), *(it[k] for it in counts.values())) for k in get_args(Kind)),
        )
        for example in examples:
            warn(example)
        if after:
            print(f"Differences: {differences}." if differences else "Both sides are the same.")
        else:
            print(f"Dry run: nothing was written. Differences that would remain: {differences}.")
    if differences:
        raise Exit(1)


COMMANDS = (migrate,)
