"""Process-wide settings that make repeated work fast, and the profiler."""

import contextlib
import ctypes
import functools
import platform
from collections.abc import Iterator
from pathlib import Path

import platformdirs

from sibe_jax.parallel import hosts

# glibc's mallopt parameters.
_TRIM_THRESHOLD, _MMAP_MAX, _ARENA_MAX = -1, -4, -8


@functools.cache
def start_jax() -> None:
    """Names the devices, and keeps compiled programs between runs unless the user has set that up already.

    Only host 0 writes JAX's cache. In a folder of its own, a rerun would leave the others compiling without
    it, which on GPUs they wait for. So several hosts cache only in a shared folder that the user names.
    """
    import jax

    from sibe_jax.parallel.devices import announce_devices

    announce_devices()
    if jax.config.values["jax_compilation_cache_dir"] is None and jax.process_count() == 1:
        jax.config.update("jax_compilation_cache_dir", str(platformdirs.user_cache_path("sibe-jax") / "xla"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


@functools.cache
def keep_freed_memory() -> None:
    """Stops glibc from returning each step's buffers to the kernel, only to fault them in again."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        for parameter, value in ((_TRIM_THRESHOLD, 2**31 - 1), (_MMAP_MAX, 0), (_ARENA_MAX, 1)):
            libc.mallopt(parameter, value)


def release_freed_memory() -> None:
    """Returns what `keep_freed_memory` has held on to, for when one kind of work is over."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


@contextlib.contextmanager
def profiled(folder: str | None) -> Iterator[None]:
    """Writes a trace of JAX's work to `folder`, if there is one. No profiling server is started."""
    if folder is None:
        yield
        return
    import jax

    options = jax.profiler.ProfileOptions()
    # A record of every Python call would slow the run and bury the devices' work.
    options.python_tracer_level = 0
    if hosts.count() > 1:
        # Traces are named by machine, and one machine may run several processes.
        folder = f"{folder}/host-{hosts.index()}"
    if "://" not in folder:
        # The trace is written last, which is too late to learn that it can't be.
        Path(folder).mkdir(parents=True, exist_ok=True)
    with jax.profiler.trace(folder, profiler_options=options):
        yield
