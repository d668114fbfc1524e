"""Softmax attention within each text of a packed batch, with every family's way of seeing position.

A text's tokens are neighbours in their row, so the distance between two of them is that of their columns.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int, UInt32

from sibe_jax.core.encoders.architecture import Architecture, Reach, Relative, Rotary
from sibe_jax.core.encoders.families.mpnet import bias_rows
from sibe_jax.core.encoders.flash.kernels import Scoring, Side, flash_attention
from sibe_jax.core.encoders.layers import HEAD_STRIDE, Seed, dropout, row_codes
from sibe_jax.core.encoders.packing import Batch
from sibe_jax.parallel.mesh import mesh, platform
from sibe_jax.parallel.precision import matmul_t, wide

_DROPOUT_SITE = 2
# Past this width, the plain form takes a few queries at a time, so that memory grows with the width alone.
_WHOLE_WIDTH, _QUERIES_AT_ONCE = 1024, 128
# The least depth of a head that a GPU's matmul takes, and the most that fits in its fast memory.
_LEAST_DEPTH, _MOST_DEPTH = 32, 128
# DeBERTa's keys and queries for the rows `rows_in_reach` of its table.
Distances = tuple[Float[Array, "rows heads depth"], Float[Array, "rows heads depth"]]


def can_fuse(a: Architecture, dtype: np.dtype) -> bool:
    """Whether the kernels serve this model on these devices. They read no table of distances."""
    is_served = not (a.relative or a.distance_biases) and a.depth_of_head <= _MOST_DEPTH
    if platform() == "gpu":
        # The kernels use Hopper's own matmul instructions.
        return is_served and dtype == jnp.bfloat16 and mesh().devices[0].compute_capability.startswith("9.")
    return is_served and dtype != np.float64


def attention(
    query: Float[Array, "tokens heads depth"],
    key: Float[Array, "tokens key_heads depth"],
    value: Float[Array, "tokens key_heads depth"],
    distances: Distances | Float[Array, "biases heads"] | None,
    batch: Batch,
    a: Architecture,
    reach: Reach,
    dtype: np.dtype,
    seed: Seed,
) -> Float[Array, "tokens heads depth"]:
    """Each token's mixture of its text's values: by the kernels if the batch was packed for them."""
    if reach.rotary:
        query, key = (_rotated(x, batch.positions, reach.rotary) for x in (query, key))
    if key.shape[1] != a.heads:
        key, value = (jnp.repeat(x, a.heads // x.shape[1], axis=1) for x in (key, value))
    divisor = 1 / a.score_scale if a.score_scale else math.sqrt(query.shape[-1])
    if batch.spans is not None:
        return _fused(query, key, value, batch, a, reach, 1 / divisor, seed)
    outputs, first = [], 0
    for count, width in batch.shape:
        part = slice(first, first + count * width)
        heads = (x[part].reshape(count, width, *x.shape[1:]).swapaxes(1, 2) for x in (query, key, value))
        q, k, v = (x.astype(wide(x.dtype)) for x in heads)
        texts, origins = (x[part].reshape(count, 1, width) for x in (batch.segments, batch.origins))
        rows = _Rows(q / divisor, k, v, texts, origins, distances, divisor, batch, a, reach, dtype, seed)
        outputs.append(rows.mixed().swapaxes(1, 2).reshape(-1, *query.shape[1:]).astype(query.dtype))
        first += count * width
    return jnp.concatenate(outputs)


def _kernels() -> str:
    """A CPU can interpret either device's, and is much quicker at a TPU's."""
    return "gpu" if platform() == "gpu" else "tpu"


def _fused(
    query: Array,
    key: Array,
    value: Array,
    batch: Batch,
    a: Architecture,
    reach: Reach,
    scale: float,
    seed: Seed,
) -> Float[Array, "tokens heads depth"]:
    assert batch.spans is not None
    (shape,), depth = batch.shape, query.shape[-1]
    first, end, origins = (x.reshape(shape) for x in (batch.spans[:, 0], batch.spans[:, 1], batch.origins))
    columns = lax.broadcasted_iota(jnp.int32, shape, 1)
    if reach.window is not None:
        first, end = jnp.maximum(first, columns - reach.window), jnp.minimum(end, columns + reach.window + 1)
    codes = origins if seed is None else row_codes(origins, seed, _DROPOUT_SITE)
    queries = Side(first, columns + 1 if a.causal else end, codes)
    keys = Side(columns if a.causal else first, end, origins)
    slopes = None if a.alibi is None else tuple(_slopes(a.heads, a.alibi).tolist())
    padding = (0, 0), (0, 0), (0, max(_LEAST_DEPTH, 1 << (depth - 1).bit_length()) - depth)
    q, k, v = (jnp.pad(x, padding).reshape(*shape, a.heads, -1) for x in (query, key, value))
    scoring = Scoring(scale, 0 if seed is None else a.attention_dropout, slopes, _kernels())
    return flash_attention(q, k, v, queries, keys, scoring)[..., :depth].reshape(query.shape)


class _Rows(NamedTuple):
    """The plain form, for rows of one width."""

    q: Float[Array, "count heads width depth"]
    k: Float[Array, "count heads width depth"]
    v: Float[Array, "count heads width depth"]
    texts: Int[Array, "count 1 width"]
    origins: UInt32[Array, "count 1 width"]
    distances: Any
    divisor: float
    batch: Batch
    a: Architecture
    reach: Reach
    dtype: np.dtype
    seed: Seed

    def mixed(self) -> Float[Array, "count heads width depth"]:
        width = self.q.shape[2]
        if width <= _WHOLE_WIDTH:
            return self._of_queries(0, width)
        size = math.gcd(width, _QUERIES_AT_ONCE)
        parts = lax.map(
            jax.checkpoint(lambda start: self._of_queries(start, size)), np.arange(0, width, size)
        )
        return jnp.moveaxis(parts, 0, 2).reshape(self.q.shape)

    def _of_queries(self, start: Any, size: int) -> Float[Array, "count heads size depth"]:
        a, width = self.a, self.q.shape[2]
        q, texts, origins = (
            lax.dynamic_slice_in_dim(x, start, size, 2) for x in (self.q, self.texts, self.origins)
        )
        scores, seen = matmul_t(q, self.k, self.dtype), texts[..., :, None] == self.texts[..., None, :]
        behind = start + lax.iota(jnp.int32, size)[:, None] - lax.iota(jnp.int32, width)
        if a.causal:
            seen &= behind >= 0
        if self.reach.window is not None:
            seen &= abs(behind) <= self.reach.window
        if a.alibi is not None:
            scores -= _slopes(a.heads, a.alibi).astype(scores.dtype)[:, None, None] * behind
        if a.distance_biases:
            rows = jnp.asarray(bias_rows(np.arange(-width, width)))
            scores += jnp.asarray(self.distances).T[:, rows[behind + width]]
        if a.relative:
            reached = rows_in_reach(self.batch, a.relative).start
            rows = jnp.asarray(table_rows(np.arange(-width, width + 1), a.relative) - reached)
            # For the distances from `start - width` up to `start + size`.
            rows = lax.dynamic_slice_in_dim(rows, start, size + width + 1)
            scores += _by_distance(q, self.distances[0][rows[-2::-1]], self.dtype)
            scores += _by_distance(self.k, self.distances[1][rows[1:]] / self.divisor, self.dtype).mT
        scores += jnp.where(seen, 0, -1e30)
        weights = jnp.exp(scores - lax.stop_gradient(scores.max(-1, keepdims=True)))
        keys = (self.origins + lax.iota(jnp.uint32, a.heads)[:, None] * HEAD_STRIDE)[..., None, :]
        kept = dropout(weights, a.attention_dropout, self.seed, _DROPOUT_SITE, origins, keys)
        return matmul_t(kept, self.v.mT, self.dtype) / weights.sum(-1, keepdims=True)


def _rotated(
    x: Float[Array, "tokens heads depth"], positions: Int[Array, " tokens"], rotary: Rotary
) -> Float[Array, "tokens heads depth"]:
    rates = rotary.base ** -(np.arange(0, x.shape[-1], 2) / x.shape[-1])
    if rotary.stretch:
        factor, shortest, longest = rotary.stretch
        kept = ((rates / (2 * np.pi) - 1 / longest) / (1 / shortest - 1 / longest)).clip(0, 1)
        rates *= kept + (1 - kept) / factor
    angles = positions[:, None] * rates.astype(wide(x.dtype))
    # Without the barrier, XLA computes these again for every head.
    cos, sin = (wave[:, None] for wave in lax.optimization_barrier((jnp.cos(angles), jnp.sin(angles))))
    first, second = jnp.split(x, 2, axis=-1)
    return jnp.concatenate([first * cos - second * sin, second * cos + first * sin], axis=-1).astype(x.dtype)


def _slopes(heads: int, steepest: float) -> Float[np.ndarray, " heads"]:
    """Those of the next power of two, with every second one first where that is too many."""
    count = 1 << (heads - 1).bit_length()
    slopes = 2 ** (-steepest * np.arange(1, count + 1) / count)
    return slopes if count == heads else np.concatenate([slopes[1::2], slopes[::2]])[:heads]


def table_rows(distances: Int[np.ndarray, " count"], relative: Relative) -> Int[np.ndarray, " count"]:
    """DeBERTa's row for each distance from a key to its query."""
    if relative.farthest is not None:
        # In float32, as it was trained: the rounding decides a few rows.
        half = relative.span // 2
        far, farthest = (
            np.float32(n / half) for n in (np.maximum(abs(distances), half), relative.farthest - 1)
        )
        steps = np.ceil(np.log(far) / np.log(farthest) * np.float32(half - 1)).astype(int)
        distances = np.where(abs(distances) <= half, distances, np.sign(distances) * (steps + half))
    return (distances + relative.span).clip(0, 2 * relative.span - 1)


def rows_in_reach(batch: Batch, relative: Relative) -> slice:
    """Short texts need few of the table's rows, and projecting all would cost more than the texts do."""
    widest = max(width for _, width in batch.shape)
    first, last = table_rows(np.array([-widest, widest]), relative).tolist()
    return slice(first, last + 1)


def _by_distance(
    x: Float[Array, "count heads m depth"], table: Float[Array, "m+n heads depth"], dtype: np.dtype
) -> Float[Array, "count heads m n"]:
    """Entry (i, j) is x[i] · table[m - 1 - i + j]. Reshaping shears the rows, which spares a gather."""
    (count, heads, m, depth), both = x.shape, len(table)
    table = jnp.broadcast_to(table.swapaxes(0, 1), (count, heads, both, depth)).astype(x.dtype)
    flat = matmul_t(x, table, dtype).reshape(count, heads, -1)
    return flat[..., m - 1 : -1].reshape(count, heads, m, both - 1)[..., : both - m]
