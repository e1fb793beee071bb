"""Parses the manifest: a reviewed list of runs, each allowed to happen once."""

import json
from difflib import get_close_matches
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import AliasChoices, BaseModel, Field

from jobledger.config.files import at, read_text
from jobledger.jobs.catalog import Catalog, Job
from jobledger.jobs.parameters import Params
from jobledger.model import limits, text
from jobledger.model.floats import read_float
from jobledger.model.guards import MANIFEST_PREFIX, entry_version

# What other tools call an entry's `params`.
_LIKE_PARAMS = ("params", "parameters", "args", "arguments", "kwargs")
# What people write in JSON that it does not allow, by how it starts.
_NOT_JSON = {
    ("//", "/*", "#"): 'JSON has no comments: use a key such as "comment" in the entry',
    ("'", "\u2018", "\u201c", "\u201e"): 'JSON takes only straight double quotes (")',
    ("True", "False", "None"): "JSON writes true, false and null",
}


class _Entry(BaseModel):
    """An entry as written. Other fields are ignored, so that it can carry a comment."""

    id: str = Field(min_length=1)
    job: str = Field(validation_alias=AliasChoices("job", "job_type"))
    params: dict[str, Any] | None = None


class Entry(NamedTuple):
    """A manifest entry whose job and parameters have been checked."""

    id: str
    job: Job
    params: Params

    @property
    def guard_key(self) -> str:
        return MANIFEST_PREFIX + self.id

    @property
    def version(self) -> str:
        return entry_version(self.job.name, self.params.shown)


def load(path: Path, catalog: Catalog) -> dict[str, Entry]:
    with at(path):
        items = _parse(read_text(path))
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
            _refuse_misplaced_params(item, job)
            entries[given.id] = Entry(given.id, job, job.parameters.check(given.params or {}))
    return entries


def _refuse_misplaced_params(item: dict[str, Any], job: Job) -> None:
    """Ignoring them would run the job with its defaults, and use up the entry's one run."""
    unset = set(job.parameters.names) - set(item.get("params") or ())
    for key, value in item.items():
        if key in ("id", "job", "job_type", "params"):
            continue
        if key in unset:
            raise ValueError(f'"{key}" is a parameter of job "{job.name}": move it into "params"')
        holds_params = isinstance(value, dict) and value and value.keys() <= unset
        if holds_params or get_close_matches(key.strip().lower(), _LIKE_PARAMS, cutoff=0.8):
            raise ValueError(f'unknown key "{key}" (did you mean "params"?)')


def _parse(source: str) -> Any:
    try:
        return json.loads(source, object_pairs_hook=_without_repeats, parse_float=read_float)
    except json.JSONDecodeError as error:
        place = f"line {error.lineno} column {error.colno}"
        raise ValueError(f"{place}: {_cause(source, error)}") from None


def _cause(source: str, error: json.JSONDecodeError) -> str:
    if not source.strip():
        return "the file is empty: a manifest without entries is []"
    before, rest = source[: error.pos].rstrip(), source[error.pos :]
    if "trailing comma" in error.msg or (before.endswith(",") and rest.startswith(("]", "}"))):
        return "JSON allows no comma after the last item: remove it"
    known = (cause for starts, cause in _NOT_JSON.items() if rest.startswith(starts))
    return next(
        known, f"{error.msg}, at {rest[:20]!r}" if rest else "the file ends before its last ] or }"
    )


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise ValueError(f'the key "{key}" appears twice in one object')
        found[key] = value
    return found
