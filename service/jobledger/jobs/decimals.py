"""Keeps every digit of a number that is given for a `Decimal` parameter.

Pydantic reads a JSON number through a float, and a string exactly. So such a number is stored as
a string.
"""

from collections.abc import Iterator
from typing import Any, Final

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from jobledger.model.floats import WrittenFloat

FORMAT: Final = "decimal"


class SchemaWithDecimals(GenerateJsonSchema):
    """Gives the number and the string that a `Decimal` takes the format `decimal`."""

    def decimal_schema(self, schema: core_schema.DecimalSchema) -> JsonSchemaValue:
        described = super().decimal_schema(schema)
        return {**described, "anyOf": [{**it, "format": FORMAT} for it in described["anyOf"]]}


def as_text(params: Any, root: JsonSchemaValue) -> Any:
    """Replaces each `WrittenFloat` by its text, where the schema takes it only as a `Decimal`."""

    def convert(value: Any, schemas: list[Any]) -> Any:
        if not isinstance(value, WrittenFloat | dict | list):
            return value
        options = [option for schema in schemas for option in _options(schema, root)]
        if not options:
            return value
        if isinstance(value, dict):
            return {
                name: convert(item, [_property(it, name) for it in options])
                for name, item in value.items()
            }
        if isinstance(value, list):
            return [convert(item, [_item(it, n) for it in options]) for n, item in enumerate(value)]
        formats = {it.get("format") for it in options if it.get("type") in ("number", "string")}
        return value.text if formats == {FORMAT} else value

    return convert(params, [root])


def _options(schema: Any, root: JsonSchemaValue) -> Iterator[JsonSchemaValue]:
    """The alternatives of a schema, looking through references and unions."""
    if not isinstance(schema, dict):
        return
    if "$ref" in schema:
        yield from _options(root.get("$defs", {}).get(schema["$ref"].rpartition("/")[2]), root)
    elif union := schema.get("anyOf") or schema.get("oneOf"):
        for member in union:
            yield from _options(member, root)
    else:
        yield schema


def _property(schema: JsonSchemaValue, name: str) -> Any:
    return schema.get("properties", {}).get(name, schema.get("additionalProperties"))


def _item(schema: JsonSchemaValue, position: int) -> Any:
    first = schema.get("prefixItems", ())
    return first[position] if position < len(first) else schema.get("items")
