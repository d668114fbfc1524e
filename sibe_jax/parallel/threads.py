"""Spreads NumPy work over the cores."""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

from threadpoolctl import ThreadpoolController

# Beyond this, threads mostly wait for the interpreter's lock.
_MOST_THREADS = 8


class _Blas:
    """BLAS's thread count belongs to the process, so the first to come sets it and the last restores it."""

    def __init__(self) -> None:
        self._lock, self._users, self._threads = threading.Lock(), 0, 1
        self._limit = contextlib.ExitStack()

    @functools.cached_property
    def _libraries(self) -> ThreadpoolController:
        return ThreadpoolController().select(user_api="blas")

    @contextlib.contextmanager
    def single_threaded(self) -> Iterator[int]:
        """Gives the threads that it had. They gain little on small matmuls, and spin on a busy machine."""
        with self._lock:
            if not self._users:
                self._threads = min(
                    [_MOST_THREADS, *(each["num_threads"] for each in self._libraries.info())]
                )
                if self._threads > 1:
                    self._limit.enter_context(self._libraries.limit(limits=1))
            self._users += 1
        try:
            yield self._threads
        finally:
            with self._lock:
                self._users -= 1
                if not self._users:
                    self._limit.close()


single_threaded_blas = _Blas().single_threaded


def slices(stop: int, step: int, start: int = 0) -> list[slice]:
    """Parts of `step` rows, and of at least one."""
    step = max(step, 1)
    return [slice(first, min(first + step, stop)) for first in range(start, stop, step)]


def in_parallel[Item, Result](function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """Maps on as many threads as BLAS may use, in place of BLAS's own."""
    if len(items) > 1:
        with single_threaded_blas() as threads:
            if threads > 1:
                with ThreadPoolExecutor(threads) as pool:
                    return list(pool.map(function, items))
    return [function(item) for item in items]
