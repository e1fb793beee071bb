"""Drives Firefox over Marionette, its own protocol, since Playwright needs a patched build."""

import contextlib
import json
import os
import socket
import subprocess

from tests.processes import PATIENCE, eventually
from tests.servers.ports import HOST
from tests.servers.programs import program

# With no name resolved, none of the browser's own services can reach the network.
PREFERENCES = {
    "marionette.port": 0,
    "network.dns.disabled": True,
    "network.trr.mode": 5,
    "network.proxy.type": 0,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "services.settings.server": "data:,#remote-settings-dummy/v1",
    "dom.push.connection.enabled": False,
    "app.normandy.enabled": False,
    "datareporting.policy.dataSubmissionEnabled": False,
    "dom.ipc.processPrelaunch.enabled": False,
    "fission.autostart": False,
    "browser.newtabpage.enabled": False,
    "browser.newtab.preload": False,
}


@contextlib.contextmanager
def firefox(profile):
    lines = [f"user_pref({json.dumps(k)}, {json.dumps(v)});" for k, v in PREFERENCES.items()]
    (profile / "user.js").write_text("\n".join(lines))
    command = [program("firefox-esr"), "--headless", "--marionette", "--profile", profile]
    # Firefox then ends itself rather than connect to another machine.
    env = os.environ | {"HOME": str(profile), "MOZ_DISABLE_NONLOCAL_CONNECTIONS": "1"}
    port_file = profile / "MarionetteActivePort"
    with subprocess.Popen(command, env=env) as process:
        try:
            port = eventually(lambda: port_file.exists() and port_file.read_text(), "Firefox")
            with socket.create_connection((HOST, int(port)), PATIENCE * 2) as connection:
                yield Firefox(connection)
        finally:
            process.terminate()


class Firefox:
    def __init__(self, connection):
        self._connection = connection
        self._answers = connection.makefile("rb")
        self._receive()
        self.send("NewSession", timeouts={"implicit": PATIENCE * 1000})

    def send(self, command, **arguments):
        message = json.dumps([0, 1, f"WebDriver:{command}", arguments]).encode()
        self._connection.sendall(b"%d:%s" % (len(message), message))
        _, _, error, result = self._receive()
        assert error is None, f"{command} {arguments}: {error['message']}"
        return result.get("value")

    def find(self, xpath):
        """Waits for an element, and returns its id."""
        [element] = self.send("FindElement", using="xpath", value=xpath).values()
        return element

    def click(self, xpath):
        self.send("ElementClick", id=self.find(xpath))

    def type(self, xpath, text):
        self.send("ElementSendKeys", id=self.find(xpath), text=text)

    def evaluate(self, expression):
        return self.send("ExecuteScript", script=f"return {expression}", args=[])

    def _receive(self):
        length = b""
        while (byte := self._answers.read(1)) not in (b":", b""):
            length += byte
        assert length, "Firefox has ended"
        return json.loads(self._answers.read(int(length)))
