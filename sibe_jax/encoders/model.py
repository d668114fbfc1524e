"""BERT, RoBERTa and DistilBERT as one chain of stages: embeddings, layers, head.

Each stage is compiled alone and called in turn. All layers then share one small program, whatever the
depth, and none copies its weights out of a stack, as a scan would.
"""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float

from sibe_jax.encoders.families import Architecture
from sibe_jax.encoders.layers import LayerNorm, Linear, Seed, activate, attention, dropout, placeholder
from sibe_jax.encoders.packing import Batch
from sibe_jax.runtime.mesh import SHARDINGS
from sibe_jax.runtime.precision import wide
from sibe_jax.runtime.shards import Lengths, gathered, weights_kind


class Embeddings(nnx.Module):
    def __init__(self, a: Architecture) -> None:
        self.rate = a.hidden_dropout
        self.words = placeholder(a.vocabulary, a.width)
        self.positions = placeholder(a.positions, a.width)
        self.token_types = placeholder(a.token_types, a.width) if a.token_types else None
        self.norm = LayerNorm(a.width, a.epsilon)

    def __call__(self, batch: Batch, seed: Seed) -> Float[Array, "tokens width"]:
        x = self.words[batch.ids]
        if self.token_types is not None:
            x = x + self.token_types[0]
        return dropout(self.norm(x + self.positions[batch.positions]), self.rate, seed, 0, batch.origins)


class Layer(nnx.Module):
    def __init__(self, a: Architecture, dtype: np.dtype) -> None:
        self.architecture, self.dtype = a, dtype
        self.query, self.key, self.value, self.mix = (Linear(a.width, a.width, dtype) for _ in range(4))
        self.up, self.down = Linear(a.width, a.inner_width, dtype), Linear(a.inner_width, a.width, dtype)
        self.attention_norm, self.output_norm = (LayerNorm(a.width, a.epsilon) for _ in range(2))

    def __call__(
        self, x: Float[Array, "tokens width"], batch: Batch, seed: Seed, first_tokens_only: bool = False
    ) -> Float[Array, "kept width"]:
        a = self.architecture
        q, k, v = (part(x).reshape(len(x), a.heads, -1) for part in (self.query, self.key, self.value))
        mixed = attention(q, k, v, batch, self.dtype, a.attention_dropout, seed)
        mixed, origins = mixed.reshape(x.shape), batch.origins
        if first_tokens_only:
            x, mixed, origins = x[batch.starts], mixed[batch.starts], origins[batch.starts]
        x = self.attention_norm(x + dropout(self.mix(mixed), a.attention_output_dropout, seed, 0, origins))
        inner = activate(self.up(x), a.activation, self.dtype)
        return self.output_norm(x + dropout(self.down(inner), a.hidden_dropout, seed, 1, origins))


class Head(nnx.Module):
    def __init__(self, a: Architecture, classes: int, dtype: np.dtype) -> None:
        self.architecture = a
        self.hidden, self.output = Linear(a.width, a.width, dtype), Linear(a.width, classes, dtype)

    def __call__(
        self, x: Float[Array, "slots width"], batch: Batch, seed: Seed
    ) -> Float[Array, "slots classes"]:
        a, origins = self.architecture, batch.origins[batch.starts]
        x = self.hidden(dropout(x, a.head_input_dropout, seed, 0, origins))
        x = activate(x, a.head_activation, x.dtype)
        return self.output(dropout(x, a.head_dropout, seed, 1, origins))


Stage = Embeddings | Layer | Head


def build_stages(architecture: Architecture, classes: int, dtype: np.dtype) -> list[Stage]:
    """Stages without weights. With no classes there is no head."""
    stages: list[Stage] = [Embeddings(architecture)]
    stages += [Layer(architecture, dtype) for _ in range(architecture.depth)]
    return [*stages, Head(architecture, classes, wide(dtype))] if classes else stages


@functools.partial(jax.jit, static_argnames=("first_tokens_only", "lengths"))
def apply_stage(
    stage: Stage,
    x: Float[Array, "rows width"] | None,
    batch: Batch,
    seed: Seed = None,
    first_tokens_only: bool = False,
    lengths: Lengths = None,
) -> Float[Array, "kept outputs"]:
    """A head reads only each text's first token, so the layer before it may drop the others."""

    def on_device(stage: Stage, x: Array, batch: Batch, seed: Seed) -> Array:
        stage = gathered(stage, lengths)
        if isinstance(stage, Embeddings):
            return stage(batch, seed)
        return stage(x, batch, seed, first_tokens_only) if isinstance(stage, Layer) else stage(x, batch, seed)

    kinds = (weights_kind(lengths), "batches", "batches", "replicated")
    return _each_device(on_device, batch, kinds)(stage, x, batch, seed)


@jax.jit
def pool(
    x: Float[Array, "tokens width"], batch: Batch
) -> tuple[Float[Array, "slots width"], Float[Array, "slots width"]]:
    """Each text's mean, and its first token."""

    def on_device(x: Array, batch: Batch) -> tuple[Array, Array]:
        slots = len(batch.starts)
        sums, counts = (jax.ops.segment_sum(y, batch.segments, slots) for y in (x, x[:, :1] * 0 + 1))
        return sums / jnp.maximum(counts, 1), x[batch.starts]

    return _each_device(on_device, batch, ("batches", "batches"))(x, batch)


def _each_device(function: Callable, batch: Batch, kinds: tuple[str, ...]) -> Callable:
    """Runs `function` on each device's share of the batch. Its transpose sums the weights' gradients."""
    return jax.shard_map(
        function,
        mesh=jax.typeof(batch.ids).sharding.mesh,
        in_specs=tuple(SHARDINGS[kind] for kind in kinds),
        out_specs=SHARDINGS["batches"],
        check_vma=False,
    )
