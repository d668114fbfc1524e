"""Message passing and losses on the paper's threshold graph, which is dense, and so is kept as tiles."""

import dataclasses
import functools
from collections.abc import Callable, Mapping

import jax
import jax.numpy as jnp
import jraph
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from sibe_jax.core.graph.edge_lists import Edges
from sibe_jax.core.graph.signed import SIGNS, DenseEdges, EdgeBatch, EdgeTerms, Signed, weighted_total
from sibe_jax.core.graph.tiles import Layout, Rule, Tiles
from sibe_jax.errors import InputError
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

    @property
    def positive(self) -> jraph.GraphsTuple:
        raise InputError(
            "The threshold graph is too dense to list its edges: write the loss with sibe_jax.OverEdges, or"
            " use graph.kind=neighbours."
        )

    negative = positive

    def graphs_tuples(self) -> Signed[jraph.GraphsTuple]:
        """For layers that only sum over neighbours: they have no senders or receivers."""
        nodes = np.array([len(self.layout.places)])
        edges = map(DenseEdges, self._adjacency(), self.strengths)
        return Signed(*(jraph.GraphsTuple(None, each, None, None, None, nodes, None) for each in edges))

    def closest(self, count: int) -> "ThresholdGraph":
        """This graph doesn't rank its edges, so all of them stay."""
        return self

    def _operands(self, x: Array) -> np.dtype:
        return jnp.dtype(jnp.bfloat16) if self.bfloat16 else x.dtype

    def _adjacency(self) -> Signed[Callable[[Array], Array]]:
        def times(tiles: Stored, x: Array) -> Array:
            return neighbour_sums(self._operands(x), tiles, self.layout, x)

        return Signed(*(functools.partial(times, tiles) for tiles in self.tiles))

    def propagate(
        self, x: Float[Array, "nodes width"], adjacency: Signed[Callable[[Array], Array]] | None = None
    ) -> Signed[Float[Array, "nodes width"]]:
        """GCNConv's aggregation for each sign: self-loops and symmetric normalisation.

        `adjacency` multiplies by each sign's matrix, in place of the stored tiles.
        """

        def one_sign(times_adjacency: Callable[[Array], Array], strengths: Array) -> Array:
            scale = lax.rsqrt(1 + strengths.astype(x.dtype))[:, None]
            return scale * (scale * x + times_adjacency(scale * x))

        return Signed(*map(one_sign, adjacency or self._adjacency(), self.strengths))

    def edge_loss(
        self, terms: EdgeTerms, weights: Float[Array, " parts"], tables: Mapping[str, Float[Array, "nodes _"]]
    ) -> tuple[Float[Array, ""], Float[Array, " parts"]]:
        """Returns the terms' weighted total, and for each term the sum of its two signs' means.

        Only the total has a gradient. Each tile's is taken while the tile is in cache, so no pairwise array
        outlives it.
        """
        fixed = lax.stop_gradient(tables)
        blocked = jax.tree.map(self.layout.to_blocks, fixed)
        counts = [degrees.astype(weights.dtype).sum() / 2 for degrees in self.degrees]

        def add_tile(
            sign: int, count: Array, sums: tuple, tile: Stored, layout: Layout, blocked: dict
        ) -> tuple:
            def loss(left: dict, right: dict) -> tuple[Array, Array]:
                dots = jax.tree.map(lambda a, b: tile.dots(a, b, self._operands(a)), left, right)
                values = terms(EdgeBatch(sign, count / jnp.maximum(sum(counts), 1), dots))
                parts = jnp.stack(list(map(tile.total, values))) / jnp.maximum(count, 1)
                return weighted_total(parts, weights), parts

            row, column = tile.ends(layout)
            ends = ({name: table[index] for name, table in blocked.items()} for index in (row, column))
            (left, right), parts = jax.grad(loss, (0, 1), has_aux=True)(*ends)
            parts_so_far, gradients = sums
            gradients = jax.tree.map(
                lambda x, a, b: x.at[row].add(a).at[column].add(b), gradients, left, right
            )
            return parts_so_far + parts, gradients

        zeros = jax.tree.map(jnp.zeros_like, (weights, blocked))
        by_sign = [
            sum_items(functools.partial(add_tile, sign, count), zeros, tiles, "tiles", self.layout, blocked)
            for sign, count, tiles in zip(SIGNS, counts, self.tiles, strict=True)
        ]
        parts, gradients = lax.stop_gradient(jax.tree.map(jnp.add, *by_sign))
        total = weighted_total(parts, weights)
        for name, table in tables.items():
            # Zero in value, and the gathered gradient when differentiated.
            total += ((table - fixed[name]) * self.layout.from_blocks(gradients[name])).sum()
        return total, parts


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
