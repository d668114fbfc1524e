"""SiBeGNN (Eq. 1-3)."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float

from sibe_jax.core.graph.signed import Signed
from sibe_jax.parallel.precision import contract
from sibe_jax.settings import GnnSettings


class Messages(NamedTuple):
    """Node inputs after aggregation, which commutes with GCNConv's weights and so can come first."""

    signed: Signed[Float[Array, "nodes inputs"]]
    # Over both signs together; only for `persona_unsigned`.
    pooled: Float[Array, "nodes inputs"] | None


class Embedding(NamedTuple):
    belief: Float[Array, "nodes belief"]
    persona: Float[Array, "nodes persona"]


class Dense(nnx.Module):
    def __init__(self, weight: Float[np.ndarray, "outputs inputs"], bias: bool = False) -> None:
        self.weight = nnx.Param(weight.astype(np.float32))
        self.bias = nnx.Param(np.zeros(len(weight), np.float32)) if bias else None

    def __call__(self, x: Float[Array, "nodes inputs"]) -> Float[Array, "nodes outputs"]:
        y = contract("ni,oi->no", x, self.weight[...])
        return y if self.bias is None else y + self.bias[...]


class SiBeGNN(nnx.Module):
    """Weights are drawn on the host, with PyTorch's distributions, so a new seed compiles nothing."""

    def __init__(self, settings: GnnSettings, nodes: int, seed: int) -> None:
        random = np.random.default_rng(seed)
        inputs, hidden, persona = settings.input_size, settings.hidden_size, settings.persona_size

        def uniform(outputs: int, inputs: int, bound: float | None = None) -> np.ndarray:
            return random.uniform(-1, 1, (outputs, inputs)) * (bound or inputs**-0.5)

        glorot = (6 / (inputs + hidden)) ** 0.5
        self.positive, self.negative = (Dense(uniform(hidden, inputs, glorot), bias=True) for _ in range(2))
        self.mix = Dense(uniform(hidden, 2 * hidden))
        self.belief = Dense(uniform(settings.belief_size, hidden))
        self.belief_head = Dense(uniform(1, settings.belief_size), bias=True)
        # Beside a skip connection the deep path starts small: seeds then end near the same solution.
        self.persona = Dense(uniform(persona, hidden) * (0.1 if settings.persona_skip else 1))
        left, _, right = np.linalg.svd(random.normal(size=(persona, inputs)), full_matrices=False)
        self.skip = Dense(0.3 * left @ right) if settings.persona_skip else None
        has_table = settings.inputs == "table"
        self.table = nnx.Param(random.standard_normal((nodes, inputs), np.float32)) if has_table else None

    def hidden(self, positive: Array, negative: Array) -> Float[Array, "nodes hidden"]:
        """h = ReLU(W [ReLU(GCNConv⁺ X); ReLU(GCNConv⁻ X)])"""
        return jax.nn.relu(
            self.mix(jax.nn.relu(jnp.hstack([self.positive(positive), self.negative(negative)])))
        )

    def __call__(self, messages: Messages) -> Embedding:
        """z_b = W_b h and z_p = W_p h, each of length 1."""
        hidden = self.hidden(*messages.signed)
        if messages.pooled is None:
            persona, inputs = self.persona(hidden), (messages.signed.positive + messages.signed.negative) / 2
        else:
            persona, inputs = self.persona(self.hidden(messages.pooled, messages.pooled)), messages.pooled
        if self.skip is not None:
            persona += self.skip(inputs)
        return Embedding(normalise(self.belief(hidden)), normalise(persona))


def normalise(z: Float[Array, "nodes width"]) -> Float[Array, "nodes width"]:
    # The floor is under the root: a norm's gradient at zero is NaN.
    return z * jax.lax.rsqrt(jnp.maximum((z * z).sum(-1, keepdims=True), 1e-24))
