"""Keeps a few independent compiled calls running at once."""

import collections
from collections.abc import Callable, Hashable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

import jax

from sibe_jax.parallel import hosts

_AT_ONCE = 3


def overlapped[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], shape_of: Callable[[Item], Hashable]
) -> Iterator[Result]:
    """Maps in order, and returns finished results. The programs must hold no collectives.

    On a CPU one program alone leaves cores idle between its operations, and on an accelerator the host's
    work overlaps the device's. The first item of each shape is awaited, so that one thread compiles it.
    """
    if hosts.count() > 1:
        yield from _launched_in_order(function, items)
        return
    running: collections.deque[Future[Result]] = collections.deque()
    seen, x64 = set(), jax.enable_x64.value

    def call(item: Item) -> Result:
        # This setting belongs to a thread.
        with jax.enable_x64(x64):
            return jax.block_until_ready(function(item))

    with ThreadPoolExecutor(_AT_ONCE) as pool:
        for item in items:
            running.append(pool.submit(call, item))
            if (shape := shape_of(item)) not in seen:
                seen.add(shape)
                running[-1].result()
            if len(running) > _AT_ONCE:
                yield running.popleft().result()
        for each in running:
            yield each.result()


def _launched_in_order[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item]
) -> Iterator[Result]:
    """Hosts that launch their shared programs in different orders can halt, so this uses no threads.

    The next item is launched before a result is handed over, and runs while the caller works on that.
    """
    ahead: list[Result] = []
    for item in items:
        ahead.append(function(item))
        if len(ahead) > 1:
            yield jax.block_until_ready(ahead.pop(0))
    yield from jax.block_until_ready(ahead)
