"""Reads the files that operators write."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pydantic import ValidationError

from jobledger.jobs.validation import field_errors, sentence
from jobledger.model import limits
from jobledger.model.errors import ConfigError, Refusal


def read_text(path: Path) -> str:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(limits.BODY_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"{path} cannot be read: {error.strerror}") from None
    except UnicodeDecodeError:
        raise ConfigError(f"{path} is not UTF-8 text: save it as UTF-8") from None
    if len(text) > limits.BODY_BYTES:
        raise ConfigError(f"{path} is larger than {limits.BODY_BYTES // limits.MIB} MiB")
    return text


@contextmanager
def at(place: object) -> Iterator[None]:
    """Reports whatever is wrong with one part of a file, with its place."""
    try:
        yield
    except ValidationError as error:
        raise ConfigError(f"{place}: {sentence(field_errors(error.errors()))}") from None
    except RecursionError:
        raise ConfigError(f"{place}: it is nested too deeply") from None
    except (ValueError, Refusal) as error:
        raise ConfigError(f"{place}: {error}") from None
