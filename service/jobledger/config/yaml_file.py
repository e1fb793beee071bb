"""Reads a YAML file. It accepts tabs, refuses repeated keys, and leaves times as text."""

import re
from pathlib import Path
from typing import Any

import yaml

from jobledger.config.files import read_text
from jobledger.model.errors import ConfigError
from jobledger.model.floats import read_float

_INDENT = re.compile(r"(?m)^[ \t]+")


class _Loader(yaml.CSafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    problem = f'the key "{key.value}" appears twice'
                    raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
                seen.add(key.value)
        return super().construct_mapping(node, deep)


def _integer(loader: _Loader, node: yaml.ScalarNode) -> int | str:
    """YAML 1.1 would read `010` as 8 and `12:30` as 750."""
    text = loader.construct_scalar(node)
    if ":" in text:
        return text
    return int(text) if text.lstrip("+-").isdecimal() else loader.construct_yaml_int(node)


def _fraction(loader: _Loader, node: yaml.ScalarNode) -> float:
    """Keeps the digits of a plain number, which may be meant for a `Decimal`."""
    try:
        return read_float(node.value)
    except ValueError:
        return loader.construct_yaml_float(node)


_Loader.add_constructor("tag:yaml.org,2002:float", _fraction)
_Loader.add_constructor("tag:yaml.org,2002:int", _integer)
_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)


def load(path: Path) -> Any:
    text = read_text(path)
    try:
        # YAML forbids tabs in indentation, and editors insert them.
        return yaml.load(_INDENT.sub(lambda indent: indent[0].expandtabs(), text), _Loader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else "?"
        cause = error.problem
        if "alias" in f"{error.context} {cause}" or "cannot start any token" in str(cause):
            cause = "put quotes around a value that starts with a sign such as *, @ or `"
        if len(set("".join(_INDENT.findall(text)))) > 1:
            cause = f"{cause} (the file is indented with both tabs and spaces)"
        raise ConfigError(f"{path} line {line}: {cause}") from None
    except (yaml.YAMLError, ValueError) as error:
        raise ConfigError(f"{path}: {error}") from None
