"""Configures the engine's Celery app, under names that no other user of the broker has."""

import errno
import re
import ssl
from collections.abc import Mapping
from typing import Any, cast
from urllib.parse import SplitResult, parse_qsl, urlsplit

import msgspec
import redis
from celery import Celery
from kombu import Connection, Exchange, Queue

from jobledger.model.errors import ConfigError, suggestion
from jobledger.ports.engine import BrokerUnavailable

TASK = "jobledger.attempt"
TASK_ID_PREFIX = "jobledger-attempt-"
HOSTNAME_PREFIX = "jobledger@"
TIMEOUT_SECONDS = 5
# Each new connection waits this long for a sentinel that has gone silent, before it asks the next.
_SENTINEL_SECONDS = 0.5

# Each scheme that Celery takes for these two brokers, with its usual spelling.
_SCHEMES = {
    "amqp": "amqp",
    "pyamqp": "amqp",
    "librabbitmq": "amqp",
    "amqps": "amqps",
    "redis": "redis",
    "rediss": "rediss",
    "sentinel": "sentinel",
}
# What kombu takes in a URL's query, besides the `ssl_*` options of redis-py.
_OPTIONS = ("heartbeat", "login_method", "ssl", "virtual_host")
# The transport options that say where a Redis broker and its messages are.
_TRANSPORT_OPTIONS: dict[str, Any] = {
    "fanout_patterns": bool,
    "fanout_prefix": bool | str,
    "global_keyprefix": str,
    "master_name": str,
    "min_other_sentinels": int,
    "priority_steps": list[int],
    "sentinel_fanout_compat": bool,
    "sentinel_kwargs": dict[str, Any],
    "sep": str,
}
_FORM = (
    "broker_url is not like amqp://USER:PASSWORD@HOST:5672/VHOST or redis://HOST:6379/0"
    " (amqps and rediss for TLS; percent-encode the password)"
)


class _Connection(Connection):
    # Makes Celery limit the held messages of each consumer, and not of the whole channel. RabbitMQ
    # refuses a channel's limit on quorum queues, which a virtual host can make the default.
    qos_semantics_matches_spec = True

    def __init__(self, *args: Any, **named: Any) -> None:
        super().__init__(*args, **named)
        # Does what `accept_common_cas` does, with an option that redis-py has from version 7. It is
        # set here because any TLS option in the URL replaces all of `broker_use_ssl`.
        if self.transport_cls == "rediss" and int(redis.__version__.partition(".")[0]) >= 7:
            given: Any = self.ssl
            self.ssl = {**given, "ssl_exclude_verify_flags": [ssl.VERIFY_X509_STRICT]}


class _Queue(Queue):
    """A queue whose deletion makes its consumer reconnect, and so declare it again."""

    def consume(self, consumer_tag: str, callback: Any, **named: Any) -> Any:  # type: ignore[override]
        def reconnect(_: str) -> None:
            # Just after it connects, Celery swallows any error that has no errno.
            raise ConnectionResetError(errno.ECONNRESET, f"the queue {self.name} is gone")

        # In kombu 5.3.0 the inherited method takes no `on_cancel`.
        return cast(Any, self).channel.basic_consume(
            self.name, consumer_tag=consumer_tag, callback=callback, on_cancel=reconnect, **named
        )


class Broker:
    """Parses a broker's URL, or several with `;` between them: RabbitMQ's nodes, or sentinels."""

    def __init__(self, url: str, prefix: str, options: Mapping[str, Any] | None = None) -> None:
        """`options` are a monitored app's transport options. The engine has none."""
        self._nodes = [_parse(it) for it in re.split(r";\s*(?=\w+://)", url.strip().rstrip(";"))]
        self._parts = self._nodes[0]
        schemes = {node.scheme for node in self._nodes}
        if len(self._nodes) > 1 and schemes not in ({"amqp"}, {"sentinel"}):
            raise ConfigError(
                "broker_url lists several addresses, which works only with amqp:// or"
                " sentinel://: give one"
            )
        _check_options(self._parts.scheme, options)
        self._options = options or {}
        self.place = ", ".join(node.netloc.rpartition("@")[2] for node in self._nodes)
        self._url = [node.geturl() for node in self._nodes]
        self._namespace = f"jobledger.{prefix}"

    def queue(self, lane: str) -> Any:
        # The nameless exchange routes by the queue's name, so there is no binding to lose.
        name = f"{self._namespace}.{lane}"
        return _Queue(name, Exchange(""), routing_key=name)

    def connect(self, connection: Any) -> None:
        """Tries each address once."""
        connection.ensure_connection(
            max_retries=len(self._nodes) - 1,
            interval_start=0,
            interval_step=0,
            reraise_as_library_errors=False,
        )

    def unavailable(self, error: Exception) -> BrokerUnavailable:
        cause = str(error) or type(error).__name__
        return BrokerUnavailable(f"the broker at {self.place}: {cause}")

    def app(self) -> Any:
        app: Any = Celery("jobledger", set_as_current=False, fixups=[])
        app.conf.update(
            # CELERY_BROKER_URL, which may be meant for a job's own app, would beat `broker_url`.
            broker_read_url=self._url,
            broker_write_url=self._url,
            broker_use_ssl=self._tls(),
            broker_transport_options=self._transport_options(),
            broker_connection_timeout=TIMEOUT_SECONDS,
            broker_connection_retry_on_startup=True,
            broker_connection_max_retries=None,
            broker_channel_error_retry=True,
            accept_content=["json"],
            task_serializer="json",
            task_default_queue=f"{self._namespace}.unrouted",
            worker_prefetch_multiplier=1,
            worker_detect_quorum_queues=False,
            worker_enable_prefetch_count_reduction=False,
            # It concerns tasks in Celery's own pool, which stays empty. False would only warn.
            worker_cancel_long_running_tasks_on_connection_loss=True,
        )
        app.amqp.Connection = _Connection
        return app

    def _tls(self) -> dict[str, Any] | None:
        """Celery would accept any certificate."""
        if self._parts.scheme == "amqps":
            return {"cert_reqs": ssl.CERT_REQUIRED, "server_hostname": self._parts.hostname}
        if self._parts.scheme == "rediss":
            return {"ssl_cert_reqs": ssl.CERT_REQUIRED, "ssl_check_hostname": True}
        return None

    def _transport_options(self) -> dict[str, Any]:
        if self._parts.scheme.startswith("amqp"):
            return {}
        waits = {"socket_timeout": TIMEOUT_SECONDS, "socket_connect_timeout": TIMEOUT_SECONDS}
        return {
            **self._options,
            **waits,
            "sentinel_kwargs": dict.fromkeys(waits, _SENTINEL_SECONDS)
            | self._options.get("sentinel_kwargs", {}),
            # With the usual keys, this app would redeliver another's tasks by its own timeout.
            "unacked_key": f"{self._namespace}.unacked",
            "unacked_index_key": f"{self._namespace}.unacked_index",
            "unacked_mutex_key": f"{self._namespace}.unacked_mutex",
        }


def _check_options(scheme: str, options: Mapping[str, Any] | None) -> None:
    if scheme == "sentinel" and options is None:
        raise ConfigError("broker_url cannot be sentinel:// for the engine: give redis://")
    if options and scheme.startswith("amqp"):
        raise ConfigError("celery_transport_options is only for Redis: remove it")
    for name, value in (options or {}).items():
        if name not in _TRANSPORT_OPTIONS:
            raise ConfigError(
                f'celery_transport_options has "{name}"{suggestion(name, _TRANSPORT_OPTIONS)},'
                " which is not used: remove it"
            )
        try:
            msgspec.convert(value, _TRANSPORT_OPTIONS[name])
        except msgspec.ValidationError as error:
            raise ConfigError(f"celery_transport_options.{name}: {error}") from None
    if scheme == "sentinel" and "master_name" not in (options or ()):
        raise ConfigError("broker_url is sentinel://: add master_name to celery_transport_options")


def _parse(url: str) -> SplitResult:
    """Checks one URL. No error shows its text, which may hold a password."""
    try:
        # kombu would split at a `;` in the password.
        parts = urlsplit(url.replace(";", "%3B"))
        if parts.scheme not in _SCHEMES or parts.port == 0 or "@" in parts.query + parts.fragment:
            raise ValueError
    except ValueError:
        raise ConfigError(_FORM) from None
    for name, _ in parse_qsl(parts.query):
        if name not in _OPTIONS and not (parts.scheme == "rediss" and name.startswith("ssl_")):
            raise ConfigError(f'broker_url has the option "{name}", which is not used: remove it')
    if not parts.hostname:
        # Celery's own default, as in `amqp://` and `redis://:PASSWORD@/0`.
        user, at, port = parts.netloc.rpartition("@")
        parts = parts._replace(netloc=f"{user}{at}localhost{port}")
    return parts._replace(scheme=_SCHEMES[parts.scheme])
