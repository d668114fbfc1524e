"""LoRA: a small trained update to each matrix of a frozen layer."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from sibe_jax.encoders.layers import Adapter, Linear
from sibe_jax.encoders.model import Adapters, Stage
from sibe_jax.runtime.precision import contract, wide

# The update's factor: PEFT's lora_alpha over the rank.
SCALE = 2.0


def new_adapters(stage: Stage, rank: int, random: np.random.Generator) -> Adapters:
    """Drawn as PEFT draws them, so that each starts as no change."""
    adapters = {}
    for name, part in sorted(vars(stage).items()):
        if isinstance(part, Linear):
            (outputs, inputs), dtype = part.weight.shape, wide(part.dtype)
            down = random.uniform(-1, 1, (rank, inputs)) / math.sqrt(inputs)
            adapters[name] = Adapter(down.astype(dtype), np.zeros((outputs, rank), dtype), SCALE)
    return adapters


@jax.jit
def merged(stage: Stage, adapters: Adapters) -> Stage:
    """An ordinary stage that computes the same."""
    stage = jax.tree.map(jnp.asarray, stage)
    for name, adapter in adapters.items():
        weight = getattr(stage, name).weight[...]
        update = adapter.scale * contract("or,ri->oi", adapter.up, adapter.down)
        getattr(stage, name).weight = nnx.Param((weight + update).astype(weight.dtype))
    return stage
