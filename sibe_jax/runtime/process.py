"""Process-wide settings that make repeated work fast."""

import ctypes
import functools
import platform

import platformdirs

# glibc's mallopt parameters.
_TRIM_THRESHOLD, _MMAP_MAX, _ARENA_MAX = -1, -4, -8


@functools.cache
def enable_compilation_cache() -> None:
    """Keeps compiled programs between runs, unless the user has set JAX's cache up already."""
    import jax

    if jax.config.values["jax_compilation_cache_dir"] is None:
        jax.config.update("jax_compilation_cache_dir", str(platformdirs.user_cache_path("sibe-jax") / "xla"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


@functools.cache
def keep_freed_memory() -> None:
    """Stops glibc from returning each step's buffers to the kernel, only to fault them in again."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        for parameter, value in ((_TRIM_THRESHOLD, 2**31 - 1), (_MMAP_MAX, 0), (_ARENA_MAX, 1)):
            libc.mallopt(parameter, value)
