"""One run on several hosts. On a single host nothing here imports JAX, opens a port or waits."""

import contextlib
import itertools
import json
import sys
from collections.abc import Iterator
from typing import Any

from sibe_jax.errors import InputError

# The writer may work alone for hours. Heartbeats, not this limit, notice a host that has died.
WAIT_MS = 365 * 24 * 3600 * 1000
_meetings = itertools.count()
_alone = False


def coordinator_link() -> Any:
    """JAX's link to the coordinator, while this host works with others. Its barriers have no public name."""
    distributed = sys.modules.get("jax._src.distributed")
    return None if distributed is None or _alone else distributed.global_state.client


def count() -> int:
    return sys.modules["jax"].process_count() if coordinator_link() else 1


def index() -> int:
    """This host's --host_id. On a TPU, `jax.process_index()` follows the wiring instead, and may differ."""
    return sys.modules["jax._src.distributed"].global_state.process_id if coordinator_link() else 0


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
    if not (client := coordinator_link()):
        return value
    key = f"sibe/meeting/{next(_meetings)}"
    if is_writer():
        client.key_value_set(key, json.dumps([name, value]))
    client.wait_at_barrier(key, WAIT_MS)
    expected, value = json.loads(client.blocking_key_value_get(key, WAIT_MS))
    if name != expected:
        raise InputError(
            f"This host reached {name!r} while the writer reached {expected!r}: give every host the same"
            " command and the same files."
        )
    return value
