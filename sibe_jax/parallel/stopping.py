"""Ends the process at once on SIGTERM. The workdir is sound at every moment, so there is nothing to save."""

import contextlib
import os
import signal
import socket
import sys
import threading
from collections.abc import Iterator

_active = False


def _in_child() -> None:
    """A forked worker's signals are its own."""
    if _active:
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_in_child)


@contextlib.contextmanager
def on_sigterm() -> Iterator[None]:
    """Python's own handlers wait for the main thread, which may be minutes into one compiled call."""
    global _active
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    receiver, sender = socket.socketpair()
    sender.setblocking(False)
    threading.Thread(target=_watch, args=(receiver,), daemon=True).start()
    wakeup, handler = signal.set_wakeup_fd(sender.fileno()), signal.signal(signal.SIGTERM, lambda *_: None)
    _active = True
    try:
        yield
    finally:
        _active = False
        signal.signal(signal.SIGTERM, signal.SIG_DFL if handler is None else handler)
        signal.set_wakeup_fd(wakeup)
        sender.close()


def _watch(receiver: socket.socket) -> None:
    with receiver:
        while numbers := receiver.recv(64):
            if signal.SIGTERM in numbers:
                _stop()


def _stop() -> None:
    try:
        message = "\nStopped. Finished stages and checkpoints are kept: run the same command to go on."
        print(message, file=sys.stderr, flush=True)
    finally:
        os._exit(128 + signal.SIGTERM)
