"""How much memory this machine allows, and how fast it multiplies."""

import functools
import time
from pathlib import Path
from typing import Any

import jax
import numpy as np
import psutil

from sibe_jax.errors import InputError
from sibe_jax.parallel.memory import GIB
from sibe_jax.parallel.precision import contract, resolve_precision
from sibe_jax.parallel.process import start_jax

_PROBE_SECONDS = 0.06
# For a transformer's programs. Other backends ignore them.
GPU_OPTIONS: dict[str, Any] = {
    # cuBLAS adds biases and residuals itself, and needs no lengthy search for each matmul's tiles.
    "xla_gpu_enable_triton_gemm": False,
    # Joining the queries', keys' and values' matmuls would copy their weights and results.
    "xla_gpu_dot_merger_threshold_mb": 0,
}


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


def peak_bytes(program: jax.stages.Compiled) -> int:
    """The most that a program holds on each device, as its compiler laid it out."""
    sizes = program.memory_analysis()
    assert sizes is not None
    results = sizes.output_size_in_bytes - sizes.alias_size_in_bytes
    return sizes.argument_size_in_bytes + sizes.temp_size_in_bytes + results


def compiled_to_fit(lowered: jax.stages.Lowered, work: str, remedy: str) -> jax.stages.Compiled:
    """Compiles a program, and refuses one that the compiler says is too large for a device."""
    try:
        program = lowered.compile()
    except jax.errors.JaxRuntimeError as error:
        # A TPU's compiler refuses by itself.
        if "RESOURCE_EXHAUSTED" not in str(error):
            raise
        raise InputError(
            f"{work} doesn't fit on a device ({str(error).splitlines()[0]}): {remedy}."
        ) from None
    if (needed := peak_bytes(program)) > (there := device_bytes()):
        raise InputError(
            f"{work} needs {needed / GIB:.1f} GiB, and a device has {there / GIB:.1f}: {remedy}."
        )
    return program


@functools.cache
def matmul_rate(precision: str) -> float:
    """FLOP/s of one device, from a moment of work."""
    start_jax()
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
