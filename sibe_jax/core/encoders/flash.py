"""Flash attention over packed texts, with dropout, as Pallas kernels for GPUs and TPUs.

Each kernel holds one block of tokens, and loops over only the blocks that their texts reach into. The scores
never leave the chip. JAX's own kernels have no dropout, and these draw the very mask that `layers.dropout`
does. A CPU interprets them, for tests.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.ad_checkpoint import checkpoint_name
from jaxtyping import Array, Float, Int, UInt32

from sibe_jax.core.encoders.layers import HEAD_STRIDE, KEPT, dropout_factors
from sibe_jax.core.encoders.tiling import Tiling, on_this_platform

# Scores are kept in units of log 2, since exp2 is the instruction that the hardware has.
_LOG2_E = math.log2(math.e)
_HIDDEN = -1e30

Heads = Float[Array, "rows width heads depth"]


class Side(NamedTuple):
    """Of each token as a query, or as a key: it meets columns `first` up to `end`, which never decrease."""

    first: Int[Array, "rows width"]
    end: Int[Array, "rows width"]
    # A query's code and a key's add up to the number that dropout hashes.
    codes: UInt32[Array, "rows width"]


@dataclasses.dataclass(frozen=True)
class Scoring:
    scale: float
    dropout: float
    # ALiBi's, for each head.
    slopes: tuple[float, ...] | None = None


@functools.partial(jax.custom_vjp, nondiff_argnums=(5, 6))
def flash_attention(
    q: Heads, k: Heads, v: Heads, queries: Side, keys: Side, scoring: Scoring, tiling: Tiling | None = None
) -> Heads:
    """`width` is a multiple of `tiling.ROW_STEP`, and `depth` a power of two from 16 up."""
    return _forward(q, k, v, queries, keys, scoring, tiling)[0]


def _forward(
    q: Heads, k: Heads, v: Heads, queries: Side, keys: Side, scoring: Scoring, tiling: Tiling | None
) -> tuple[Heads, tuple]:
    sums = jax.ShapeDtypeStruct((len(q), q.shape[2], q.shape[1]), jnp.float32)
    run = functools.partial(_run, scoring, tiling)
    mixed, log_sums = checkpoint_name(run(_mix, queries, keys, [q], [k, v], [q, sums]), KEPT)
    return mixed, (q, k, v, queries, keys, mixed, log_sums)


def _backward(scoring: Scoring, tiling: Tiling | None, kept: tuple, cotangent: Heads) -> tuple:
    q, k, v, queries, keys, mixed, log_sums = kept
    run = functools.partial(_run, scoring, tiling)
    dq, offsets = run(_query_gradient, queries, keys, [q, mixed, cotangent, log_sums], [k, v], [q, log_sums])
    dk, dv = run(_key_gradients, keys, queries, [k, v], [q, cotangent, log_sums, offsets], [k, v])
    return dq, dk, dv, None, None


flash_attention.defvjp(_forward, _backward)


class _Block:
    """Inside a kernel: one head of one block of tokens, and its loop over the blocks that they meet."""

    def __init__(
        self, scoring: Scoring, tiling: Tiling, bounds: Any, own: Sequence, other_codes: Any
    ) -> None:
        self.scoring, self._tiling, self._other_codes = scoring, tiling, other_codes
        self._first, self._end, codes = (ref[...] for ref in own)
        self._start, head, self._bounds = tiling.place(bounds)
        self._codes = codes + head.astype(jnp.uint32) * HEAD_STRIDE
        self._slope = sum(
            jnp.where(head == each, x * _LOG2_E, 0) for each, x in enumerate(scoring.slopes or ())
        )

    def loop(self, add: Callable[[Any, Any], Any], zeros: Any) -> Any:
        """`add` takes the totals so far, and the slice that is another block."""
        return lax.fori_loop(*self._bounds, lambda index, total: add(total, self._tiling.part(index)), zeros)

    def scores(self, own: Array, other: Array, part: Any, own_is_query: bool) -> Float[Array, "own other"]:
        scores = self.dot(own, other, 1) * (self.scoring.scale * _LOG2_E)
        columns = part.start + lax.broadcasted_iota(jnp.int32, scores.shape, 1)
        if self.scoring.slopes:
            ahead = columns - self._start - lax.broadcasted_iota(jnp.int32, scores.shape, 0)
            scores += self._slope * (ahead if own_is_query else -ahead).astype(jnp.float32)
        return jnp.where((self._first <= columns) & (columns < self._end), scores, _HIDDEN)

    def dropout(self, part: Any) -> Float[Array, "own other"] | float:
        if not self.scoring.dropout:
            return 1.0
        return dropout_factors(self._codes + self._other_codes[:, part], self.scoring.dropout, jnp.float32)

    def dot(self, a: Array, b: Array, axis_of_b: int = 0) -> Float[Array, "m n"]:
        a = a.astype(b.dtype)
        if self._tiling.interpret:
            # XLA:CPU lacks some of bfloat16's products.
            a, b = a.astype(jnp.float32), b.astype(jnp.float32)
        precision = lax.Precision.DEFAULT if b.dtype == jnp.bfloat16 else lax.Precision.HIGHEST
        return lax.dot_general(a, b, (((1,), (axis_of_b,)), ((), ())), precision, jnp.float32)


def _mix(block: _Block, q_ref: Any, k: Any, v: Any, mixed_out: Any, log_sums_out: Any) -> None:
    """The online softmax: totals are rescaled whenever a larger score turns up."""
    q = q_ref[...]

    def add(totals: tuple[Array, Array, Array], part: Any) -> tuple[Array, Array, Array]:
        mixed, sums, largest = totals
        scores = block.scores(q, k[part, :], part, own_is_query=True)
        new_largest = jnp.maximum(largest, scores.max(1, keepdims=True))
        weights, shrink = jnp.exp2(scores - new_largest), jnp.exp2(largest - new_largest)
        mixed = mixed * shrink + block.dot(weights * block.dropout(part), v[part, :])
        return mixed, sums * shrink + weights.sum(1, keepdims=True), new_largest

    column = jnp.zeros((len(q), 1), jnp.float32)
    mixed, sums, largest = block.loop(add, (jnp.zeros(q.shape, jnp.float32), column, column + _HIDDEN))
    mixed_out[...] = (mixed / sums).astype(q.dtype)
    log_sums_out[...] = largest + jnp.log(sums) * _LOG2_E


def _query_gradient(
    block: _Block,
    q_ref: Any,
    mixed: Any,
    g_ref: Any,
    sums_ref: Any,
    k: Any,
    v: Any,
    dq: Any,
    offsets_out: Any,
) -> None:
    """`g` is the output's cotangent. An offset is what softmax's derivative takes from a whole row."""
    q, g, log_sums = q_ref[...], g_ref[...], sums_ref[...]
    offsets = (g.astype(jnp.float32) * mixed[...].astype(jnp.float32)).sum(1, keepdims=True)

    def add(total: Array, part: Any) -> Array:
        keys = k[part, :]
        weights = jnp.exp2(block.scores(q, keys, part, own_is_query=True) - log_sums)
        return total + block.dot(
            weights * (block.dot(g, v[part, :], 1) * block.dropout(part) - offsets), keys
        )

    dq[...] = (block.loop(add, jnp.zeros(q.shape, jnp.float32)) * block.scoring.scale).astype(q.dtype)
    offsets_out[...] = offsets


def _key_gradients(
    block: _Block, k_ref: Any, v_ref: Any, q: Any, g: Any, log_sums: Any, offsets: Any, dk: Any, dv: Any
) -> None:
    """Scores have a row for each key here, so that no product needs a transposed left side."""
    k, v = k_ref[...], v_ref[...]

    def add(totals: tuple[Array, Array], part: Any) -> tuple[Array, Array]:
        queries, cotangents, factors = q[part, :], g[part, :], block.dropout(part)
        weights = jnp.exp2(block.scores(k, queries, part, own_is_query=False) - log_sums[:, part])
        slopes = weights * (block.dot(v, cotangents, 1) * factors - offsets[:, part])
        return totals[0] + block.dot(slopes, queries), totals[1] + block.dot(weights * factors, cotangents)

    zeros = jnp.zeros(k.shape, jnp.float32)
    of_keys, of_values = block.loop(add, (zeros, zeros))
    dk[...], dv[...] = (of_keys * block.scoring.scale).astype(k.dtype), of_values.astype(v.dtype)


def _run(
    scoring: Scoring,
    tiling: Tiling | None,
    kernel: Callable,
    own: Side,
    other: Side,
    blocked: list[Array],
    whole: list[Array],
    results: list,
) -> list[Array]:
    """`kernel` gets a block of each of `blocked`, a row of each of `whole`, and a block of each result."""

    def run(tiling: Tiling) -> list[Array]:
        def body(bounds: Any, first: Any, end: Any, codes: Any, *refs: Any) -> None:
            other_codes = refs[len(blocked)]
            block = _Block(scoring, tiling, bounds, (first, end, codes), other_codes)
            kernel(block, *refs[: len(blocked)], *refs[len(blocked) + 1 :])

        name = f"attention{kernel.__name__}"
        return tiling.call(body, name, own.first, own.end, [*own, *blocked], [other.codes, *whole], results)

    return on_this_platform(run) if tiling is None else run(tiling)
