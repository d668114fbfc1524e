"""What each stage will take, from its arithmetic and from rates measured on two cores (docs/scale.md)."""

import dataclasses
from collections.abc import Callable, Sequence

from sibe_jax.core.encoders.architecture import Architecture
from sibe_jax.parallel.memory import GIB
from sibe_jax.settings import Config

# Python, JAX and the other libraries.
_BASE_BYTES = 0.7 * GIB
# The float32 matmul rate of the machine that the rates below were measured on.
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


def _token_flop(a: Architecture, lengths: Sequence[int]) -> float:
    """Of one forward pass over texts of these lengths."""
    return sum(map(a.forward_flop, lengths))


def _share_of_limit(a: Architecture) -> float:
    """Narrow models spend more of their time outside matmuls."""
    return a.width / (a.width + 250)


def finetuning(a: Architecture, lengths: Sequence[int], texts: int, config: Config, machine: Machine) -> Cost:
    """`lengths` are those of a sample of the texts."""
    settings, layout = config.classifier, config.devices
    # Frozen weights need no gradient.
    flop = (
        (2.3 if settings.lora_rank else 3) * _token_flop(a, lengths) / len(lengths) * texts * settings.epochs
    )
    seconds = 15 + flop * (1 - settings.validation_share) / (
        0.7 * _share_of_limit(a) * machine.transformer_flops
    )
    # The fullest batch holds about twice the usual tokens.
    tokens = min(2 * sum(lengths) / len(lengths), max(lengths)) * settings.batch_size
    tokens = max(tokens / (layout.accumulate * machine.devices), max(lengths))
    row = sum(n * n for n in lengths) / sum(lengths)
    layer = tokens * (18 * a.width + 4 * a.inner_width + 6 * a.heads * row)
    activations = 2 * layer + a.depth * (4 * tokens * a.width if layout.rematerialise else layer)
    # A CPU's heap keeps room for each shape of batch.
    activations *= 1 if machine.accelerated else 2.5
    # The weights, their gradient, Adam's two moments and any copies; or frozen weights and merged ones.
    copies = 2 if settings.lora_rank else 4 + settings.keep_best + (settings.average_share > 0)
    weights = 4.0 * (a.layer_weights + min(a.vocabulary, 20 * texts) * a.width)
    # Loading and validation hold the weights whole, even where training splits them.
    is_split = layout.shard_weights and machine.devices > 1
    state = weights * (copies / machine.devices + 1 if is_split else copies)
    return Cost("finetune", seconds, 8 * a.vocabulary * a.width, state + activations)


def encoding(
    name: str, a: Architecture, lengths: Sequence[int], size: Size, kept: int, machine: Machine
) -> Cost:
    """`kept` numbers are stored for each text."""
    flop = _token_flop(a, lengths) / len(lengths) * size.nodes
    seconds = 2 + flop / (_share_of_limit(a) * machine.transformer_flops)
    host = 3 * size.characters + 100 * size.nodes + 8 * kept * min(size.nodes, 30_000)
    return Cost(name, seconds, host, 4 * (a.layer_weights + a.vocabulary * a.width))


def after_encoding(size: Size, width: int, config: Config, machine: Machine) -> list[Cost]:
    nodes, vectors, texts = size.nodes, 4 * size.nodes * (width + 7), 3 * size.characters + 100 * size.nodes
    build: Callable = _threshold if config.graph.kind == "threshold" else _neighbours
    return [
        Cost("embed", 1 + nodes * 30e-6, vectors + texts + 4 * nodes * width),
        *build(nodes, width + 7, config, machine),
        Cost("tree", nodes * 50e-6 * (1 + nodes / 150_000) ** 0.5, 2500 * nodes),
        Cost("cut", 1 + nodes * 30e-6, vectors + 2800 * nodes),
        Cost("cluster", 4 + nodes * 22e-6, vectors + 2 * texts + 1500 * size.messages + 0.6 * GIB),
        Cost("report", 4 + size.messages * 15e-6, 2 * texts + 400 * size.messages),
    ]


def _neighbours(nodes: int, width: int, config: Config, machine: Machine) -> list[Cost]:
    vectors, edges, slowness = 4 * nodes * width, 2 * nodes * config.graph.neighbours, _slowness(machine)
    if config.graph.is_exact(nodes, machine.accelerated):
        seconds = 2 * nodes**2 * width / (0.6 * machine.flops)
    else:
        seconds = nodes * 100e-6 * (nodes / 100_000) ** 0.5 * width / 391
    return [
        Cost("graph", 1 + seconds, vectors + 32 * edges, vectors),
        Cost("train", 3 + config.gnn.epochs * nodes * 3e-6 * slowness, vectors, 7000 * nodes + 16 * edges),
    ]


def _threshold(nodes: int, width: int, config: Config, machine: Machine) -> list[Cost]:
    exact = config.graph.is_exact(nodes, machine.accelerated)
    pairs = nodes**2 / 2 if exact else min(1.5 * nodes * config.graph.partners, nodes**2 / 2)
    vectors, bits, cosines = 4 * nodes * width, pairs / 8, 2 * pairs * width / (0.6 * machine.flops)
    epoch = (pairs * 3e-9 + nodes * 2e-6) * _slowness(machine) + 2 * cosines * config.gnn.weighted
    # A sampled graph's degrees, and then its first messages, each take a pass over all pairs.
    whole = 0 if exact else nodes**2 * (width + 100) / (0.75 * machine.flops)
    on_device = bits / machine.devices
    return [
        Cost("graph", 2 + cosines + whole, vectors + bits, 2 * vectors + on_device),
        Cost("train", 4 + whole + config.gnn.epochs * epoch, vectors + bits, on_device + 9500 * nodes),
    ]


def _slowness(machine: Machine) -> float:
    return REFERENCE_FLOPS / machine.flops
