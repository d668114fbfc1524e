"""One compiled program as a row of the table."""

import jax

from sibe_jax.parallel.machine import peak_bytes
from tools.compiling.counting import Kernel, Program
from tools.compiling.targets import Target
from tools.compiling.work import Work


def row_of(work: Work, program: jax.stages.Compiled, target: Target) -> dict[str, float]:
    kernels = list(Program(program.as_text() or "").kernels())

    def of_kinds(*kinds: str) -> list[Kernel]:
        return [kernel for kernel in kernels if kernel.kind in kinds]

    def seconds(kernel: Kernel) -> float:
        multiplying = kernel.narrow_flop / target.narrow_rate + kernel.wide_flop / target.wide_rate
        return max(kernel.bytes / target.bytes_per_second, multiplying)

    roofline = sum(map(seconds, kernels)) + work.hidden_flop / target.narrow_rate
    return {
        "dispatches": work.calls,
        "kernels": sum(kernel.launches for kernel in kernels),
        "GB moved": sum(kernel.bytes for kernel in kernels) / 1e9,
        "GB in sorts, scatters, gathers": sum(x.bytes for x in of_kinds("sort", "scatter", "gather")) / 1e9,
        "collectives": sum(kernel.launches for kernel in of_kinds("collective")),
        "peak GB": peak_bytes(program) / 1e9,
        "roofline ms": 1000 * roofline,
        "job s": work.calls * roofline,
    }
