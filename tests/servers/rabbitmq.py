"""RabbitMQ, with an Erlang port mapper of its own."""

import secrets
import shutil

from tests.servers.ports import is_listening
from tests.servers.programs import program, search_path
from tests.servers.server import Server


class Epmd(Server):
    """Erlang would otherwise start a port mapper on every interface and leave it running."""

    def command(self):
        return [program("epmd"), "-address", self.host, "-port", self.port]

    def is_ready(self):
        return is_listening(self.port)


class RabbitMQ(Server):
    user = "jobledger"

    def __init__(self):
        self.password = secrets.token_hex(12)

    @property
    def url(self):
        return f"amqp://{self.user}:{self.password}@{self.host}:{self.port}//"

    def set_up(self):
        self._epmd = self.cleanup.enter_context(Epmd())
        self._distribution_port = self.reserve_port()
        super().set_up()

    def settings(self):
        return [
            f"listeners.tcp.default = {self.host}:{self.port}",
            f"default_user = {self.user}",
            f"default_pass = {self.password}",
        ]

    def prepare(self):
        self.write("rabbitmq.conf", "\n".join(self.settings()) + "\n")
        self.write("rabbitmq-env.conf", "")
        self.write("enabled_plugins", "[].\n")

    def command(self):
        return [program("rabbitmq-server")]

    def environment(self):
        erlang_flags = [
            "-start_epmd false",
            "-kernel inet_dist_use_interface {127,0,0,1}",
            # Idle schedulers would spin, and take the CPU from the tests.
            "+S 2:2 +sbwt none +sbwtdcpu none +sbwtdio none",
        ]
        return {
            "PATH": search_path("epmd"),
            "ERL_EPMD_ADDRESS": self.host,
            "ERL_EPMD_PORT": str(self._epmd.port),
            "RABBITMQ_NODENAME": f"rabbit{self.port}@localhost",
            "RABBITMQ_DIST_PORT": str(self._distribution_port),
            "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": " ".join(erlang_flags),
            "RABBITMQ_CONFIG_FILE": str(self.folder / "rabbitmq.conf"),
            "RABBITMQ_ADVANCED_CONFIG_FILE": str(self.folder / "advanced.config"),
            "RABBITMQ_CONF_ENV_FILE": str(self.folder / "rabbitmq-env.conf"),
            "RABBITMQ_ENABLED_PLUGINS_FILE": str(self.folder / "enabled_plugins"),
            "RABBITMQ_MNESIA_BASE": str(self.folder / "data"),
            "RABBITMQ_LOG_BASE": str(self.folder),
            "RABBITMQ_LOGS": "-",
        }

    def lose_data(self):
        """Makes a stopped server forget its queues, as one without a volume does."""
        shutil.rmtree(self.folder / "data")

    def is_ready(self):
        # RabbitMQ opens its listener as the last step of its start.
        return is_listening(self.port)
