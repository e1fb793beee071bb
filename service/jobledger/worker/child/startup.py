"""Prepares the job process: captures its output, imports the jobs and picks its event loop."""

import asyncio
import contextlib
import gc
import io
import os
import select
import signal
import socket
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from functools import partial

import uvloop

from jobledger.jobs.catalog import Catalog, Sources
from jobledger.worker import messages
from jobledger.worker.child import observing
from jobledger.worker.child.call import JobCall
from jobledger.worker.child.capture import Capture
from jobledger.worker.child.exchange import Exchange
from jobledger.worker.child.loggers import Loggers
from jobledger.worker.child.shared import Shared
from jobledger.worker.child.single import Single


def serve(channel_fd: int, exchange_fd: int) -> None:
    """Executes the worker's orders until the channel closes."""
    channel = socket.socket(fileno=channel_fd)
    channel.setblocking(True)
    orders = _lines(channel_fd)
    setup = messages.decode_setup(next(orders))
    sys.path[:] = setup.search_path
    capture = Capture(setup.marker)
    loggers = Loggers(capture)
    if setup.shared:
        asyncio.set_event_loop(uvloop.new_event_loop())
    catalog = Catalog(Sources.model_validate_json(setup.sources))
    digests = {name: job.source_digest for name, job in catalog.jobs.items()}
    channel.sendall(messages.encode(messages.Imported(digests)))
    loop = _loop_after_import(uvloop.new_event_loop if setup.shared else asyncio.new_event_loop)
    loggers.adopt_configuration(catalog.jobs)
    loggers.set_levels(setup.levels)
    exchange = Exchange(exchange_fd)
    threading.Thread(target=_listen, args=(exchange, loggers), daemon=True).start()
    new_call = partial(JobCall, catalog, capture.pipe, exchange)
    observed = observing.start(capture, catalog.sources.webhooks)
    gc.freeze()
    if setup.shared:
        Shared(new_call, capture, loggers, loop).serve(channel, observed)
    else:
        Single(new_call, capture, loggers, loop).serve(channel, orders, observed)


def _lines(descriptor: int) -> Iterator[bytes]:
    """Reads a socket whose other end sends the next line only after an answer to the last."""
    # Not `socket.makefile`, whose reads go through Python code.
    reader = io.BufferedReader(io.FileIO(descriptor, closefd=False))
    # A blocked read would also be woken, for nothing, when the worker reads an answer.
    arrival = select.poll()
    arrival.register(descriptor, select.POLLIN)
    while arrival.poll() and (line := reader.readline()):
        yield line


def _loop_after_import(
    new_loop: Callable[[], asyncio.AbstractEventLoop],
) -> asyncio.AbstractEventLoop:
    """The loop that the jobs' modules may have bound their clients to, or else a new one."""
    with contextlib.suppress(RuntimeError), warnings.catch_warnings(action="ignore"):
        if not (loop := asyncio.get_event_loop()).is_closed():
            return loop
    asyncio.set_event_loop(loop := new_loop())
    return loop


def _listen(exchange: Exchange, loggers: Loggers) -> None:
    exchange.listen(loggers.set_levels)
    # The worker is gone.
    os.killpg(0, signal.SIGKILL)
