"""Imports the modules that the operator named, and finds the jobs in them."""

import importlib
import importlib.util
import sys
import traceback
from collections.abc import Callable, Iterable
from pathlib import Path
from types import ModuleType
from typing import Any

from jobledger.jobs.decorator import MARK
from jobledger.model.errors import ConfigError
from jobledger.model.text import digest


def is_file(source: str) -> bool:
    return source.endswith(".py") or "/" in source


def marked_functions(sources: Iterable[str]) -> list[Callable[..., Any]]:
    found: dict[int, Callable[..., Any]] = {}
    for source in sources:
        members = vars(_load(source)).values()
        marked = [m for m in members if callable(m) and MARK in getattr(m, "__dict__", ())]
        if not marked:
            raise ConfigError(f"{source} defines no job: mark a function with @job")
        found.update((id(function), function) for function in marked)
    return list(found.values())


def _load(source: str) -> ModuleType:
    if is_file(source) and not Path(source).is_file():
        raise ConfigError(f"the jobs file {source} does not exist, or is not a file")
    try:
        if is_file(source):
            return _load_file(Path(source).absolute())
        _search(Path.cwd())
        return importlib.import_module(source)
    except (Exception, SystemExit) as error:
        frames = [f for f in traceback.extract_tb(error.__traceback__) if _is_users(f.filename)]
        place = f" ({frames[-1].filename}, line {frames[-1].lineno})" if frames else ""
        raise ConfigError(
            f"the jobs in {source} cannot be imported: {type(error).__name__}: {error}{place}"
        ) from error


def _load_file(path: Path) -> ModuleType:
    """As `python FILE` would, this lets the file import those beside it."""
    _search(path.parent)
    name = path.stem
    known = None if "." in name else importlib.util.find_spec(name)
    if known is not None and known.origin == str(path):
        return importlib.import_module(name)
    # Another module has this name: `jobs.py` in two folders, or a file called `email.py`.
    name = f"jobs_{digest(str(path))}"
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, path)
        if spec is None or spec.loader is None:
            raise ImportError("it is not a Python file")
        sys.modules[name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[name])
    return sys.modules[name]


def _search(folder: Path) -> None:
    # Last, so that a user's file cannot shadow a module that the service needs.
    if str(folder) not in sys.path:
        sys.path.append(str(folder))


def _is_users(filename: str) -> bool:
    return filename != __file__ and "importlib" not in filename
