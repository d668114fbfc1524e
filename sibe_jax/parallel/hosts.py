"""One run on several hosts. On a single host nothing here imports JAX, opens a port or waits."""

import contextlib
import itertools
import json
import os
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from typing import Any

from sibe_jax.errors import InputError

# The writer may work alone for hours. Heartbeats, not this limit, notice a host that has died.
_WAIT_MS = 365 * 24 * 3600 * 1000
_FAREWELL_MS, _LINGER_SECONDS = 5000, 1.0
_ENDING = "sibe/ending"
_meetings = itertools.count()
_alone = False


def _client() -> Any:
    """JAX's link to the coordinator, while this host works with others. Its barriers have no public name."""
    distributed = sys.modules.get("jax._src.distributed")
    return None if distributed is None or _alone else distributed.global_state.client


def count() -> int:
    return sys.modules["jax"].process_count() if _client() else 1


def index() -> int:
    return sys.modules["jax"].process_index() if _client() else 0


def is_writer() -> bool:
    return index() == 0


@contextlib.contextmanager
def alone() -> Iterator[None]:
    """For work that the other hosts take no part in: inside, this host and its devices are all there is."""
    global _alone
    before, _alone = _alone, True
    try:
        yield
    finally:
        _alone = before


def barrier(name: str) -> None:
    """Waits for every host."""
    _meet(name, None)


def from_writer(value: Any) -> Any:
    """Waits for every host, and gives each the writer's `value`, which must suit JSON."""
    return _meet("from_writer", value)


def _meet(name: str, value: Any) -> Any:
    if not (client := _client()):
        return value
    key = f"sibe/meeting/{next(_meetings)}"
    if is_writer():
        client.key_value_set(key, json.dumps([name, value]))
    client.wait_at_barrier(key, _WAIT_MS)
    expected, value = json.loads(client.blocking_key_value_get(key, _WAIT_MS))
    if name != expected:
        raise InputError(
            f"This host reached {name!r} while the writer reached {expected!r}: give every host the same"
            " command and the same files."
        )
    return value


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
    client, host = _client(), index()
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
        failure = client.blocking_key_value_get(_ENDING, _WAIT_MS)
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
