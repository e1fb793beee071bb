"""Finds an adapter by its entry point, and imports it only when it is used."""

from functools import cache
from importlib.metadata import EntryPoints, entry_points
from typing import Any

from jobledger.model.errors import ConfigError, suggestion


@cache
def _installed(group: str) -> EntryPoints:
    """The group's entry points. Finding them reads a file of every installed package."""
    return entry_points(group=f"jobledger.{group}")


def load(group: str, name: str) -> Any:
    """Imports the adapter with this name.

    `group` is what follows `jobledger.` in the entry point's group, such as `engines`.
    """
    known = _installed(group)
    if name not in known.names:
        choices = ", ".join(sorted(known.names))
        close = suggestion(name, known.names)
        raise ConfigError(f'"{name}"{close} is not among the {group.replace("_", " ")}: {choices}')
    try:
        return known[name].load()
    except ModuleNotFoundError as error:
        raise ConfigError(
            f'"{name}" needs the package {error.name}: install jobledger[{name}]'
        ) from None
