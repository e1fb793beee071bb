"""The life of a throwaway server: its folder, ports and process."""

import contextlib
import os
import pwd
import shutil
import signal
import subprocess
import tempfile
import time
from pathlib import Path

import psutil

from tests.servers.ports import HOST, ReservedPort

PATIENCE = 120
# Reading ends when the test process does, however it dies. A parent-death signal would not do:
# it fires when the thread that started the server ends.
WATCHDOG = 'read _; kill -s KILL -- "-$1"; sleep 1; rm -rf -- "$2"'


class ServerError(RuntimeError):
    pass


def wait_until(condition, what):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        if time.monotonic() > deadline:
            raise ServerError(f"waited {PATIENCE} s for {what}")
        time.sleep(0.05)


class Resource:
    """A context manager that also undoes a setup which fails half way."""

    def __enter__(self):
        self.cleanup = contextlib.ExitStack()
        try:
            self.set_up()
        except BaseException:
            self.cleanup.close()
            raise
        return self

    def __exit__(self, *exception):
        self.cleanup.close()

    def set_up(self):
        raise NotImplementedError

    def reserve_port(self):
        port = ReservedPort()
        self.cleanup.callback(port.release)
        return port.number


class Server(Resource):
    """One process. After `stop()` or `kill()`, `start()` brings back its port and its data."""

    host = HOST
    stop_signal = signal.SIGTERM
    refuses_root = False
    process = None

    def prepare(self):
        """Write what the first start needs into `self.folder`."""

    def command(self):
        raise NotImplementedError

    def environment(self):
        return {}

    def is_ready(self):
        raise NotImplementedError

    def set_up(self):
        self.folder = Path(tempfile.mkdtemp(prefix=f"jobledger-{type(self).__name__.lower()}-"))
        self.cleanup.callback(shutil.rmtree, self.folder, ignore_errors=True)
        self.log = self.folder / "server.log"
        self._identity = {}
        if self.refuses_root and os.geteuid() == 0:
            nobody = pwd.getpwnam("nobody")
            self._identity = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
        self._hand_over(self.folder)
        self.port = self.reserve_port()
        # The data is about to be deleted, so there is no reason to wait for a clean shutdown.
        self.cleanup.callback(self.kill)
        self.prepare()
        self.start()

    def write(self, name, text):
        """Write a private file that the server's user can read."""
        path = self.folder / name
        path.touch(mode=0o600)
        path.write_text(text, encoding="utf-8")
        self._hand_over(path)
        return path

    def run(self, *command):
        """Run one of the server's tools to its end, as the server's user."""
        tool = self._spawn(command)
        if tool.wait() != 0:
            raise self._failure(f"{command[0]} exited with status {tool.returncode}")

    def start(self):
        """Start the server, unless it is running, and wait until it answers."""
        if self.process is not None and self.process.poll() is None:
            return
        self.kill()
        self.process = self._spawn(self.command())
        self._watchdog = subprocess.Popen(
            ["/bin/sh", "-c", WATCHDOG, "watchdog", str(self.process.pid), self.folder],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        try:
            wait_until(lambda: self.process.poll() is not None or self.is_ready(), "an answer")
        except ServerError as error:
            raise self._failure(error) from None
        if self.process.returncode is not None:
            raise self._failure(f"it exited with status {self.process.returncode}")

    def stop(self):
        """Shut the server down cleanly."""
        self._end(self.stop_signal)

    def kill(self):
        """End the server as a crash would."""
        self._end(signal.SIGKILL)

    def _end(self, first_signal):
        if self.process is None:
            return
        children = []
        if self.process.poll() is None:
            children = psutil.Process(self.process.pid).children(recursive=True)
            self.process.send_signal(first_signal)
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.process.wait(PATIENCE / 2)
            self.process.kill()
            self.process.wait()
        for child in children:
            with contextlib.suppress(psutil.NoSuchProcess):
                child.kill()
        wait_until(lambda: not any(map(_is_alive, children)), "the server's children to end")
        self._watchdog.kill()
        self._watchdog.communicate()
        self.process = None

    def _spawn(self, command):
        # A bare environment keeps a developer's own PG* or RABBITMQ_* settings out.
        basics = {"PATH": os.environ["PATH"], "HOME": str(self.folder), "LANG": "C.UTF-8"}
        with self.log.open("ab") as log:
            return subprocess.Popen(
                [str(word) for word in command],
                cwd=self.folder,
                env=basics | self.environment(),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
                **self._identity,
            )

    def _hand_over(self, path):
        if self._identity:
            os.chown(path, self._identity["user"], self._identity["group"])

    def _failure(self, cause):
        tail = self.log.read_text(encoding="utf-8", errors="replace")[-4000:]
        return ServerError(f"{type(self).__name__} did not start: {cause}. Its log ends:\n{tail}")


def _is_alive(process):
    # In a container with no init, nothing reaps an orphan.
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
