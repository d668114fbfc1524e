"""Named locks between the processes that share a workdir. A lock goes with the process that held it."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import filelock


class Locks:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def take(self, name: str) -> filelock.BaseFileLock | None:
        """The lock, for any thread to release. None if another process has it."""
        lock = self._lock(name)
        try:
            lock.acquire(timeout=0)
        except filelock.Timeout:
            return None
        return lock

    @contextlib.contextmanager
    def holding(self, name: str) -> Iterator[None]:
        """Waits for the lock."""
        with self._lock(name):
            yield

    def is_held(self, name: str) -> bool:
        if lock := self.take(name):
            lock.release()
        return lock is None

    def any_held(self, prefix: str) -> bool:
        return any(self.is_held(path.name) for path in self._folder.glob(f"{prefix}*"))

    def _lock(self, name: str) -> filelock.BaseFileLock:
        self._folder.mkdir(parents=True, exist_ok=True)
        return filelock.FileLock(self._folder / name, thread_local=False)
