"""Runs the contender that its argument describes, and prints the measurements. Both are JSON."""

import importlib
import json
import sys
import time
from collections.abc import Callable
from typing import Any

from sibe_jax.parallel.process import keep_freed_memory

_STARTED = time.perf_counter()
# A pass this long swamps any warming up, unless it compiles.
_LONG_PASS_SECONDS = 15
_WARM_SECONDS = 5


def measure(one_pass: Callable[[], object], compiles: bool) -> dict[str, float]:
    """`cold` runs from the process's start to the end of the first pass; `warm` is the best later pass."""

    def timed() -> float:
        started = time.perf_counter()
        one_pass()
        return time.perf_counter() - started

    first, cold = timed(), time.perf_counter() - _STARTED
    passes = [first] if first > _LONG_PASS_SECONDS and not compiles else []
    while sum(passes) < _WARM_SECONDS and len(passes) < 10:
        passes.append(timed())
    return {"cold": cold, "warm": min(passes), "compile": max(first - min(passes), 0) if compiles else 0}


def _accelerator_bytes() -> int:
    if "jax" in sys.modules:
        return (sys.modules["jax"].local_devices()[0].memory_stats() or {}).get("peak_bytes_in_use", 0)
    torch = sys.modules.get("torch")
    return torch.cuda.max_memory_allocated() if torch and torch.cuda.is_available() else 0


def run(job: dict[str, Any]) -> dict[str, Any]:
    """`job` holds a `function`, such as ours.encode or peers.encode, and its arguments."""
    # The peers get the allocator setting too, except where padded batches would fragment the heap.
    if not job.pop("default_allocator", False):
        keep_freed_memory()
    module, _, function = job.pop("function").partition(".")
    package = "sibe_jax.experiments.timing" if module in ("ours", "agreement") else "tools.benchmarks"
    result = getattr(importlib.import_module(f"{package}.{module}"), function)(**job)
    return {**result, "accelerator_bytes": _accelerator_bytes()}


if __name__ == "__main__":
    print(json.dumps(run(json.loads(sys.argv[1]))))
