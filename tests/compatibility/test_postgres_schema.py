"""What opening does to a PostgreSQL schema that the release made."""

import pytest

from tests.adapters.postgres.raw import connect
from tests.compatibility import released

# Every function, column, index and trigger, without the schema's own name.
OBJECTS = """
    SELECT replace(definition, $1, '') FROM pg_namespace AS n, LATERAL (
        SELECT pg_get_functiondef(oid) FROM pg_proc WHERE pronamespace = n.oid
        UNION SELECT indexdef FROM pg_indexes WHERE schemaname = n.nspname
        UNION SELECT pg_get_triggerdef(t.oid)
            FROM pg_trigger AS t JOIN pg_class AS c ON c.oid = tgrelid WHERE relnamespace = n.oid
        UNION SELECT concat_ws(' ', table_name, column_name, data_type)
            FROM information_schema.columns WHERE table_schema = n.nspname
    ) AS objects (definition) WHERE nspname::text = $1::text
"""
OPEN = """
import asyncio, sys
from jobledger.ledger.core import open_store

async def main():
    await (await open_store(*sys.argv[1:])).close()
    print("null")

asyncio.run(main())
"""


async def objects(address):
    async with connect(address.url) as db:
        return {text for (text,) in await db.fetch(OBJECTS, address.prefix)}


@pytest.mark.parametrize("address", ["postgres"], indirect=True)
@pytest.mark.servers
@pytest.mark.slow
async def test_it_gets_all_that_a_new_one_has_and_keeps_what_the_release_calls(
    address, new_address, tmp_path
):
    (script := tmp_path / "open.py").write_text(OPEN)
    released.output_of(script, address.url, address.prefix)
    of_the_release, fresh = await objects(address), new_address("postgres")

    for it in (address, fresh):
        await (await it.open()).close()

    now = await objects(address)
    assert now == await objects(fresh)
    # These have new bodies, and the same arguments and answers.
    assert {text.partition("(")[0].rpartition(".")[2] for text in of_the_release - now} == {
        "add_to_tally",
        "count_runs",
        "measure",
        "scan_runs",
    }
