"""Joins the other hosts for the length of a command. On a single host nothing here imports JAX."""

import contextlib
import os
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from typing import Any

from sibe_jax.errors import InputError
from sibe_jax.parallel.hosts import WAIT_MS, barrier, coordinator_link, index, is_writer

_FAREWELL_MS, _LINGER_SECONDS = 5000, 1.0
_ENDING = "sibe/ending"


@contextlib.contextmanager
def connect(
    coordinator: str | None = None,
    hosts: int | str | None = None,
    host_id: int | str | None = None,
    cluster: str | None = None,
) -> Iterator[None]:
    """Joins the other hosts, before JAX computes anything. With no arguments there are none.

    An error inside ends the process on every host, with the same message.
    """
    if (coordinator, hosts, host_id, cluster) == (None,) * 4:
        yield
        return
    from sibe_jax.parallel.launch import join

    join(coordinator, hosts, host_id, cluster)
    client, host = coordinator_link(), index()
    watcher = threading.Thread(target=_end_on_failure, args=(client, host == 0), daemon=True)
    watcher.start()
    try:
        yield
        barrier("the end")
    except BaseException as error:
        if not isinstance(error, InputError | OSError | KeyboardInterrupt | SystemExit):
            traceback.print_exc()
        reason = " ".join(str(error).split()) or type(error).__name__
        # The first failure is the cause, and the store keeps it.
        with contextlib.suppress(RuntimeError):
            client.key_value_set(_ENDING, f"Host {host} stopped: {reason}")
        watcher.join()
        raise
    if is_writer():
        client.key_value_set(_ENDING, "")
    watcher.join()


def _end_on_failure(client: Any, is_first: bool) -> None:
    """Runs in a thread, since the main one may be inside a collective that will never finish."""
    try:
        failure = client.blocking_key_value_get(_ENDING, WAIT_MS)
    except RuntimeError:
        failure = "The coordinator is gone: see the first host's output."
    if failure:
        print(f"error: {failure}", file=sys.stderr, flush=True)
        # The coordinator must outlive the delivery of the message.
        with contextlib.suppress(RuntimeError):
            client.wait_at_barrier(_ENDING, _FAREWELL_MS)
        # A host that sees the coordinator go before it has left itself aborts, with a stack trace.
        time.sleep(_LINGER_SECONDS * is_first)
        # An ordinary exit would wait in JAX's own shutdown for hosts that have gone.
        os._exit(1)
