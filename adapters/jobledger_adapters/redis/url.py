"""What a store URL says. No error repeats a part of it, since any part may be a stray password."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from jobledger.model.errors import ConfigError

_URL = re.compile(
    r"redis(?P<tls>s?)(?:\+(?P<topology>cluster|sentinel))?://(?:(?P<login>[^/?#]*)@)?"
    r"(?P<hosts>[^/?#@]*)(?P<path>[^?#@]*)(?:\?(?P<query>[^#@]*))?",
    re.IGNORECASE,
)
_HOST = re.compile(r"(?:\[([0-9A-Fa-f:.]+)\]|((?:[\w-]{1,63}\.)*[\w-]{1,63}\.?))(?::([0-9]{1,5}))?")
_DB = r"(?:/(?P<db>[0-9]{1,9}))?/?"
_PATHS = {"": _DB, "cluster": r"(?:/0?)?", "sentinel": rf"/(?P<name>[^/]+){_DB}"}
_FORMS = {
    "": "redis://:PASSWORD@HOST:PORT/DB",
    "cluster": "redis+cluster://:PASSWORD@HOST:PORT,HOST:PORT",
    "sentinel": "redis+sentinel://:PASSWORD@HOST:PORT,HOST:PORT/NAME/DB",
}
_TLS_FILES = ("ssl_ca_certs", "ssl_certfile", "ssl_keyfile")
_SENTINEL_LOGIN = ("sentinel_username", "sentinel_password")


@dataclass(frozen=True)
class Target:
    # "cluster", "sentinel", or empty for one server.
    topology: str
    hosts: list[tuple[str, int]]
    db: int
    # The name under which the sentinels know the master.
    name: str
    # Login and TLS, as redis-py's keyword arguments: for the data, and for the sentinels.
    access: dict[str, Any] = field(repr=False)
    sentinel_access: dict[str, Any] = field(repr=False)

    def __str__(self) -> str:
        return ",".join(f"[{h}]:{port}" if ":" in h else f"{h}:{port}" for h, port in self.hosts)

    def masked(self, text: str) -> str:
        for access in (self.access, self.sentinel_access):
            if password := access["password"]:
                text = text.replace(password, "***")
        return text


def parse(url: str) -> Target:
    parts = _URL.fullmatch(url.strip())
    if parts is None:
        raise _wrong("cannot be read (a password needs / ? # and @ as %2F %3F %23 and %40)", "")
    topology = (parts["topology"] or "").lower()
    hosts = [_host(text, topology) for text in parts["hosts"].split(",")]
    if len(hosts) > 1 and not topology:
        raise _wrong("names several hosts, as only redis+cluster and redis+sentinel may", topology)
    path = re.fullmatch(_PATHS[topology], parts["path"])
    if path is None:
        raise _wrong("has the wrong path after its hosts", topology)
    named = path.groupdict()

    options = _options(parts["query"] or "", topology, tls=bool(parts["tls"]))
    username, _, password = map(unquote, (parts["login"] or "").partition(":"))
    tls = {"ssl": True, **{name: options.get(name) for name in _TLS_FILES}} if parts["tls"] else {}
    access = sentinel_access = {"username": username or None, "password": password or None, **tls}
    if options.keys() & _SENTINEL_LOGIN:
        username, password = (options.get(name, "") for name in _SENTINEL_LOGIN)
        sentinel_access = {"username": username or None, "password": password or None, **tls}
    name = unquote(named.get("name", ""))
    return Target(topology, hosts, int(named.get("db") or 0), name, access, sentinel_access)


def _host(text: str, topology: str) -> tuple[str, int]:
    if host := _HOST.fullmatch(text):
        port = int(host[3] or (26379 if topology == "sentinel" else 6379))
        if 0 < port < 2**16:
            return host[1] or host[2], port
    raise _wrong("lacks a host, or has a bad host or port", topology)


def _options(query: str, topology: str, *, tls: bool) -> dict[str, str]:
    pairs = (pair.partition("=") for pair in query.split("&") if pair)
    options = {name: unquote(value) for name, _, value in pairs}
    known = (_TLS_FILES if tls else ()) + (_SENTINEL_LOGIN if topology == "sentinel" else ())
    if options.keys() - known:
        takes = f"only {', '.join(known)}" if known else "none"
        raise ConfigError(f"the Redis store URL has an unknown option: its scheme takes {takes}")
    for name in _TLS_FILES:
        if name in options and not Path(options[name]).is_file():
            raise ConfigError(f"the option {name} of the Redis store URL names no file")
    return options


def _wrong(fault: str, topology: str) -> ConfigError:
    return ConfigError(f"the Redis store URL {fault}: write {_FORMS[topology]}")
