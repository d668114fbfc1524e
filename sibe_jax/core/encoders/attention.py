"""Softmax attention within each text of a packed batch, with every family's way of seeing position.

A text's tokens are neighbours in their row, so the distance between two of them is that of their columns.
"""

import math

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from sibe_jax.core.encoders.architecture import Architecture, Reach, Relative, Rotary
from sibe_jax.core.encoders.families.mpnet import bias_rows
from sibe_jax.core.encoders.layers import Seed, dropout
from sibe_jax.core.encoders.packing import Batch
from sibe_jax.parallel.precision import matmul_t

# 2^32 times the fraction of √2, whose multiples stay far apart.
_HEAD_STRIDE = np.uint32(0x6A09E667)
# DeBERTa's keys and queries for the rows `rows_in_reach` of its table.
Distances = tuple[Float[Array, "rows heads depth"], Float[Array, "rows heads depth"]]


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
    if reach.rotary:
        query, key = (_rotated(x, batch.positions, reach.rotary) for x in (query, key))
    if key.shape[1] != a.heads:
        key, value = (jnp.repeat(x, a.heads // x.shape[1], axis=1) for x in (key, value))
    divisor = 1 / a.score_scale if a.score_scale else math.sqrt(query.shape[-1])
    query = query / divisor
    heads = lax.iota(jnp.uint32, a.heads)[:, None] * _HEAD_STRIDE
    outputs, first = [], 0
    for count, width in batch.shape:
        part = slice(first, first + count * width)
        q, k, v = (x[part].reshape(count, width, *x.shape[1:]).swapaxes(1, 2) for x in (query, key, value))
        text, origins = (x[part].reshape(count, 1, width) for x in (batch.segments, batch.origins))
        scores, seen = matmul_t(q, k, dtype), text[..., :, None] == text[..., None, :]
        behind = lax.iota(jnp.int32, width)[:, None] - lax.iota(jnp.int32, width)
        if a.causal:
            seen &= behind >= 0
        if reach.window is not None:
            seen &= abs(behind) <= reach.window
        if a.alibi is not None:
            scores -= _slopes(a.heads, a.alibi).astype(scores.dtype)[:, None, None] * behind
        if a.distance_biases and distances is not None:
            scores += jnp.asarray(distances).T[
                :, jnp.asarray(bias_rows(np.arange(-width, width)))[behind + width]
            ]
        if a.relative and distances:
            rows = (
                table_rows(np.arange(-width, width + 1), a.relative) - rows_in_reach(batch, a.relative).start
            )
            scores += _by_distance(q, distances[0][rows[-2::-1]], dtype)
            scores += _by_distance(k, distances[1][rows[1:]] / divisor, dtype).mT
        scores += jnp.where(seen, 0, -1e30)
        weights = jnp.exp(scores - lax.stop_gradient(scores.max(-1, keepdims=True)))
        kept = dropout(weights, a.attention_dropout, seed, 2, origins, (origins + heads)[..., None, :])
        mixed = matmul_t(kept, v.mT, dtype) / weights.sum(-1, keepdims=True)
        outputs.append(mixed.swapaxes(1, 2).reshape(-1, *query.shape[1:]))
        first += count * width
    return jnp.concatenate(outputs)


def _rotated(
    x: Float[Array, "tokens heads depth"], positions: Int[Array, " tokens"], rotary: Rotary
) -> Float[Array, "tokens heads depth"]:
    rates = rotary.base ** -(np.arange(0, x.shape[-1], 2) / x.shape[-1])
    if rotary.stretch:
        factor, shortest, longest = rotary.stretch
        kept = ((rates / (2 * np.pi) - 1 / longest) / (1 / shortest - 1 / longest)).clip(0, 1)
        rates *= kept + (1 - kept) / factor
    angles = positions[:, None] * rates.astype(x.dtype)
    # Without the barrier, XLA computes these again for every head.
    cos, sin = (wave[:, None] for wave in lax.optimization_barrier((jnp.cos(angles), jnp.sin(angles))))
    first, second = jnp.split(x, 2, axis=-1)
    return jnp.concatenate([first * cos - second * sin, second * cos + first * sin], axis=-1)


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
    x: Float[Array, "count heads width depth"], table: Float[Array, "2*width heads depth"], dtype: np.dtype
) -> Float[Array, "count heads width width"]:
    """Entry (i, j) is x[i] · table[width - 1 - i + j]. Reshaping shears the rows, which spares a gather."""
    count, heads, width, _ = x.shape
    table = jnp.broadcast_to(table.swapaxes(0, 1), (count, heads, 2 * width, x.shape[-1]))
    flat = matmul_t(x, table, dtype).reshape(count, heads, -1)
    return flat[..., width - 1 : -1].reshape(count, heads, width, 2 * width - 1)[..., :width]
