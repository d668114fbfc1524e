"""Work with files that one host does for all."""

from collections.abc import Callable

from sibe_jax.parallel import hosts


def on_writer[Value](work: Callable[[], Value]) -> Value:
    """The writer does `work` alone while the others wait, and all get its answer, which must suit JSON."""
    if not hosts.is_writer():
        return hosts.from_writer(None)
    with hosts.alone():
        answer = work()
    return hosts.from_writer(answer)
