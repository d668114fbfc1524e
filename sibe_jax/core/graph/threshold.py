"""Message passing and losses on the paper's threshold graph, which is dense, and so is kept as tiles."""

import dataclasses
import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from sibe_jax.core.graph.edge_lists import Edges
from sibe_jax.core.graph.signed import SIGNS, EdgeTerm, Signed
from sibe_jax.core.graph.tiles import Layout, Rule, Tiles
from sibe_jax.parallel.spread import sum_items

Stored = Tiles | Edges


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class ThresholdGraph:
    tiles: Signed[Stored]
    # Edges at each node, and the sum of their weights. They are exact even where the tiles are a sample.
    degrees: Signed[Float[Array, " nodes"]]
    strengths: Signed[Float[Array, " nodes"]]
    layout: Layout
    # Of a sampled graph: each sign's bounds on the cosine, from which the whole can be worked out again.
    bounds: Float[Array, "signs 2"]
    # Whether the tiles' matmuls take bfloat16 operands.
    bfloat16: bool = dataclasses.field(default=False, metadata={"static": True})

    @property
    def sampled(self) -> bool:
        return len(self.bounds) > 0

    def _operands(self, x: Array) -> np.dtype:
        return jnp.dtype(jnp.bfloat16) if self.bfloat16 else x.dtype

    def propagate(
        self, x: Float[Array, "nodes width"], adjacency: Signed[Callable[[Array], Array]] | None = None
    ) -> Signed[Float[Array, "nodes width"]]:
        """GCNConv's aggregation for each sign: self-loops and symmetric normalisation.

        `adjacency` multiplies by each sign's matrix, in place of the stored tiles.
        """

        def one_sign(times_adjacency: Callable[[Array], Array], strengths: Array) -> Array:
            scale = lax.rsqrt(1 + strengths.astype(x.dtype))[:, None]
            return scale * (scale * x + times_adjacency(scale * x))

        stored = (
            functools.partial(neighbour_sums, self._operands(x), each, self.layout) for each in self.tiles
        )
        return Signed(*map(one_sign, adjacency or stored, self.strengths))

    def edge_loss(
        self, term: EdgeTerm, tables: tuple[Float[Array, "nodes _"], ...]
    ) -> tuple[Float[Array, ""], Float[Array, " parts"]]:
        """Adds up, over the signs, the mean of `term` over that sign's edges.

        Each tile's gradient is taken while the tile is in cache, so no pairwise array outlives it.
        """
        fixed = lax.stop_gradient(tables)
        blocked = tuple(map(self.layout.to_blocks, fixed))
        counts = Signed(*(degrees.astype(tables[0].dtype).sum() / 2 for degrees in self.degrees))

        def add_tile(
            sign: int, sums: tuple, tile: Stored, layout: Layout, blocked: tuple, counts: Signed
        ) -> tuple:
            row, column = tile.ends(layout)

            def loss(left: tuple, right: tuple) -> tuple[Array, Array]:
                dots = tuple(tile.dots(a, b, self._operands(a)) for a, b in zip(left, right, strict=True))
                parts, weights = term(sign, counts, dots)
                totals = jnp.stack(list(map(tile.total, parts))) / jnp.maximum(counts[sign < 0], 1)
                return (totals * weights).sum(), totals

            ends = (tuple(table[index] for table in blocked) for index in (row, column))
            values, (left, right) = jax.value_and_grad(loss, (0, 1), has_aux=True)(*ends)
            gradients = jax.tree.map(
                lambda total, a, b: total.at[row].add(a).at[column].add(b), sums[1], left, right
            )
            return jax.tree.map(jnp.add, sums[0], values), gradients

        weights = term(1, counts, tuple(table[:1, :1] for table in fixed))[1]
        zeros = jax.tree.map(jnp.zeros_like, ((weights[0], weights), blocked))
        by_sign = [
            sum_items(functools.partial(add_tile, sign), zeros, tiles, "tiles", self.layout, blocked, counts)
            for sign, tiles in zip(SIGNS, self.tiles, strict=True)
        ]
        (value, parts), gradients = lax.stop_gradient(jax.tree.map(jnp.add, *by_sign))
        # Zero in value, and the gathered gradient when differentiated.
        for table, constant, gradient in zip(tables, fixed, gradients, strict=True):
            value += ((table - constant) * self.layout.from_blocks(gradient)).sum()
        return value, parts


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def neighbour_sums(
    operands: np.dtype, tiles: Stored | Rule, layout: Layout, x: Float[Array, "nodes width"]
) -> Float[Array, "nodes width"]:
    blocked = layout.to_blocks(x)

    def add_tile(sums: Array, tile: Stored | Rule, layout: Layout, blocked: Array) -> Array:
        row, column = tile.ends(layout)
        to_row, to_column = tile.exchange(blocked[row], blocked[column], layout, operands)
        return sums.at[row].add(to_row).at[column].add(to_column)

    return layout.from_blocks(sum_items(add_tile, jnp.zeros_like(blocked), tiles, "tiles", layout, blocked))


# The adjacency is symmetric, so the backward pass is the forward pass.
neighbour_sums.defvjp(
    lambda *arguments: (neighbour_sums(*arguments), arguments[1:3]),
    lambda operands, graph, cotangent: (None, None, neighbour_sums(operands, *graph, cotangent)),
)
