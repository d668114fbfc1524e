"""Lazy properties whose values several objects and threads can share."""

import threading
from collections.abc import Callable
from typing import Any


class Once:
    """A value that is worked out by the first thread to ask for it."""

    def __init__(self) -> None:
        self._lock, self._values = threading.Lock(), list[Any]()

    def get[T](self, compute: Callable[[], T]) -> T:
        with self._lock:
            if not self._values:
                self._values.append(compute())
            return self._values[0]


class step[T]:
    """A property whose value is kept in `owner.steps[name]`, a `Once` that other owners may hold too."""

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self._compute = compute

    def __get__(self, owner: Any, kind: type | None = None) -> T:
        if owner is None:
            return self  # type: ignore[return-value]
        return owner.steps[self._compute.__name__].get(lambda: self._compute(owner))
