"""Reads a fractional number without forgetting its digits, which a `Decimal` parameter needs."""


class WrittenFloat(float):
    """A float that was written with other digits than Python would give it."""

    __slots__ = ("text",)
    text: str


def read_float(text: str) -> float:
    """Parses a number. Give it to a JSON or YAML parser that reads a job's parameters."""
    if repr(value := float(text)) == text:
        return value
    written = WrittenFloat(value)
    written.text = text
    return written
