"""Starts a child. Its arguments are the descriptors of the channel, exchange and control pipe."""

import gc
import os
import sys

from jobledger.worker.child import supervisor


def main(channel_fd: int, exchange_fd: int, control_fd: int) -> None:
    del sys.argv[1:]
    for descriptor in (channel_fd, exchange_fd):
        os.set_inheritable(descriptor, False)
    supervisor.fork(control_fd)
    # Imported after the fork, which keeps the supervisor small. Collections would slow it.
    gc.disable()
    from jobledger.worker.child.startup import serve

    gc.freeze()
    gc.enable()
    serve(channel_fd, exchange_fd)


main(*map(int, sys.argv[1:]))
