"""Computes the digest of a job's source, to which an approval is bound."""

import hashlib
import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from jobledger.jobs import signatures
from jobledger.jobs.decorator import MARKED_IN
from jobledger.jobs.options import JobTable

_PACKAGE = Path(__file__).parents[1]


class SourceDigests:
    """Gives the SHA-256 of jobs' sources. It reads each module's file once."""

    def __init__(self) -> None:
        self._contents: dict[str | None, bytes] = {}

    def of_function(self, function: Callable[..., Any]) -> str:
        """Of the file that defines the function, and of the one that marks it, if that is another.

        It is empty if neither module is a file of the application.
        """
        defined_in = getattr(signatures.underlying(function), "__module__", None)
        modules = dict.fromkeys((defined_in, getattr(function, MARKED_IN, None)))
        source = b"".join(map(self._content, modules))
        return hashlib.sha256(source).hexdigest() if source else ""

    def of_command(self, table: JobTable) -> str:
        written = json.dumps(table.model_dump(mode="json", exclude_unset=True), sort_keys=True)
        return hashlib.sha256(written.encode()).hexdigest()

    def _content(self, module: str | None) -> bytes:
        if module not in self._contents:
            path = Path(getattr(sys.modules.get(module or ""), "__file__", None) or "")
            is_own = path.is_file() and not path.is_relative_to(_PACKAGE)
            self._contents[module] = path.read_bytes() if is_own else b""
        return self._contents[module]
