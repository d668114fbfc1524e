"""Every family as one chain of blocks: embeddings, layers, head.

On a CPU each block is compiled alone and called in turn. All layers then share one small program, and none
copies its weights out of a stack. `whole.py` makes one program of the same blocks for an accelerator.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import lax
from jaxtyping import Array, Float, Int

from sibe_jax.core.encoders.architecture import Architecture
from sibe_jax.core.encoders.attention import Distances, attention, rows_in_reach
from sibe_jax.core.encoders.layers import Adapter, Linear, Norm, Seed, activate, dropout, placeholder
from sibe_jax.core.encoders.packing import Batch
from sibe_jax.core.encoders.pooling import Pooling, pool_tokens
from sibe_jax.parallel.mesh import SHARDINGS
from sibe_jax.parallel.precision import wide
from sibe_jax.parallel.shards import Lengths, gathered, weights_kind

# By the name of the module that each adapts.
Adapters = dict[str, Adapter]
# Applies a layer's module of that name.
Project = Callable[[str, Array], Array]


class Hidden(NamedTuple):
    """What passes from one block to the next."""

    # One for each token; after pooling, one for each slot.
    rows: Float[Array, "rows width"]
    # DeBERTa's or MPNet's table, of which each device has a copy.
    distances: Float[Array, "distances width"] | None = None


class Embeddings(nnx.Module):
    def __init__(self, a: Architecture) -> None:
        self.architecture = a
        self.words = placeholder(a.vocabulary, a.width)
        self.positions = placeholder(a.positions, a.width) if a.learned_positions else None
        self.token_types = placeholder(a.token_types, a.width) if a.token_types else None
        self.norm = Norm(a) if a.embedding_norm else None
        table = (2 * a.relative.span, a.width) if a.relative else (a.distance_biases, a.heads)
        self.distances = placeholder(*table) if a.relative or a.distance_biases else None
        self.distances_norm = Norm(a) if a.relative and a.relative.normed else None

    def __call__(self, batch: Batch, seed: Seed) -> Hidden:
        a, x = self.architecture, self.words[batch.ids]
        if self.token_types is not None:
            x = x + self.token_types[0]
        if self.positions is not None:
            x = x + self.positions[batch.positions]
        if a.embedding_fraction != 1:
            x = lax.stop_gradient(x) + a.embedding_fraction * (x - lax.stop_gradient(x))
        x = dropout(_normed(self.norm, x), a.embedding_dropout, seed, 0, batch.origins)
        return Hidden(
            x, None if self.distances is None else _normed(self.distances_norm, self.distances[...])
        )


class Layer(nnx.Module):
    def __init__(self, a: Architecture, index: int, dtype: np.dtype) -> None:
        self.architecture, self.reach, self.dtype = a, a.reaches[index % len(a.reaches)], dtype
        linear = functools.partial(Linear, a.width, dtype=dtype)
        if a.fused:
            self.fused = linear(3 * a.query_width, bias=a.attention_bias and a.fused == "blocks")
        else:
            widths = a.query_width, a.key_width, a.key_width
            self.query, self.key, self.value = (linear(width, bias=a.attention_bias) for width in widths)
        if a.fused == "heads":
            self.query_bias, self.value_bias = placeholder(a.query_width), placeholder(a.query_width)
        if a.query_key_norm:
            self.query_norm, self.key_norm = Norm(a), Norm(a)
        if a.relative and not a.relative.shares_weights:
            self.distance_key = linear(a.query_width, bias=a.relative.key_bias)
            self.distance_query = linear(a.query_width)
        self.mix = Linear(a.query_width, a.width, dtype, a.attention_bias)
        self.up = linear(a.inner_width * (2 if a.gate == "fused" else 1), bias=a.inner_bias)
        if a.gate == "own":
            self.multiplier = linear(a.inner_width, bias=a.inner_bias)
        self.down = Linear(a.inner_width, a.width, dtype, a.inner_bias)
        # The embeddings' norm stands in for the first.
        self.attention_norm = None if a.pre_norm and a.embedding_norm and index == 0 else Norm(a)
        self.inner_norm = Norm(a)
        self.final_norm = Norm(a) if a.pre_norm and index == a.depth - 1 else None

    def __call__(self, hidden: Hidden, batch: Batch, seed: Seed, pooled: bool, adapters: Adapters) -> Hidden:
        def project(name: str, x: Array) -> Array:
            return getattr(self, name)(x, adapters.get(name))

        def before(norm: Norm | None, x: Array) -> Array:
            return _normed(norm, x) if a.pre_norm else x

        def after(norm: Norm | None, x: Array) -> Array:
            return x if a.pre_norm else _normed(norm, x)

        a, x, origins = self.architecture, hidden.rows, batch.origins
        q, k, v = self._heads(before(self.attention_norm, x), project)
        distances = self._distances(hidden.distances, batch, seed, project)
        mixed = attention(q, k, v, distances, batch, a, self.reach, self.dtype, seed).reshape(len(x), -1)
        if pooled and a.pooling != "mean":
            kept = _read_tokens(batch, a)
            x, mixed, origins = x[kept], mixed[kept], origins[kept]
        mixed = dropout(project("mix", mixed), a.attention_output_dropout, seed, 0, origins)
        x = after(self.attention_norm, x + mixed)
        inner = dropout(self._inner(before(self.inner_norm, x), project), a.inner_dropout, seed, 3, origins)
        x = after(self.inner_norm, x + dropout(project("down", inner), a.hidden_dropout, seed, 1, origins))
        x = _normed(self.final_norm, x)
        if pooled:
            return Hidden(_means(x, batch) if a.pooling == "mean" else x)
        return Hidden(x, hidden.distances)

    def _heads(
        self, x: Float[Array, "tokens width"], project: Project
    ) -> list[Float[Array, "tokens _ depth"]]:
        """Queries, keys and values."""
        a = self.architecture
        if a.fused == "heads":
            parts = project("fused", x).reshape(len(x), a.heads, 3, -1)
            q, k, v = (parts[:, :, part].reshape(len(x), -1) for part in range(3))
            q, v = q + self.query_bias[...].astype(q.dtype), v + self.value_bias[...].astype(v.dtype)
        elif a.fused:
            q, k, v = jnp.split(project("fused", x), 3, axis=1)
        else:
            q, k, v = (project(name, x) for name in ("query", "key", "value"))
        if a.projection_clip:
            q, k, v = (part.clip(-a.projection_clip, a.projection_clip) for part in (q, k, v))
        if a.query_key_norm:
            q, k = self.query_norm(q), self.key_norm(k)
        return [part.reshape(len(x), -1, a.depth_of_head) for part in (q, k, v)]

    def _distances(
        self, table: Float[Array, "distances width"] | None, batch: Batch, seed: Seed, project: Project
    ) -> Distances | Float[Array, "biases heads"] | None:
        a = self.architecture
        if a.relative is None or table is None:
            return table
        rows, prefix = rows_in_reach(batch, a.relative), "" if a.relative.shares_weights else "distance_"
        table = dropout(table[rows], a.hidden_dropout, seed, 4, lax.iota(jnp.uint32, len(table))[rows])
        keys, queries = (
            project(prefix + n, table).reshape(len(table), a.heads, -1) for n in ("key", "query")
        )
        return keys, queries

    def _inner(self, x: Float[Array, "rows width"], project: Project) -> Float[Array, "rows inner"]:
        a, inner = self.architecture, project("up", x)
        if not a.gate:
            return activate(inner, a.activation, self.dtype)
        inner, factor = (
            jnp.split(inner, 2, axis=1) if a.gate == "fused" else (inner, project("multiplier", x))
        )
        return activate(inner, a.activation, self.dtype) * factor


class Head(nnx.Module):
    def __init__(self, a: Architecture, classes: int, dtype: np.dtype) -> None:
        self.architecture = a
        self.hidden = Linear(a.width, a.width, dtype, a.head_bias) if a.head_activation else None
        self.norm = Norm(a) if a.head_norm else None
        self.output = Linear(a.width, classes, dtype, bias=self.hidden is not None)

    def __call__(self, hidden: Hidden, batch: Batch, seed: Seed) -> Hidden:
        a, x, origins = self.architecture, hidden.rows, batch.origins[batch.starts]
        if self.hidden is not None:
            x = self.hidden(dropout(x, a.head_input_dropout, seed, 0, origins))
            x = _normed(self.norm, activate(x, a.head_activation, x.dtype))
        return Hidden(self.output(dropout(x, a.head_dropout, seed, 1, origins)))


def _normed(norm: Norm | None, x: Float[Array, "rows width"]) -> Float[Array, "rows width"]:
    return x if norm is None else norm(x)


def _lengths(batch: Batch) -> Int[Array, " slots"]:
    """An empty slot counts as one token long."""
    return jnp.maximum(jax.ops.segment_sum(jnp.ones_like(batch.ids), batch.segments, len(batch.starts)), 1)


def _means(x: Float[Array, "tokens width"], batch: Batch) -> Float[Array, "slots width"]:
    return (
        jax.ops.segment_sum(x.astype(wide(x.dtype)), batch.segments, len(batch.starts))
        / _lengths(batch)[:, None]
    )


def _read_tokens(batch: Batch, a: Architecture) -> Int[Array, " slots"]:
    """The one token of each text that the head reads."""
    return batch.starts if a.pooling == "first" else batch.starts + _lengths(batch) - 1


Block = Embeddings | Layer | Head


def build_blocks(architecture: Architecture, classes: int, dtype: np.dtype) -> list[Block]:
    """Blocks without weights. With no classes there is no head."""
    blocks: list[Block] = [Embeddings(architecture)]
    blocks += [Layer(architecture, index, dtype) for index in range(architecture.depth)]
    return [*blocks, Head(architecture, classes, wide(dtype))] if classes else blocks


@functools.partial(jax.jit, static_argnames=("pooled", "lengths"))
def apply_block(
    block: Block,
    x: Hidden | None,
    batch: Batch,
    seed: Seed = None,
    pooled: bool = False,
    lengths: Lengths = None,
    adapters: Adapters | None = None,
) -> Hidden:
    """A `pooled` layer gives only what the head reads, which spares most of its work."""

    def on_device(block: Block, x: Hidden, batch: Batch, seed: Seed, adapters: Adapters | None) -> Hidden:
        block = gathered(block, lengths)
        if isinstance(block, Embeddings):
            return block(batch, seed)
        return (
            block(x, batch, seed, pooled, adapters or {})
            if isinstance(block, Layer)
            else block(x, batch, seed)
        )

    kinds = (weights_kind(lengths), "batches", "batches", "replicated", "replicated")
    return each_device(on_device, batch, kinds)(block, x, batch, seed, adapters)


@functools.partial(jax.jit, static_argnames=("architecture", "pooling"))
def pool(
    x: Hidden, batch: Batch, architecture: Architecture, pooling: Pooling
) -> tuple[Float[Array, "slots pooled_width"], Hidden]:
    """Each text's vector, and what a head reads of it."""
    on_device = functools.partial(pool_on_device, architecture=architecture, pooling=pooling)
    return each_device(on_device, batch, ("batches", "batches"))(x.rows, batch)


def pool_on_device(
    x: Float[Array, "tokens width"], batch: Batch, architecture: Architecture, pooling: Pooling
) -> tuple[Float[Array, "slots pooled_width"], Hidden]:
    read = _means(x, batch) if architecture.pooling == "mean" else x[_read_tokens(batch, architecture)]
    return pool_tokens(x, batch, pooling), Hidden(read)


def each_device(function: Callable, batch: Batch, kinds: tuple[str, ...]) -> Callable:
    """Runs `function` on each device's share of the batch. Its transpose sums the weights' gradients."""
    return jax.shard_map(
        function,
        mesh=jax.typeof(batch.ids).sharding.mesh,
        in_specs=tuple(SHARDINGS[kind] for kind in kinds),
        out_specs=SHARDINGS["batches"],
        check_vma=False,
    )
