"""A sign with so few edges that a sample of tiles would miss most, kept as a list instead."""

import dataclasses
import functools
from collections.abc import Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, UInt8, UInt32

from sibe_jax.core.encoders.layers import dropout
from sibe_jax.core.graph.tiles import Layout, Rule, pack
from sibe_jax.parallel.mesh import accelerated, fetch
from sibe_jax.parallel.spread import map_items

_EDGES_AT_ONCE, _ON_ACCELERATOR = 2048, 262_144


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Edges:
    """Each pair once, standing for `scales` pairs. One part of the list offers what one of `Tiles` does."""

    left: Int[Any, "parts edges"]
    right: Int[Any, "parts edges"]
    scales: Float[Any, "parts edges"]

    def ends(self, layout: Layout) -> tuple[Any, Any]:
        size = layout.blocks.shape[1]
        return jnp.divmod(layout.places[self.left], size), jnp.divmod(layout.places[self.right], size)

    def dots(
        self, left: Float[Array, "edges width"], right: Float[Array, "edges width"], operands: np.dtype
    ) -> Float[Array, " edges"]:
        return (left * right).sum(1)

    def total(self, values: Float[Array, " edges"]) -> Float[Array, ""]:
        return (values * self.scales).sum()

    def exchange(
        self,
        left: Float[Array, "edges width"],
        right: Float[Array, "edges width"],
        layout: Layout,
        _: np.dtype,
    ) -> tuple[Float[Array, "edges width"], Float[Array, "edges width"]]:
        weights, x = self.scales[:, None], layout.vectors
        if x.shape[1]:
            weights *= abs((x[self.left] * x[self.right]).sum(1, keepdims=True))
        return weights * right, weights * left


def list_edges(
    rules: Iterable[Rule], layout: Layout, chance: float, seed: int
) -> tuple[Edges, Float[np.ndarray, " nodes"]]:
    """Each edge of the rules with this chance, and every node's exact degree."""
    blocks, nodes = fetch(layout.blocks), len(layout.places)
    degrees, ends = np.zeros(blocks.shape), [np.zeros((2, 0), np.int32)]
    for rule in rules:
        (rows, columns, scales), (bits, *sums) = fetch(
            (rule.pairs, thinned(rule, layout, np.uint32(seed), chance))
        )
        for index, counts in zip((rows, columns), sums, strict=True):
            np.add.at(degrees, index, counts * scales[:, None])
        filled = np.flatnonzero(bits != 0)
        which, bit = np.unpackbits(bits.ravel()[filled, None], axis=1, bitorder="little").nonzero()
        tile, row, column = np.unravel_index(filled[which], bits.shape)
        found = blocks[rows[tile], bit * bits.shape[1] + row], blocks[columns[tile], column]
        ends.append(np.stack(found)[:, scales[tile] > 0])
    left, right = np.hstack(ends)
    part = _ON_ACCELERATOR if accelerated() else _EDGES_AT_ONCE
    listed = left, right, np.full(len(left), 1 / chance, np.float32)
    edges = Edges(*(np.pad(x, (0, -len(x) % part)).reshape(-1, part) for x in listed))
    return edges, np.bincount(blocks.ravel(), degrees.ravel(), nodes)[:nodes]


@functools.partial(jax.jit, static_argnames="chance")
def thinned(
    rule: Rule, layout: Layout, seed: UInt32[Array, ""], chance: float
) -> tuple[UInt8[Array, "tiles eighth size"], Float[Array, "tiles size"], Float[Array, "tiles size"]]:
    """The edges that are kept, and how many there were in each row and column."""

    def one(tile: Rule, layout: Layout, seed: Array) -> tuple:
        edges = tile.edges(layout).astype(jnp.float32)
        rows, columns = (layout.blocks[index].astype(jnp.uint32) for index in tile.pairs[:2])
        return pack(dropout(edges, 1 - chance, seed, 0, rows, columns) > 0), edges.sum(1), edges.sum(0)

    return map_items(one, rule, "tiles", layout, seed)
