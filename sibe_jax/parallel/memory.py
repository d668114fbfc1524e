"""The most memory that a piece of work holds."""

import contextlib
import dataclasses
import re
import threading
from collections.abc import Iterator
from pathlib import Path

from sibe_jax.parallel.process import release_freed_memory

GIB = 2**30
_SAMPLE_SECONDS = 0.05


@dataclasses.dataclass
class Peak:
    bytes: int = 0


def _high_water() -> int:
    """The process's peak so far, where the kernel says."""
    status = Path("/proc/self/status")
    found = status.exists() and re.search(rb"VmHWM:\s*(\d+) kB", status.read_bytes())
    return int(found[1]) * 1024 if found else 0


@contextlib.contextmanager
def peak_memory() -> Iterator[Peak]:
    """Resident memory: exact for work that sets the process's record on Linux, and otherwise sampled.

    Resetting the kernel's mark would be exact always, but would hide the run's peak from `time` and Slurm.
    """
    import psutil

    release_freed_memory()
    process, peak, before, done = psutil.Process(), Peak(), _high_water(), threading.Event()

    def sample() -> None:
        peak.bytes = max(peak.bytes, process.memory_info().rss)

    def watch() -> None:
        while not done.wait(_SAMPLE_SECONDS):
            sample()

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield peak
    finally:
        done.set()
        watcher.join()
    sample()
    if (after := _high_water()) > before:
        peak.bytes = max(peak.bytes, after)
