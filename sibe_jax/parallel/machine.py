"""How much memory this machine allows, and how fast it multiplies."""

import functools
import time
from pathlib import Path

import jax
import numpy as np
import psutil

from sibe_jax.parallel.precision import contract, resolve_precision
from sibe_jax.parallel.process import enable_compilation_cache

_PROBE_SECONDS = 0.06


def host_bytes() -> int:
    """The machine's memory, or less in a container or a Slurm job."""
    limits, own, root = [psutil.virtual_memory().total], Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
    for line in own.read_text().splitlines() if own.exists() else ():
        group = Path(line.split(":", 2)[2].lstrip("/"))
        for folder in (group, *group.parents):
            paths = root / folder / "memory.max", root / "memory" / folder / "memory.limit_in_bytes"
            values = [path.read_text().strip() for path in paths if path.exists()]
            limits += [int(value) for value in values if value.isdecimal()]
    return min(limits)


def device_bytes() -> float:
    return (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit", np.inf)


@functools.cache
def matmul_rate(precision: str) -> float:
    """FLOP/s of one device, from a moment of work."""
    enable_compilation_cache()
    size = 1024 if jax.default_backend() == "cpu" else 8192
    x = jax.device_put(np.ones((size, size), resolve_precision(precision)), jax.local_devices()[0])
    product = jax.jit(contract, static_argnums=0)
    seconds: list[float] = []
    # The first calls compile, and wake the cores.
    while sum(seconds[1:]) < _PROBE_SECONDS:
        started = time.perf_counter()
        product("mk,nk->mn", x, x).block_until_ready()
        seconds.append(time.perf_counter() - started)
    return 2 * size**3 / min(seconds)
