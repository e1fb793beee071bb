"""Finds the secrets among a job's parameters by their type, whatever holds them."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import is_dataclass
from enum import Enum
from types import ModuleType
from typing import Any, Final

from pydantic import BaseModel, Secret, SecretBytes, SecretStr, TypeAdapter, ValidationError
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

MASK: Final = "**********"

_SECRET_SERIALIZER = dict(TypeAdapter(Secret[str]).core_schema["serialization"])["function"]


class SchemaWithSecrets(GenerateJsonSchema):
    """Marks a `Secret[T]` as write-only, as pydantic itself marks a `SecretStr`."""

    def json_or_python_schema(self, schema: core_schema.JsonOrPythonSchema) -> JsonSchemaValue:
        described = super().json_or_python_schema(schema)
        if dict(schema.get("serialization", {})).get("function") is not _SECRET_SERIALIZER:
            return described
        is_text = described.get("type") == "string"
        return {**described, "writeOnly": True} | ({"format": "password"} if is_text else {})


def describes_secret(schema: Any, root: JsonSchemaValue) -> bool:
    """Whether a part of the JSON Schema `root` is a secret, or holds one at any depth."""
    pending, followed = [schema], set()
    while pending:
        if isinstance(part := pending.pop(), list):
            pending += part
        elif isinstance(part, dict):
            if part.get("writeOnly") is True:
                return True
            pending += part.values()
            if isinstance(reference := part.get("$ref"), str) and reference not in followed:
                followed.add(reference)
                pending.append(root.get("$defs", {}).get(reference.rpartition("/")[2]))
    return False


def drop_secret_defaults(schema: Any, root: JsonSchemaValue) -> None:
    """Removes each default that could show a secret from a part of the JSON Schema `root`."""
    if isinstance(schema, list):
        for part in schema:
            drop_secret_defaults(part, root)
    elif isinstance(schema, dict):
        if schema.get("default") not in (None, [], {}) and describes_secret(schema, root):
            del schema["default"]
        for key, part in schema.items():
            # The keys of these are names, of which one may be `default`.
            is_named = key in ("properties", "$defs") and isinstance(part, dict)
            drop_secret_defaults(list(part.values()) if is_named else part, root)


def can_yield_secrets(schema: Any) -> bool:
    """Whether a core schema has a secret default or calls any function, as every secret type does.

    If not, its values need no search.
    """
    if isinstance(schema, list | tuple):
        return any(map(can_yield_secrets, schema))
    if not isinstance(schema, dict):
        return False
    return (
        any(schema.get(key) for key in ("function", "default_factory", "post_init", "custom_init"))
        or bool(secrets_in(schema.get("default")))
        or any(can_yield_secrets(part) for key, part in schema.items() if key != "metadata")
    )


def secrets_in(value: Any) -> list[str]:
    """The text of each secret. Of a secret that is a container, that of every value in it."""
    found: dict[str, None] = {}
    # Holds each object, so that no other can take its id.
    seen: dict[tuple[int, bool], object] = {}
    pending = [(value, False)]
    while pending:
        value, is_secret = pending.pop()
        if value is None or isinstance(value, bool | type | ModuleType):
            continue
        if (id(value), is_secret) in seen:
            continue
        seen[id(value), is_secret] = value
        if isinstance(value, SecretStr | SecretBytes | Secret):
            pending.append((value.get_secret_value(), True))
        elif isinstance(value, Enum):
            pending.append((value.value, is_secret))
        elif isinstance(value, bytes | bytearray):
            pending.append((value.decode(errors="replace"), is_secret))
        elif isinstance(value, str | int | float):
            if is_secret:
                found[str(value)] = None
        elif isinstance(value, Mapping):
            pending += [(key, False) for key in value]
            pending += [(item, is_secret) for item in value.values()]
        elif is_secret and _is_one_value(value):
            # A URL, a date or a UUID, whose inner parts alone would mask innocent text.
            found[str(value)] = None
            pending.append((getattr(value, "password", None), True))
        else:
            pending += [(part, is_secret) for part in _parts(value)]
    return [text for text in found if text]


def without_secrets(dumped: Any, secrets: Collection[str]) -> Any:
    """Masks the secrets that a model's own serializer has revealed in its JSON."""
    if isinstance(dumped, dict):
        return {key: without_secrets(item, secrets) for key, item in dumped.items()}
    if isinstance(dumped, list):
        return [without_secrets(item, secrets) for item in dumped]
    return MASK if str(dumped) in secrets else dumped


def _is_one_value(value: Any) -> bool:
    is_record = isinstance(value, BaseModel) or is_dataclass(value)
    return not is_record and any("__str__" in vars(it) for it in type(value).__mro__[:-1])


def _parts(value: Any) -> Iterator[Any]:
    # Pydantic gives an `Iterable[T]` as a ValidatorIterator, a class that it does not export.
    if (isinstance(value, Collection) and not isinstance(value, range)) or type(
        value
    ).__name__ == "ValidatorIterator":
        with suppress(ValidationError, TypeError):
            yield from value
    # None, the instance's dict, or that and a dict of its slots.
    state = object.__getstate__(value)
    for attributes in state if isinstance(state, tuple) else (state,):
        if isinstance(attributes, dict):
            yield from (it for name, it in attributes.items() if name != "__pydantic_fields_set__")
