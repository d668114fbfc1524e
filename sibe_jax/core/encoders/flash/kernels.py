"""The arithmetic of the forward kernel and the two backward ones.

A kernel holds one head of one block of tokens, and loops over only the blocks that their texts reach into.
The scores never leave the chip. The kernels of JAX and tokamax have no dropout, and these draw the very mask
that `layers.dropout` does.
"""

import dataclasses
import functools
import importlib
import math
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jax.ad_checkpoint import checkpoint_name
from jaxtyping import Array, Float, Int, UInt32

from sibe_jax.core.encoders.layers import HEAD_STRIDE, KEPT, dropout_factors

# Scores are kept in units of log 2, since exp2 is the instruction that the hardware has.
_LOG2_E = math.log2(math.e)
_HIDDEN = -1e30

Heads = Float[Array, "rows width heads depth"]
Scores = Float[Array, "block block"]
# A block of one head, wherever the device's matmul wants it. Indexing it with `...` gives its values.
Tile = Any
# A number for each token of a block, in the device's own shape.
Vector = Array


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
    slopes: tuple[float, ...] | None
    # The module that runs the kernels: gpu or tpu. A CPU interprets either.
    device: str


class Place(Protocol):
    """Inside a kernel: where it is, and what each device does in its own way."""

    head: Int[Array, ""]
    # The first column of the kernel's own block.
    start: Int[Array, ""]

    def loop(self, add: Callable, totals: Any) -> Any:
        """Calls `add(totals, start, *parts)` for each block that is met, with its part of each array."""

    def dots(self, a: Tile, b: Tile) -> Scores:
        """a @ bᵀ."""

    def add_product(
        self, total: Float[Array, "block depth"], a: Scores, b: Tile
    ) -> Float[Array, "block depth"]:
        """total + a @ b."""

    def reduced(self, reduce: Callable, x: Float[Array, "block n"]) -> Vector: ...

    def filled(self, value: float) -> Vector: ...

    def spread(self, x: Vector, axis: int, like: Array) -> Array:
        """`x` runs along `axis` of the result: 0 if it is of the own block, and 1 if of the other."""

    def numbers(self, axis: int) -> Int[Array, "block block"]:
        """Each entry's index along `axis`."""


@functools.partial(jax.custom_vjp, nondiff_argnums=(5,))
def flash_attention(q: Heads, k: Heads, v: Heads, queries: Side, keys: Side, scoring: Scoring) -> Heads:
    """`width` is a multiple of `ROW_STEP`, and `depth` a power of two from 32 to 128."""
    return _forward(q, k, v, queries, keys, scoring)[0]


def _forward(
    q: Heads, k: Heads, v: Heads, queries: Side, keys: Side, scoring: Scoring
) -> tuple[Heads, tuple]:
    sums = jax.ShapeDtypeStruct((len(q), q.shape[2], q.shape[1]), jnp.float32)
    mixed, log_sums = checkpoint_name(_run(_mix, scoring, queries, keys, [q], [k, v], [q, sums]), KEPT)
    return mixed, (q, k, v, queries, keys, mixed, log_sums)


def _backward(scoring: Scoring, kept: tuple, cotangent: Heads) -> tuple:
    q, k, v, queries, keys, mixed, log_sums = kept
    of_queries = [q, mixed, cotangent, log_sums]
    dq, offsets = _run(_query_gradient, scoring, queries, keys, of_queries, [k, v], [q, log_sums])
    dk, dv = _run(_key_gradients, scoring, keys, queries, [k, v], [q, cotangent, log_sums, offsets], [k, v])
    return dq, dk, dv, None, None


flash_attention.defvjp(_forward, _backward)


class _Scorer:
    """The scores and dropout masks between a kernel's own block, by row, and another, by column."""

    def __init__(self, scoring: Scoring, at: Place, first: Vector, end: Vector, codes: Vector) -> None:
        self.scale, self._scoring, self._at, self._first, self._end = scoring.scale, scoring, at, first, end
        self._codes = codes + at.head.astype(jnp.uint32) * HEAD_STRIDE
        slopes = enumerate(scoring.slopes or ())
        self._slope = sum(jnp.where(at.head == head, slope * _LOG2_E, 0) for head, slope in slopes)

    def scores(self, own: Tile, other: Tile, start: Array, own_is_query: bool) -> Scores:
        at = self._at
        scores, columns = at.dots(own, other) * (self.scale * _LOG2_E), at.numbers(1)
        if self._scoring.slopes:
            ahead = (columns - at.numbers(0) + (start - at.start)).astype(jnp.float32)
            scores += ahead * (self._slope if own_is_query else -self._slope)
        first, end = (at.spread(bound - start, 0, scores) for bound in (self._first, self._end))
        return jnp.where((first <= columns) & (columns < end), scores, _HIDDEN)

    def dropout(self, other_codes: Vector, like: Scores) -> Scores | float:
        if not self._scoring.dropout:
            return 1.0
        codes = self._at.spread(self._codes, 0, like) + self._at.spread(other_codes, 1, like)
        return dropout_factors(codes, self._scoring.dropout, jnp.float32)


def _mix(at: Place, scorer: _Scorer, q: Tile) -> tuple[Array, Vector]:
    """The online softmax: totals are rescaled whenever a larger score turns up."""

    def add(totals: tuple[Array, Vector, Vector], start: Array, codes: Vector, k: Tile, v: Tile) -> tuple:
        mixed, sums, largest = totals
        scores = scorer.scores(q, k, start, own_is_query=True)
        new_largest = jnp.maximum(largest, at.reduced(jnp.max, scores))
        weights, shrink = (
            jnp.exp2(scores - at.spread(new_largest, 0, scores)),
            jnp.exp2(largest - new_largest),
        )
        mixed = at.add_product(
            mixed * at.spread(shrink, 0, mixed), weights * scorer.dropout(codes, scores), v
        )
        return mixed, sums * shrink + at.reduced(jnp.sum, weights), new_largest

    mixed, sums, largest = at.loop(add, (jnp.zeros(q.shape, jnp.float32), at.filled(0), at.filled(_HIDDEN)))
    return mixed * at.spread(1 / sums, 0, mixed), largest + jnp.log(sums) * _LOG2_E


def _query_gradient(at: Place, scorer: _Scorer, q: Tile, mixed: Tile, g: Tile, log_sums: Vector) -> tuple:
    """`g` is the output's cotangent. An offset is what softmax's derivative takes from a whole row."""
    offsets = at.reduced(jnp.sum, g[...].astype(jnp.float32) * mixed[...].astype(jnp.float32))

    def add(total: Array, start: Array, codes: Vector, k: Tile, v: Tile) -> Array:
        scores = scorer.scores(q, k, start, own_is_query=True)
        weights = jnp.exp2(scores - at.spread(log_sums, 0, scores))
        of_weights = at.dots(g, v) * scorer.dropout(codes, scores)
        return at.add_product(total, weights * (of_weights - at.spread(offsets, 0, scores)), k)

    return at.loop(add, jnp.zeros(q.shape, jnp.float32)) * scorer.scale, offsets


def _key_gradients(at: Place, scorer: _Scorer, k: Tile, v: Tile) -> tuple[Array, Array]:
    """Scores have a row for each key here, so that no product needs a transposed left side."""

    def add(
        totals: tuple, start: Array, codes: Vector, q: Tile, g: Tile, sums: Vector, offsets: Vector
    ) -> tuple:
        scores = scorer.scores(k, q, start, own_is_query=False)
        weights, factors = jnp.exp2(scores - at.spread(sums, 1, scores)), scorer.dropout(codes, scores)
        slopes = weights * (at.dots(v, g) * factors - at.spread(offsets, 1, scores))
        return at.add_product(totals[0], slopes, q), at.add_product(totals[1], weights * factors, g)

    of_keys, of_values = at.loop(add, tuple(jnp.zeros(k.shape, jnp.float32) for _ in range(2)))
    return of_keys * scorer.scale, of_values


def _run(
    kernel: Callable, scoring: Scoring, own: Side, other: Side, held: list, met: list, results: list
) -> list[Array]:
    """`kernel` gets its own block of each of `held`, loops over blocks of `met`, and returns its results'."""
    # Pallas is slow to import, and a CPU never needs it.
    device = importlib.import_module(f"{__package__}.{scoring.device}")
    size = device.BLOCK
    reach = jnp.stack([own.first[:, ::size], own.end[:, size - 1 :: size] + size - 1], -1) // size

    def body(at: Place, first: Vector, end: Vector, codes: Vector, *tiles: Any) -> tuple:
        return kernel(at, _Scorer(scoring, at, first, end, codes), *tiles)

    return device.run(body, f"attention{kernel.__name__}", reach, [*own, *held], [other.codes, *met], results)
