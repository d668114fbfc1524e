"""The terms in which each stage says what it will take. Rates were measured on two cores (docs/scale.md)."""

import dataclasses
from collections.abc import Sequence

from sibe_jax.core.encoders.architecture import Architecture
from sibe_jax.parallel.memory import GIB

# Python, JAX and the other libraries.
_BASE_BYTES = 0.7 * GIB
# The float32 matmul rate of the machine that the stages' rates were measured on.
REFERENCE_FLOPS = 490e9


@dataclasses.dataclass(frozen=True)
class Machine:
    # Matmul rates of all devices together: in float32, and at the transformers' precision.
    flops: float
    transformer_flops: float
    accelerated: bool
    devices: int
    host_bytes: float
    # Of one accelerator.
    device_bytes: float

    @property
    def slowness(self) -> float:
        return REFERENCE_FLOPS / self.flops


@dataclasses.dataclass(frozen=True)
class Cost:
    stage: str
    seconds: float
    host_bytes: float
    # What lies on each device, which on a CPU is the host too.
    device_bytes: float = 0

    def peak(self, machine: Machine) -> float:
        return _BASE_BYTES + self.host_bytes + (0 if machine.accelerated else self.device_bytes)

    def fits(self, machine: Machine) -> bool:
        on_device = not machine.accelerated or self.device_bytes <= machine.device_bytes
        return on_device and self.peak(machine) <= machine.host_bytes


@dataclasses.dataclass(frozen=True)
class Size:
    messages: int
    nodes: int
    # Of the distinct texts.
    characters: int
    # Of the vectors that the graph is built on.
    width: int = 0

    @property
    def vector_bytes(self) -> int:
        return 4 * self.nodes * self.width

    @property
    def text_bytes(self) -> int:
        return 3 * self.characters + 100 * self.nodes


def mean_flop(a: Architecture, lengths: Sequence[int]) -> float:
    """Of one text's forward pass, over texts of these lengths."""
    return sum(map(a.forward_flop, lengths)) / len(lengths)


def transformer_rate(a: Architecture, machine: Machine) -> float:
    """FLOP/s. Narrow models spend more of their time outside matmuls."""
    return a.width / (a.width + 250) * machine.transformer_flops
