"""The command that seals stored secrets with the current key."""

from functools import partial
from typing import Annotated

from typer import Exit, Option

from jobledger.cli.counting import counting
from jobledger.cli.options import AsJson, Config, Store
from jobledger.cli.output import print_json, print_table
from jobledger.cli.upkeep import on_store


def reseal(
    store: Store = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Count by key, and change nothing.")] = False,
    config: Config = None,
    as_json: AsJson = False,
) -> None:
    """Seal all stored secrets with the first of secret_keys. Exits with 1 while some are not."""
    # Imported here, so that the commands that only call a service start quickly.
    from msgspec import to_builtins

    from jobledger.ledger.upkeep import reseal as resealing

    with counting("runs") as count:
        work = partial(resealing.reseal, dry_run=dry_run, progress=partial(count, "reading"))
        report = on_store(work, store=store, config=config)
    if as_json:
        print_json(to_builtins(report))
    else:
        places = {key: f"number {n}" for n, key in enumerate(report.keys, 1)}
        places |= {resealing.IN_CLEAR: ""} if resealing.IN_CLEAR in report.found else {}
        rows = [
            (key, places.get(key, "missing"), f"{report.found.get(key, 0):,}")
            for key in places | report.found
        ]
        print_table(("key", "in secret_keys", "runs found"), rows)
        if not dry_run:
            print(f"Runs sealed anew: {report.resealed:,}.")
        if report.left:
            print(f"Runs in clear or under another key than the first: {report.left:,}.")
        else:
            print("No run is in clear, or needs another key than the first.")
    raise Exit(1 if report.left else 0)
