"""Defines the messages between a worker and its child processes.

Orders and outcomes are lines of JSON on a socket. Log lines and progress are *notes*, which share
one pipe with whatever is written to descriptors 1 and 2. So all output keeps its order, and a crash
loses none of it. A random marker tells a note from other output.

A job's requests, their answers and the log levels have a second socket, which a thread of the child
reads also while job code runs.
"""

from typing import Literal

from msgspec import Raw, Struct, json

from jobledger.integrations.observers import Observed
from jobledger.jobs.requests import Answer, AnyRequest
from jobledger.model.lifecycle import Outcome
from jobledger.model.logs import LogLine
from jobledger.model.run import Progress

Stopping = Literal["soft_time_limit", "canceled"]


class Message(Struct, frozen=True, array_like=True, tag=True, gc=False):
    """The base of all messages on the two sockets."""


class Setup(Message, frozen=True):
    """Tells a new child which jobs to import, and how to run them."""

    sources: str
    search_path: list[str]
    marker: str
    shared: bool
    levels: dict[str, int]


class Start(Message, frozen=True):
    """Tells a child to execute one attempt."""

    # Numbers the attempts of one child.
    ticket: int
    run_id: str
    attempt: int
    job: str
    params: Raw
    secrets: list[str]
    checkpoint: Raw
    # By `time.monotonic_ns`, which all processes of a host share.
    sent_at: int = 0
    # Only for a child that observes.
    observed: Observed | None = None
    preview: bool = False


class Stop(Message, frozen=True):
    """Stops one attempt in a shared child, where a signal could not single it out."""

    ticket: int
    why: Stopping


class Imported(Message, frozen=True):
    """Tells the worker each job's source digest. The files may have changed since it started."""

    source_digests: dict[str, str]


class Ready(Message, frozen=True):
    """Tells the worker that the child has imported the jobs."""

    # The application has set up OpenTelemetry or Sentry.
    observes: bool = False


class Done(Message, frozen=True):
    """Tells the worker how an attempt ended."""

    ticket: int
    outcome: Outcome
    # Why the child must be replaced, if it must. It completes the sentence "a run ...".
    retire: str | None = None
    # A thread that may know the attempt's secrets still runs.
    secrets_remain: bool = False


class Ask(Message, frozen=True):
    """Carries a job's request to the worker."""

    ticket: int
    # Numbers the requests of one child.
    number: int
    request: AnyRequest


class Reply(Message, frozen=True):
    """Carries the answer to an `Ask`."""

    number: int
    answer: Answer


class Levels(Message, frozen=True):
    """Sets a child's log levels."""

    levels: dict[str, int]


class Note(Struct, frozen=True, array_like=True, gc=False):
    """Carries one log line or progress report to the worker."""

    ticket: int
    line: LogLine | None = None
    progress: Progress | None = None
    # The line has no line break yet, and the next one from its logger takes its place.
    unfinished: bool = False


_encode = json.Encoder().encode
decode_setup = json.Decoder(Setup).decode
decode_order = json.Decoder(Start | Stop).decode
decode_answer = json.Decoder(Imported | Ready | Done).decode
decode_note = json.Decoder(Note).decode
decode_ask = json.Decoder(Ask).decode
decode_reply = json.Decoder(Reply | Levels).decode


def encode(message: Message | Note) -> bytes:
    return _encode(message) + b"\n"
