"""LoRA: a small trained update to each matrix of a frozen layer."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float

from sibe_jax.core.encoders.layers import Adapter, Linear
from sibe_jax.core.encoders.model import Adapters, Block
from sibe_jax.parallel.precision import contract, wide

# The update's factor: PEFT's lora_alpha over the rank.
SCALE = 2.0


def new_adapters(block: Block, rank: int, random: np.random.Generator) -> Adapters:
    """Drawn as PEFT draws them, so that each starts as no change."""
    adapters = {}
    for name, part in sorted(vars(block).items()):
        if isinstance(part, Linear):
            (outputs, inputs), dtype = part.weight.shape, wide(part.dtype)
            down = random.uniform(-1, 1, (rank, inputs)) / math.sqrt(inputs)
            adapters[name] = Adapter(down.astype(dtype), np.zeros((outputs, rank), dtype), SCALE)
    return adapters


@jax.jit
def merged(block: Block, adapters: Adapters) -> Block:
    """An ordinary block that computes the same."""
    block = jax.tree.map(jnp.asarray, block)
    for name, adapter in adapters.items():
        weight = getattr(block, name).weight[...]
        update = adapter.scale * contract("or,ri->oi", jnp.asarray(adapter.up), jnp.asarray(adapter.down))
        total = weight + update
        getattr(block, name).weight = nnx.Param(_unbiased(total) if weight.dtype == jnp.bfloat16 else total)
    return block


def _unbiased(x: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """To bfloat16 at random. Rounding to the nearest would take a small update back to the frozen weight."""
    bits = x.view(jnp.uint32) + jax.random.bits(jax.random.key(0), x.shape, jnp.uint16)
    return (bits >> 16).astype(jnp.uint16).view(jnp.bfloat16)
