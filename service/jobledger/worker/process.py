"""Starts one child process, sends it attempts and signals, and reads its output and outcomes."""

import asyncio
import contextlib
import logging
import os
import secrets
import select
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping
from time import monotonic_ns
from typing import Protocol

from msgspec import DecodeError, Struct

from jobledger.integrations.observers import observed
from jobledger.jobs.command import describe_exit
from jobledger.jobs.requests import Answer, AnyRequest
from jobledger.model import limits
from jobledger.model.lifecycle import Outcome
from jobledger.model.run import Error, Run
from jobledger.worker import messages
from jobledger.worker.answering import ENDED
from jobledger.worker.exchange import Exchange
from jobledger.worker.output import Splitter

log = logging.getLogger("jobledger.worker")

_READ_BYTES = 64 * limits.KIB
# More than a pipe holds, and yet an end if a job's subprocess writes for ever.
_DRAIN_READS = 20
# A child is replaced rather than have more of its earlier runs' secrets masked in each run.
_MOST_EARLIER_SECRETS = 100
_MOST_EARLIER_SECRET_CHARACTERS = 16 * limits.KIB


class Listener(Protocol):
    """Takes the output of one attempt."""

    def note(self, note: messages.Note) -> None: ...
    def plain(self, line: bytes, unseen: int) -> None: ...
    def unfinished(self, line: bytes) -> None: ...
    def end(self) -> None: ...


OnRequest = Callable[[AnyRequest, Callable[[Answer], None]], None]


class _Active(Struct, frozen=True):
    listener: Listener
    on_request: OnRequest
    outcome: asyncio.Future[Outcome]
    secrets: list[str]


class Child(asyncio.Protocol):
    """Controls one child: a supervisor process, and under it the process that runs jobs."""

    def __init__(self, *, shared: bool, on_exit: Callable[["Child"], None]) -> None:
        self.shared = shared
        self.usable = True
        self.attempts_started = 0
        # Of earlier runs, whose threads may yet write them straight to descriptor 1 or 2.
        self.earlier_secrets: frozenset[str] = frozenset()
        # Of each job, as this child imported it.
        self.source_digests: dict[str, str] = {}
        self._on_exit = on_exit
        self._loop = asyncio.get_running_loop()
        self._ready: asyncio.Future[bool] = self._loop.create_future()
        self._exited = asyncio.Event()
        self._active: dict[int, _Active] = {}
        self._exchange = Exchange(self._ask)
        self._marker = f"\x1e{secrets.token_hex(4)}"
        self._splitter = Splitter(self._marker, self._note, self._plain)
        # Asking costs less than a read that finds nothing, and raises.
        self._output_waits = select.poll()
        self._received = b""
        self._unsent: list[bytes] = []
        self._killed = False
        self._observes = False
        # The outcome of an attempt whose leftovers must end before its run does.
        self._last_outcome: Outcome | None = None
        self._transport: asyncio.Transport | None = None

    @property
    def idle(self) -> bool:
        return not self._active

    async def start(self, sources: str, levels: Mapping[str, int]) -> bool:
        """Says whether the child became ready. Raises OSError if there is no process."""
        channel, exchange = self._spawn()
        os.set_blocking(self._output, False)
        self._loop.add_reader(self._output, self._read_output)
        self._output_waits.register(self._output, select.POLLIN)
        await self._loop.create_connection(lambda: self._exchange, sock=exchange)
        self._transport, _ = await self._loop.create_connection(lambda: self, sock=channel)
        path = list(map(str, sys.path))
        self._send(messages.Setup(sources, path, self._marker, self.shared, dict(levels)))
        return await self._ready

    def execute(
        self, run: Run, hidden: list[str], listener: Listener, on_request: OnRequest
    ) -> tuple[int, asyncio.Future[Outcome]]:
        """The attempt's ticket, and its outcome to come."""
        ticket = self.attempts_started = self.attempts_started + 1
        outcome: asyncio.Future[Outcome] = self._loop.create_future()
        self._active[ticket] = _Active(listener, on_request, outcome, hidden)
        told = run.id, run.attempt, run.job, run.params, hidden, run.checkpoint, monotonic_ns()
        facts = observed(run) if self._observes else None
        self._send(messages.Start(ticket, *told, facts, run.preview))
        return ticket, outcome

    def stop(self, ticket: int, why: messages.Stopping) -> None:
        if ticket not in self._active:
            return
        if self.shared:
            self._send(messages.Stop(ticket, why))
        else:
            # Whatever the interrupted job leaves behind ends with its process.
            self.usable = False
            self._signal(signal.SIGTERM if why == "canceled" else signal.SIGUSR1)

    def set_levels(self, levels: Mapping[str, int]) -> None:
        self._exchange.send(messages.Levels(dict(levels)))

    def kill(self) -> None:
        """Ends the child and every process that descends from it."""
        self.usable = False
        if not self._killed and not self._exited.is_set():
            self._killed = True
            self._signal(signal.SIGKILL)

    async def wait(self) -> None:
        await self._exited.wait()

    def data_received(self, data: bytes) -> None:
        *lines, self._received = (self._received + data).split(b"\n")
        # All that the attempts wrote is in the pipe by now.
        self._drain_output()
        try:
            answers = list(map(messages.decode_answer, lines))
        except DecodeError:
            self.kill()
            return
        for answer in answers:
            if isinstance(answer, messages.Done):
                if answer.ticket in self._active:
                    self._done(answer)
            elif isinstance(answer, messages.Ready):
                self._observes = answer.observes
                self._set_ready(True)
            else:
                self.source_digests = answer.source_digests

    def _spawn(self) -> tuple[socket.socket, socket.socket]:
        """Starts the process, and returns its channel and exchange. A failure leaks nothing."""
        with contextlib.ExitStack() as theirs, contextlib.ExitStack() as on_failure:

            def share(our_end: int, their_end: int) -> tuple[int, int]:
                on_failure.callback(os.close, our_end)
                theirs.callback(os.close, their_end)
                return our_end, their_end

            channel, their_channel = share(*(it.detach() for it in socket.socketpair()))
            exchange, their_exchange = share(*(it.detach() for it in socket.socketpair()))
            self._output, their_output = share(*os.pipe())
            self._control, their_control = share(*reversed(os.pipe()))
            passed = (their_channel, their_exchange, their_control)
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "jobledger.worker.child", *map(str, passed)],
                stdin=subprocess.DEVNULL,
                stdout=their_output,
                stderr=their_output,
                # Python buffers what it writes to a pipe, in a command or a subprocess too.
                env=os.environ | {"PYTHONUNBUFFERED": "1"},
                pass_fds=passed,
                start_new_session=True,
            )
            try:
                # A closed channel would not do: the job's forks hold it open.
                threading.Thread(target=self._await_exit, name="child-exit", daemon=True).start()
            except RuntimeError as error:
                # Threads count against the container's limit on processes.
                self._process.kill()
                self._process.wait()
                raise OSError(str(error)) from None
            on_failure.pop_all()
        return socket.socket(fileno=channel), socket.socket(fileno=exchange)

    def _ask(self, ask: messages.Ask) -> None:
        def reply(answer: Answer) -> None:
            self._exchange.send(messages.Reply(ask.number, answer))

        # The log lines and the progress that came before the request are in the pipe by now.
        self._drain_output()
        if ask.ticket in self._active:
            self._active[ask.ticket].on_request(ask.request, reply)
        else:
            reply(ENDED)

    def _done(self, done: messages.Done) -> None:
        retire = done.retire
        if retire is None and done.secrets_remain:
            retire = self._remember(self._active[done.ticket].secrets)
        if retire is not None and self.usable:
            log.info("a child process is replaced, because a run %s", retire)
            self.usable = False
        if self.shared:
            self._settle(done.ticket, done.outcome)
        elif self.usable:
            self._splitter.flush()
            self._settle(done.ticket, done.outcome)
        else:
            self._last_outcome = done.outcome
            self.kill()

    def _remember(self, hidden: list[str]) -> str | None:
        """Adds to `earlier_secrets`. Returns why the child must be replaced, if it must."""
        known = self.earlier_secrets = self.earlier_secrets.union(hidden)
        characters = sum(map(len, known))
        if len(known) > _MOST_EARLIER_SECRETS or characters > _MOST_EARLIER_SECRET_CHARACTERS:
            return "left its secrets to a thread, and there are too many to mask"
        return None

    def _send(self, message: messages.Message) -> None:
        self._unsent.append(messages.encode(message))
        # A write may hand the CPU to the child, so the attempts of one claim are prepared first.
        if len(self._unsent) == 1:
            self._loop.call_soon(self._write)

    def _write(self) -> None:
        data, self._unsent = b"".join(self._unsent), []
        if self._transport is not None and not self._transport.is_closing():
            self._transport.write(data)

    def _read_output(self) -> bool:
        """Says whether more may be waiting."""
        try:
            data = os.read(self._output, _READ_BYTES)
        except BlockingIOError:
            return False
        if not data:
            self._loop.remove_reader(self._output)
        self._splitter.feed(data)
        if self._active and not self.shared and (line := self._splitter.unfinished):
            self._active[self.attempts_started].listener.unfinished(line)
        return bool(data)

    def _drain_output(self) -> None:
        for _ in range(_DRAIN_READS):
            if self._exited.is_set() or not (self._output_waits.poll(0) and self._read_output()):
                return

    def _note(self, note: messages.Note) -> None:
        if note.ticket in self._active:
            self._active[note.ticket].listener.note(note)
        elif note.line is not None:
            self._stray(note.line.message)

    def _plain(self, line: bytes, unseen: int) -> None:
        if self._active and not self.shared:
            self._active[self.attempts_started].listener.plain(line, unseen)
        else:
            self._stray(line.decode(errors="replace"))

    def _stray(self, text: str) -> None:
        """Once a job has run, output that belongs to no attempt may hold any run's secret."""
        if self.attempts_started == 0:
            log.info("a starting child wrote: %s", text)
        else:
            log.debug("a child wrote %d characters outside any run", len(text))

    def _await_exit(self) -> None:
        self._process.wait()
        with contextlib.suppress(RuntimeError):
            self._loop.call_soon_threadsafe(self._exit)

    def _exit(self) -> None:
        self.usable = False
        self._drain_output()
        self._splitter.flush()
        self._loop.remove_reader(self._output)
        os.close(self._output)
        os.close(self._control)
        self._exited.set()
        self._exchange.close()
        if self._transport is not None:
            self._transport.abort()
        if self._last_outcome is not None:
            outcome = self._last_outcome
        elif self._killed:
            cause = "the process was killed, with all the attempts in it"
            outcome = Outcome("worker_lost", error=Error("WorkerLost", cause))
        else:
            cause = f"the job's process {describe_exit(self._process.returncode)}"
            outcome = Outcome("worker_lost", error=Error("ProcessDied", cause))
        for ticket in list(self._active):
            self._settle(ticket, outcome)
        self._set_ready(False)
        self._on_exit(self)

    def _settle(self, ticket: int, outcome: Outcome) -> None:
        active = self._active.pop(ticket)
        active.listener.end()
        if not active.outcome.done():
            active.outcome.set_result(outcome)

    def _set_ready(self, ready: bool) -> None:
        if not self._ready.done():
            self._ready.set_result(ready)

    def _signal(self, number: int) -> None:
        """Asks the supervisor to signal the job process."""
        with contextlib.suppress(BrokenPipeError):
            os.write(self._control, bytes([number]))
