"""Ctrl-C during a long call into C, where Python's own handler would wait for it to return."""

import os
import signal
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console

from ..._formats.scratch import remove_unfinished

_SECONDS_TO_UNWIND = 0.5


def _watch(signals: socket.socket, ended: threading.Event) -> None:
    while received := signals.recv(1):
        if received[0] == signal.SIGINT and not ended.wait(_SECONDS_TO_UNWIND):
            remove_unfinished()
            Console(stderr=True).show_cursor()  # a progress bar hides it
            os._exit(128 + signal.SIGINT)
    signals.close()


@contextmanager
def stopping_promptly() -> Iterator[None]:
    """Ends the process if the block has not ended by itself soon after Ctrl-C."""
    reader, writer = socket.socketpair()  # Windows cannot signal through a pipe
    writer.setblocking(False)
    ended = threading.Event()
    threading.Thread(target=_watch, args=(reader, ended), daemon=True).start()
    previous = signal.set_wakeup_fd(writer.fileno())
    try:
        yield
    finally:
        ended.set()
        signal.set_wakeup_fd(previous)
        writer.close()
