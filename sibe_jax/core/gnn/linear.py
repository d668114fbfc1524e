"""A linear map whose first weights are drawn on the host, with PyTorch's distributions."""

import jax
import numpy as np
from flax import nnx
from jaxtyping import Array, Float

from sibe_jax.parallel.precision import matmul_t


class HostRngs(nnx.Rngs):
    """Flax's random streams, and NumPy's generator for the same seed. Draws from that compile nothing."""

    def __init__(self, seed: int) -> None:
        super().__init__(seed)
        self.generator = np.random.default_rng(seed)


def generator_of(rngs: nnx.Rngs) -> np.random.Generator:
    if isinstance(rngs, HostRngs):
        return rngs.generator
    return np.random.default_rng(np.asarray(jax.random.key_data(rngs.params())))


def uniform(inputs: int, outputs: int, rngs: nnx.Rngs) -> Float[np.ndarray, "outputs inputs"]:
    """As torch.nn.Linear draws its weights."""
    return generator_of(rngs).uniform(-1, 1, (outputs, inputs)) * inputs**-0.5


def glorot(inputs: int, outputs: int, rngs: nnx.Rngs) -> Float[np.ndarray, "outputs inputs"]:
    return generator_of(rngs).uniform(-1, 1, (outputs, inputs)) * (6 / (inputs + outputs)) ** 0.5


class Linear(nnx.Module):
    def __init__(self, weight: Float[np.ndarray, "outputs inputs"], bias: bool = False) -> None:
        self.weight = nnx.Param(weight.astype(np.float32))
        self.bias = nnx.Param(np.zeros(len(weight), np.float32)) if bias else None

    def __call__(self, x: Float[Array, "nodes inputs"]) -> Float[Array, "nodes outputs"]:
        return affine(x, self.weight, self.bias)


def affine(
    x: Float[Array, "nodes inputs"], weight: nnx.Param, bias: nnx.Param | None
) -> Float[Array, "nodes outputs"]:
    y = matmul_t(x, weight[...], x.dtype)
    return y if bias is None else y + bias[...]
