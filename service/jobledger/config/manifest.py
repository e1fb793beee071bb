"""The manifest: a reviewed list of runs, each allowed to happen once."""

import json
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import AliasChoices, BaseModel, Field

from jobledger.config.files import at, read_text
from jobledger.jobs.catalog import Catalog, Job
from jobledger.jobs.parameters import Params
from jobledger.model import limits, text
from jobledger.model.guards import MANIFEST_PREFIX


class _Entry(BaseModel):
    """Other fields are ignored, so that an entry can carry a comment or a ticket."""

    id: str = Field(min_length=1)
    job: str = Field(validation_alias=AliasChoices("job", "job_type"))
    params: dict[str, Any] | None = None


class Entry(NamedTuple):
    id: str
    job: Job
    params: Params

    @property
    def guard_key(self) -> str:
        return MANIFEST_PREFIX + self.id


def load(path: Path, catalog: Catalog) -> dict[str, Entry]:
    with at(path):
        items = json.loads(read_text(path), object_pairs_hook=_without_repeats)
        if not isinstance(items, list):
            raise ValueError('a manifest is a list, such as [{"id": "fix-1", "job": "fix"}]')
    entries: dict[str, Entry] = {}
    for position, item in enumerate(items, 1):
        with at(f"{path} entry {position}"):
            if not isinstance(item, dict):
                raise ValueError('an entry is an object, such as {"id": "fix-1", "job": "fix"}')
            given = _Entry.model_validate(item)
            if item.get("job_type", given.job) != given.job:
                raise ValueError("job and job_type name different jobs: keep one")
            if given.id in entries:
                first = list(entries).index(given.id) + 1
                raise ValueError(f'the id "{given.id}" is already that of entry {first}')
            if text.name(given.id) != given.id or {".", ".."} & set(given.id.split("/")):
                raise ValueError(f"an id is up to {limits.NAME_BYTES} bytes, with no part . or ..")
            job = catalog.get(given.job)
            entries[given.id] = Entry(given.id, job, job.parameters.check(given.params or {}))
    return entries


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise ValueError(f'the key "{key}" appears twice in one object')
        found[key] = value
    return found
