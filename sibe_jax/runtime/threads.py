"""Spreads NumPy work over the cores."""

import functools
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Result = TypeVar("Result")

# Beyond this, threads mostly wait for the interpreter's lock.
_MOST_THREADS = 8
# BLAS's thread count belongs to the whole process, so callers take turns to change it.
_TURN = threading.Lock()


@functools.cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


def slices(stop: int, step: int, start: int = 0) -> list[slice]:
    """Parts of `step` rows, and of at least one."""
    step = max(step, 1)
    return [slice(first, min(first + step, stop)) for first in range(start, stop, step)]


def in_parallel(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """Maps on as many threads as BLAS may use, each with single-threaded BLAS. Calls must not nest."""
    if len(items) > 1:
        with _TURN:
            threads = min([_MOST_THREADS, *(library["num_threads"] for library in _blas().info())])
            if threads > 1:
                with _blas().limit(limits=1), ThreadPoolExecutor(threads) as pool:
                    return list(pool.map(function, items))
    return [function(item) for item in items]
