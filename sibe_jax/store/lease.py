"""A lock in a bucket. Its holder keeps rewriting it, so a killed run's lock is seen to be dead."""

import contextlib
import itertools
import threading
import time
from typing import Any

from sibe_jax.errors import InputError
from sibe_jax.parallel.progress import log

# Cloud Storage allows one write a second to an object.
BEAT_SECONDS = 3.0
_BEATS_MISSED_BY_THE_DEAD = 20


def in_use(workdir: object) -> InputError:
    return InputError(f"Another run is using {workdir}: wait for it, or use another workdir.")


class Lease:
    """Locks are numbered files, and the highest counts: of two runs that take over, only one can create it.

    No clocks are compared. `owner` is shared only by runs that can't be alive at once.
    """

    def __init__(self, fs: Any, folder: str, owner: str, workdir: str) -> None:
        self._fs, self._folder, self._owner, self._workdir = fs, folder, owner, workdir
        self._number, self._released = -1, threading.Event()
        self._heart = threading.Thread(target=self._beat, daemon=True)

    def acquire(self) -> None:
        number, content = self._current()
        if content is not None and content.split()[:1] != [self._owner]:
            log.info("%s is locked: seeing whether that run is still alive", self._workdir)
            for _ in range(_BEATS_MISSED_BY_THE_DEAD):
                time.sleep(BEAT_SECONDS)
                if (now := self._current())[1] is None:
                    number = -1
                    break
                if now != (number, content):
                    raise in_use(self._workdir)
        self._number = number + 1
        try:
            self._write(0, "create")
        except FileExistsError:
            raise in_use(self._workdir) from None
        for dead in self._numbers():
            if dead < self._number:
                self._remove(dead)
        self._heart.start()

    def check(self) -> None:
        """Stops a run that was paused for so long that another took its place."""
        if self._released.is_set() or not self._is_held():
            raise InputError(f"Another run has taken over {self._workdir}, so this one has stopped.")

    def release(self) -> None:
        self._released.set()
        self._heart.join()
        if self._is_held():
            self._remove(self._number)

    def _beat(self) -> None:
        for beat in itertools.count(1):
            if self._released.wait(BEAT_SECONDS):
                return
            # A beat lost to the network is made up for by the next.
            with contextlib.suppress(Exception):
                if not self._is_held():
                    return
                self._write(beat, "overwrite")

    def _is_held(self) -> bool:
        number, content = self._current()
        return number == self._number and (content or "").split()[:1] == [self._owner]

    def _current(self) -> tuple[int, str | None]:
        number = max(self._numbers(), default=-1)
        try:
            return number, self._fs.cat_file(f"{self._folder}/{number}").decode() if number >= 0 else None
        except FileNotFoundError:
            return number, None

    def _numbers(self) -> list[int]:
        names = (path.rpartition("/")[2] for path in self._fs.find(self._folder))
        return [int(name) for name in names if name.isdecimal()]

    def _write(self, beat: int, mode: str) -> None:
        self._fs.pipe_file(f"{self._folder}/{self._number}", f"{self._owner} {beat}".encode(), mode=mode)

    def _remove(self, number: int) -> None:
        with contextlib.suppress(FileNotFoundError):
            self._fs.rm_file(f"{self._folder}/{number}")
