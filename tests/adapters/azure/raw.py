"""Looks straight into a deployment's table."""

import json
import os
from collections import Counter

from azure.data.tables import UpdateMode
from azure.data.tables.aio import TableClient

from jobledger_adapters.azure.account import CONNECTION_STRING, table_name


def client(address):
    return TableClient.from_connection_string(
        os.environ[CONNECTION_STRING], table_name(address.prefix)
    )


async def entities(address):
    async with client(address) as table:
        return [entity async for entity in table.list_entities()]


async def leftovers(address):
    found, counts = [], Counter()
    for entity in await entities(address):
        key = entity["RowKey"]
        if key.startswith(("count.sum.", "count.receipt.")):
            counts.update(json.loads(entity["body"]))
        elif not key.startswith(("format", "count.", "record.", "records.")):
            found.append(f"{entity['PartitionKey']} {key}")
    return found + [
        f"count of {name}: {count}"
        for name, count in counts.items()
        if count and name not in ("rows records", "bytes records")
    ]


async def contents(address):
    """All that is stored, as bytes."""
    values = [it for entity in await entities(address) for it in entity.values()]
    return b"".join(it if isinstance(it, bytes) else str(it).encode() for it in values)


async def set_format_version(address, version):
    row = {"PartitionKey": "ledger", "RowKey": "format", "body": str(version).encode()}
    async with client(address) as table:
        await table.update_entity(row, UpdateMode.REPLACE)


async def damage(address, what, id, edit):
    """Replaces the stored bytes of a run, entry, record, event or log with `edit(bytes)`."""
    starts = {
        "entry": ("created.", "state.", "job.", "due."),
        "record": ("record.", "records."),
        "event": ("stream.",),
        "log": (f"log.{id}.",),
    }.get(what, (f"run.{id}",))
    rows = [
        row
        for row in await entities(address)
        if row["RowKey"].startswith(starts) and (id in row["RowKey"] or id.encode() in row["body"])
    ]
    name = "head" if what == "head" else "body"
    async with client(address) as table:
        for row in rows[:1] if what == "log" else rows:
            await table.update_entity({**row, name: edit(row[name])})
    return rows[0][name]
