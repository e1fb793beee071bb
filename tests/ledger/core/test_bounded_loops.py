"""A store that forgets a write ends a migration or an upgrade with an error, and not in a loop."""

import pytest

from jobledger.ledger.core import conflicts, migrations
from jobledger.ledger.upkeep import upgrade
from jobledger.model.errors import StoreRefused
from jobledger.ports.schema import Version
from tests.stores import on_sqlite


class ForgetfulSchema:
    name, steps = "the schema", 2

    async def version(self):
        return Version(1, 1)

    async def apply(self, step, format):
        pass


async def test_a_step_that_is_not_recorded_is_named():
    with pytest.raises(StoreRefused, match="the schema did not record migration step 2"):
        await migrations.prepare(ForgetfulSchema(), 2)


@on_sqlite
async def test_an_upgrade_whose_record_cannot_be_removed_ends(format_1, ledger, monkeypatch):
    commit = ledger.commit

    async def refuse_removal(change):
        return all(write.after for write in change.records) and await commit(change)

    monkeypatch.setattr(upgrade, "SETTLE_SECONDS", 0)
    monkeypatch.setattr(conflicts, "MOST_TRIES", 3)
    monkeypatch.setattr(ledger, "commit", refuse_removal)

    with pytest.raises(StoreRefused, match="the upgrade's progress"):
        await upgrade.upgrade(ledger, old_stopped=True)
