"""Flags that several commands take. One that is not given leaves its setting alone."""

from pathlib import Path
from typing import Annotated

from typer import Option

Store = Annotated[
    str | None,
    Option(
        "--store", metavar="URL", help="Where records live.", show_default="sqlite:///jobledger.db"
    ),
]
Config = Annotated[
    Path | None,
    Option("--config", metavar="FILE", help="The settings file.", show_default="jobledger.toml"),
]
AsJson = Annotated[bool, Option("--json", help="Print JSON, for scripts.")]
Url = Annotated[
    str, Option("--url", metavar="URL", envvar="JOBLEDGER_URL", help="The service to call.")
]
Token = Annotated[str | None, Option("--token", envvar="JOBLEDGER_TOKEN", help="A bearer token.")]

DEFAULT_URL = "http://127.0.0.1:8080"
