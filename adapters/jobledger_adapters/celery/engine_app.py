"""The engine's Celery app, and the names that keep it apart from other users of the broker."""

import errno
import ssl
from typing import Any
from urllib.parse import urlsplit

from celery import Celery
from kombu import Exchange, Queue

from jobledger.model.errors import ConfigError

TASK = "jobledger.attempt"
TASK_ID_PREFIX = "jobledger-attempt-"
HOSTNAME_PREFIX = "jobledger@"
TIMEOUT_SECONDS = 5

_SCHEMES = ("amqp", "amqps", "redis", "rediss")


class _Queue(Queue):
    def consume(self, *args: Any, **named: Any) -> Any:
        def reconnect(_: str) -> None:
            # Just after it connects, Celery swallows any error that has no errno.
            raise ConnectionResetError(errno.ECONNRESET, f"the queue {self.name} is gone")

        named["on_cancel"] = reconnect
        return super().consume(*args, **named)


class Broker:
    def __init__(self, url: str, prefix: str) -> None:
        try:
            self._parts = parts = urlsplit(url)
            if parts.scheme not in _SCHEMES or not parts.hostname or parts.port == 0:
                raise ValueError
        except ValueError:
            # The text is not shown, since it may hold a password.
            raise ConfigError(
                "broker_url is not like amqp://USER:PASSWORD@HOST:5672/VHOST or redis://HOST:6379/0"
                " (amqps and rediss for TLS; percent-encode the password)"
            ) from None
        self.place = parts.netloc.rpartition("@")[2]
        self._url = url
        self._namespace = f"jobledger.{prefix}"

    def queue(self, lane: str) -> Any:
        # The nameless exchange routes by the queue's name, so there is no binding to lose.
        name = f"{self._namespace}.{lane}"
        return _Queue(name, Exchange(""), routing_key=name)

    def app(self) -> Any:
        app = Celery("jobledger", set_as_current=False, fixups=[])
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
            worker_enable_prefetch_count_reduction=False,
            # It concerns tasks in Celery's own pool, which stays empty. False would only warn.
            worker_cancel_long_running_tasks_on_connection_loss=True,
        )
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
        return {
            "socket_timeout": TIMEOUT_SECONDS,
            "socket_connect_timeout": TIMEOUT_SECONDS,
            # With the usual keys, this app would redeliver another's tasks by its own timeout.
            "unacked_key": f"{self._namespace}.unacked",
            "unacked_index_key": f"{self._namespace}.unacked_index",
            "unacked_mutex_key": f"{self._namespace}.unacked_mutex",
        }
