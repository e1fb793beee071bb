"""Follows the store's format while a process runs, and refuses what that format does not allow."""

from dataclasses import dataclass
from typing import Any, cast

from jobledger.ledger.core.metrics import Metrics
from jobledger.ledger.core.views import View
from jobledger.model.errors import Conflict, StoreUnavailable
from jobledger.model.times import SECOND, Clock
from jobledger.model.upgrades import UPGRADE_COMMAND, UPGRADE_KEY
from jobledger.ports.schema import FORMAT_VERSION
from jobledger.ports.store import Store

# No write starts on an older reading of the format than this.
TRUSTED_SECONDS = 5
# A service reads it a little more often, so that its writes need not.
POLL_SECONDS = 4

_WRITES = ("commit", "claim", "purge", "append_logs", "append_events", "prune_events")


@dataclass(slots=True)
class Format(View):
    """The store's storage format, and whether an upgrade is due."""

    store: int
    """The store's storage format."""
    understood: int
    """The newest format that this process understands."""
    status: str
    """current, upgrade_due, upgrade_unfinished or store_newer. More may come."""
    notice: str | None
    """What to do about it. Null if it is current."""


class StoreFormat:
    """The store's format as this process last read it."""

    def __init__(self, store: Store, clock: Clock, metrics: Metrics) -> None:
        self._store = store
        self._clock = clock
        self._read_at = 0
        self.number = 1
        self.indexes_built = False
        metrics.gauge("store_format", "The store's format.").set_function(lambda: self.number)
        metrics.gauge("understood_format", "The newest format known here.").set(FORMAT_VERSION)
        pending = metrics.gauge("upgrade_pending", "1 if an upgrade is due or unfinished.")
        pending.set_function(lambda: not self.indexes_built)

    async def refresh(self) -> None:
        asked_at = self._clock()
        number = await self._store.get_format()
        # In this order, since `upgrade` writes its record before it raises the format.
        built = number > 1 and await self._store.get_records([UPGRADE_KEY]) == [None]
        self.number, self.indexes_built = max(self.number, number), built
        self._read_at = asked_at

    def is_trusted(self) -> bool:
        """Whether the format was read a moment ago, and is one that this process may write."""
        is_fresh = abs(self._clock() - self._read_at) <= TRUSTED_SECONDS * SECOND
        return is_fresh and self.number <= FORMAT_VERSION

    async def check_writable(self) -> None:
        """Raises if the store has become newer than this process."""
        if self.number <= FORMAT_VERSION and not self.is_trusted():
            await self.refresh()
        if self.number > FORMAT_VERSION:
            raise StoreUnavailable(self.view().notice)

    def guarded(self) -> Store:
        """The store, with `check_writable` before every write."""
        return cast(Store, _GuardedStore(self._store, self))

    def require(self, what: str) -> None:
        if self.number < FORMAT_VERSION:
            raise upgrade_needed(what, self.number)

    async def confirm(self, what: str) -> None:
        """As `require`, but reads the format again before refusing, since it may have risen."""
        if self.number < FORMAT_VERSION:
            await self.refresh()
        self.require(what)

    def view(self) -> Format:
        status, notice = "current", None
        if self.number > FORMAT_VERSION:
            status = "store_newer"
            notice = (
                f"the store now has format {self.number}, which is newer than this jobledger's "
                f"format {FORMAT_VERSION}, so this process writes nothing: upgrade jobledger"
            )
        elif self.number < FORMAT_VERSION:
            status = "upgrade_due"
            notice = (
                f"the store has format {self.number}, so the features of format {FORMAT_VERSION} "
                f"are off: once no process of the older jobledger is left, run `{UPGRADE_COMMAND}`"
            )
        elif not self.indexes_built:
            status = "upgrade_unfinished"
            notice = (
                "older runs are not yet in the store's new indexes, so filters are slow: "
                f"unless it is running now, run `{UPGRADE_COMMAND}`"
            )
        return Format(self.number, FORMAT_VERSION, status, notice)


def upgrade_needed(what: str, found: int) -> Conflict:
    return Conflict(
        "upgrade_needed",
        f"{what} needs storage format {FORMAT_VERSION}, and the store has format {found}: "
        f"stop every process of the older jobledger, then run `{UPGRADE_COMMAND}`",
    )


class _GuardedStore:
    """Wraps a store, and checks its format before each write."""

    def __init__(self, store: Store, store_format: StoreFormat) -> None:
        self._store = store
        self._format = store_format

    def __getattr__(self, name: str) -> Any:
        member = getattr(self._store, name)

        async def checked(*args: Any, **named: Any) -> Any:
            if not self._format.is_trusted():
                await self._format.check_writable()
            return await member(*args, **named)

        setattr(self, name, checked if name in _WRITES else member)
        return getattr(self, name)
