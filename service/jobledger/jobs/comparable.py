"""Writes validated parameters as JSON values that are equal in every process when they are."""

import json
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from datetime import datetime
from decimal import MAX_EMAX, MAX_PREC, MIN_EMIN, Context, Decimal
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

_EXACT = Context(MAX_PREC, Emin=MIN_EMIN, Emax=MAX_EMAX)


def comparable(value: Any) -> Any:
    """Raises ValueError for a value that pydantic cannot write, such as a class of the job's."""
    match value:
        case float() if value.is_integer():
            # A default is not validated, so that of a float may be an int.
            return int(value)
        case Decimal():
            return str(_EXACT.normalize(value))
        case datetime() if value.tzinfo is not None:
            return value.timestamp()
        case list() | tuple():
            return list(map(comparable, value))
        case set() | frozenset():
            return sorted(map(comparable, value), key=json.dumps)
        case Mapping():
            return sorted(map(comparable, value.items()), key=json.dumps)
        case BaseModel():
            return comparable(dict(value))
        case _ if is_dataclass(value):
            return [comparable(getattr(value, it.name)) for it in fields(value)]
    return to_jsonable_python(value, bytes_mode="hex")
