"""The table service of Azurite, the Azure Storage emulator."""

import base64
import secrets
import signal
from pathlib import Path

from tests.servers.ports import is_listening
from tests.servers.programs import program
from tests.servers.server import Server


class Azurite(Server):
    """Azurite with one account.

    With `persist=True` the tables outlive `stop()`. Azurite saves every five seconds, so `kill()`
    loses the latest writes even then.
    """

    account = "devstoreaccount1"
    # The only signal on which Azurite saves its tables.
    stop_signal = signal.SIGINT

    def __init__(self, *, persist=False):
        self.persist = persist
        self.key = base64.b64encode(secrets.token_bytes(64)).decode()

    @property
    def connection_string(self):
        return self.connection_string_for(self.port)

    def connection_string_for(self, port):
        """Return the connection string through a relay or proxy on this loopback port."""
        return (
            f"DefaultEndpointsProtocol=http;AccountName={self.account};AccountKey={self.key};"
            f"TableEndpoint=http://{self.host}:{port}/{self.account};"
        )

    def command(self):
        return [
            program("node"),
            *("--require", Path(__file__).with_name("azurite-index.cjs")),
            program("azurite-table"),
            *("--tableHost", self.host),
            *("--tablePort", self.port),
            *(("--location", self.folder) if self.persist else ("--inMemoryPersistence",)),
            "--disableTelemetry",
            "--skipApiVersionCheck",
            "--silent",
        ]

    def environment(self):
        return {"AZURITE_ACCOUNTS": f"{self.account}:{self.key}"}

    def is_ready(self):
        return is_listening(self.port)
