"""The commands that look after a store: prune, backfill and doctor."""

import math
import sys
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

from typer import Argument, BadParameter, Exit, Option

from jobledger.cli.options import AsJson, Config, Store
from jobledger.cli.output import local_time, plain, print_table, warn
from jobledger.cli.pausing import since

if TYPE_CHECKING:
    from jobledger.ledger.core.ledger import Ledger
    from jobledger.ledger.insight.doctor import Outlook

T = TypeVar("T")


def _above_zero(days: float | None) -> float | None:
    if days is not None and not 0 < days < math.inf:
        raise BadParameter("it must be a number of days above 0")
    return days


def prune(
    store: Store = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Count, and delete nothing.")] = False,
    days: Annotated[
        float | None,
        Option(metavar="N", callback=_above_zero, help="Instead of event_retention_days."),
    ] = None,
    run_days: Annotated[
        float | None,
        Option(
            metavar="N",
            callback=_above_zero,
            help="Delete every executed run that finished N days ago, whatever its retention.",
        ),
    ] = None,
    cutoff: Annotated[
        str | None, Option(help="From a dry run: leave what has grown old enough since that.")
    ] = None,
    config: Config = None,
    as_json: AsJson = False,
) -> None:
    """Delete what has expired or left its retention window, and exit."""
    # Imported here, so that the commands that only call a service start quickly.
    from jobledger.ledger.core.audit import local_user
    from jobledger.ledger.core.retention import Windows
    from jobledger.ledger.upkeep import prune as pruning

    async def one_pass(ledger: "Ledger") -> pruning.Pruned:
        if not as_json:
            given = {"event_retention_days": days, "run_retention_days": run_days}
            windows = replace(Windows.of(ledger.settings), **{k: v for k, v in given.items() if v})
            print(f"retention windows {windows}", flush=True)
        sweep = partial(
            pruning.prune,
            ledger,
            event_days=days,
            run_days=run_days,
            cutoff=cutoff,
            by=local_user(),
        )
        with _progress_bar("counting" if dry_run else "pruning") as show:
            total = None
            if sys.stderr.isatty() and not dry_run:
                total = (await sweep(dry_run=True)).deleted.total
            return await sweep(dry_run=dry_run, progress=lambda done: show(done, total))

    report = on_store(one_pass, store=store, config=config)
    if as_json:
        _print_view(report)
    else:
        heading = "would delete" if dry_run else "deleted"
        print_table(("kind", heading), asdict(report.deleted).items())
        if report.unfinished_runs:
            warn(f"reported runs among them that have not ended: {report.unfinished_runs:,}")
        if dry_run and report.deleted.total:
            warn(f"to delete this and nothing newer, replace --dry-run by --cutoff {report.cutoff}")


def backfill(
    store: Store = None,
    kubeconfig: Annotated[
        Path | None,
        Option(metavar="FILE", help="The cluster.", show_default="in-cluster credentials"),
    ] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Read, and store nothing.")] = False,
    limit: Annotated[
        int | None, Option(metavar="N", min=1, help="The most runs.", show_default="all")
    ] = None,
    run_id: Annotated[
        str | None, Option(metavar="ID", help="Only this run, even if it is unavailable.")
    ] = None,
    config: Config = None,
    as_json: AsJson = False,
) -> None:
    """Fill in the container times that finished runs lack. Exits with 1 if a read failed."""
    from jobledger.ledger.upkeep import backfill as filling

    async def one_pass(ledger: "Ledger") -> filling.Backfilled:
        with _progress_bar("backfilling") as show:
            return await filling.backfill(
                ledger, dry_run=dry_run, limit=limit, run_id=run_id, progress=show
            )

    report = on_store(one_pass, store=store, config=config, kubeconfig=kubeconfig)
    if as_json:
        _print_view(report)
    else:
        names = ("filled", "unavailable", "failed", "running", "remaining")
        heading = "runs (dry run)" if dry_run else "runs"
        print_table(("outcome", heading), [(name, getattr(report, name)) for name in names])
        for error in report.errors:
            warn(f"error: {error}")
    raise Exit(1 if report.failed else 0)


def doctor(
    store: Store = None,
    read_all: Annotated[
        bool, Option("--read-all", help="Check every record and log line, not only the newest.")
    ] = False,
    config: Config = None,
    as_json: AsJson = False,
) -> None:
    """Show what the store holds and how it grows. Exits with 1 if there is a warning."""
    from jobledger.ledger.insight.doctor import check_up

    report = on_store(partial(check_up, read_all=read_all), store=store, config=config)
    if as_json:
        _print_view(report)
    else:
        headings = ("kind", "rows", "size", "oldest", "window", "rows a day", "outlook")
        print_table(headings, map(_row, report.kinds))
        print()
        if report.format.notice:
            print(f"note: {report.format.notice}")
        for it in report.paused:
            print(plain(f'paused: {it.kind} "{it.name}" {since(it)}'))
        for warning in report.warnings:
            print(plain(f"warning: {warning.message} [{warning.name}]"))
        for warning in report.acknowledged:
            print(plain(f"acknowledged: {warning.name}"))
        if report.ok:
            print("All is well." if any(it.usage.rows for it in report.kinds) else "It is empty.")
    raise Exit(0 if report.ok else 1)


def discard(
    id: Annotated[str, Argument(help="As `doctor` names it.")],
    store: Store = None,
    config: Config = None,
) -> None:
    """Remove a run or small record that cannot be decoded. One that can is refused."""
    from jobledger.ledger.upkeep import discard as discarding

    kind = on_store(partial(discarding.discard, id=id), store=store, config=config)
    print(f"Removed the unreadable {kind} {id}.")


def _row(it: "Outlook") -> tuple[str | None, ...]:
    from rich.filesize import decimal

    usage, days, outlook = it.usage, it.usage.retention_days, None
    if it.projected_rows is not None:
        size = it.projected_bytes
        amount = f"{it.projected_rows:,} rows" if size is None else decimal(size)
        outlook = f"levels at {amount}" if it.levels_off else f"{amount} in a year"
    return (
        # A part of the row above.
        usage.kind if usage.bytes is not None else f"  {usage.kind.removesuffix('_runs')}",
        f"{usage.rows:,}",
        None if usage.bytes is None else decimal(usage.bytes),
        local_time(usage.oldest)[:10] if usage.oldest else None,
        f"{days:g} d" if days else "off",
        None if it.rows_per_day is None else f"{it.rows_per_day:,.{int(it.rows_per_day < 10)}f}",
        outlook,
    )


def on_store(work: Callable[["Ledger"], Awaitable[T]], **flags: Any) -> T:
    import uvloop

    from jobledger.config.deployment import without_jobs
    from jobledger.config.settings import load_settings
    from jobledger.ledger.core.ledger import open_ledger

    async def run() -> T:
        async with open_ledger(without_jobs(load_settings(**flags))) as ledger:
            return await work(ledger)

    return uvloop.run(run())


@contextmanager
def _progress_bar(what: str) -> Iterator[Callable[[int, int | None], None]]:
    """Gives a function of (done, total). The bar shows only on a terminal."""
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    hidden = not sys.stderr.isatty()
    with Progress(*columns, console=Console(stderr=True), transient=True, disable=hidden) as bar:
        task = bar.add_task(what, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)


def _print_view(view: object) -> None:
    from jobledger.model import codec

    print(codec.encode(view).decode(), flush=True)


COMMANDS = (prune, backfill, doctor, discard)
