"""Starts a child. Its arguments are three descriptors: the channel, the levels and the lifeline."""

import ctypes
import fcntl
import gc
import os
import signal
import socket
import sys
import threading

import uvloop

from jobledger.config.log_levels import Levels
from jobledger.jobs.catalog import Catalog, Sources
from jobledger.worker import messages
from jobledger.worker.child import shared
from jobledger.worker.child.capture import Capture
from jobledger.worker.child.single import Single

_PR_SET_CHILD_SUBREAPER = 36


def main(channel_fd: int, levels_fd: int, lifeline_fd: int) -> None:
    for descriptor in (channel_fd, levels_fd, lifeline_fd):
        os.set_inheritable(descriptor, False)
    if sys.platform == "linux":
        # The kernel kills this group when the worker dies, even if a job never lets go of the GIL.
        fcntl.fcntl(lifeline_fd, fcntl.F_SETOWN, -os.getpid())
        fcntl.fcntl(lifeline_fd, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(lifeline_fd, fcntl.F_SETFL, os.O_ASYNC)
        # A job's orphans become this process's children, where it can see that they are left.
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)

    channel = socket.socket(fileno=channel_fd)
    channel.setblocking(True)
    orders = channel.makefile("rb")
    setup = messages.decode_setup(orders.readline())
    sys.path[:] = setup.search_path
    capture = Capture(setup.marker)
    catalog = Catalog(Sources.model_validate_json(setup.sources))
    levels = Levels()
    levels.apply(setup.levels)
    threading.Thread(target=_follow_levels, args=(levels_fd, levels), daemon=True).start()
    gc.freeze()
    if setup.shared:
        uvloop.run(shared.serve(catalog, capture, channel))
    else:
        Single(catalog, capture).serve(channel, orders)


def _follow_levels(descriptor: int, levels: Levels) -> None:
    with os.fdopen(descriptor, "rb") as updates:
        for line in updates:
            levels.apply(messages.decode_levels(line))
    # The worker is gone.
    os.killpg(0, signal.SIGKILL)


main(*map(int, sys.argv[1:]))
