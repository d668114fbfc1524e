"""The paper's threshold graph. It links a large share of all pairs, so it is kept as dense tiles.

Nodes are sorted by label into blocks. A tile between two blocks then holds edges of one sign only, so
each sign's matmuls skip the other's pairs, and only one triangle of the symmetric matrix is stored.
"""

import dataclasses
import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int, Shaped

from sibe_jax.graph.signed import SIGNS, EdgeTerm, Signed
from sibe_jax.runtime.precision import contract, matmul_t, t_matmul
from sibe_jax.settings import GraphSettings
from sibe_jax.vectors import gram

_LARGEST_TILE = 1280


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Tiles:
    """One sign's edges: each pair once, as a mask or as weights."""

    edges: Shaped[Array, "tiles size size"]
    rows: Int[Array, " tiles"]
    columns: Int[Array, " tiles"]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class ThresholdGraph:
    tiles: Signed[Tiles]
    # Edges at each node, and the sum of their weights.
    degrees: Signed[Int[Array, " nodes"]]
    strengths: Signed[Float[Array, " nodes"]]
    # The node in each place of each block (past the last node for padding), and each node's place.
    blocks: Int[Array, "blocks size"]
    places: Int[Array, " nodes"]
    # Whether the tiles' matmuls take bfloat16 operands.
    bfloat16: bool = dataclasses.field(default=False, metadata={"static": True})

    def _operands(self, x: Array) -> np.dtype:
        return jnp.dtype(jnp.bfloat16) if self.bfloat16 else x.dtype

    def propagate(self, x: Float[Array, "nodes width"]) -> Signed[Float[Array, "nodes width"]]:
        """GCNConv's aggregation for each sign: self-loops and symmetric normalisation."""

        def one_sign(tiles: Tiles, strengths: Array) -> Array:
            scale = lax.rsqrt(1 + strengths.astype(x.dtype))[:, None]
            return scale * (
                scale * x + _neighbour_sums(self._operands(x), tiles, self.blocks, self.places, scale * x)
            )

        return Signed(*map(one_sign, self.tiles, self.strengths))

    def edge_loss(
        self, term: EdgeTerm, tables: tuple[Float[Array, "nodes _"], ...]
    ) -> tuple[Float[Array, ""], Float[Array, " parts"]]:
        """Adds up, over the signs, the mean of `term` over that sign's edges.

        Each tile's gradient is taken while the tile is in cache, so no pairwise array outlives it.
        """
        fixed = lax.stop_gradient(tables)
        blocked = tuple(_to_blocks(table, self.blocks) for table in fixed)
        counts = Signed(*(degrees.astype(tables[0].dtype).sum() / 2 for degrees in self.degrees))

        def add_tile(sign: int, sums: tuple, tile: Tiles) -> tuple[tuple, None]:
            def loss(left: tuple, right: tuple) -> tuple[Array, Array]:
                dots = tuple(matmul_t(a, b, self._operands(a)) for a, b in zip(left, right, strict=True))
                parts, weights = term(sign, counts, dots)
                mask = (tile.edges > 0).astype(dots[0].dtype)
                totals = jnp.stack([(part * mask).sum() for part in parts]) / jnp.maximum(counts[sign < 0], 1)
                return (totals * weights).sum(), totals

            ends = (tuple(table[index] for table in blocked) for index in (tile.rows, tile.columns))
            values, (left, right) = jax.value_and_grad(loss, (0, 1), has_aux=True)(*ends)
            gradients = jax.tree.map(
                lambda total, a, b: total.at[tile.rows].add(a).at[tile.columns].add(b), sums[1], left, right
            )
            return (jax.tree.map(jnp.add, sums[0], values), gradients), None

        weights = term(1, counts, tuple(table[:1, :1] for table in fixed))[1]
        sums = (
            (jnp.zeros((), weights.dtype), jnp.zeros_like(weights)),
            jax.tree.map(jnp.zeros_like, blocked),
        )
        for sign, tiles in zip(SIGNS, self.tiles, strict=True):
            sums = lax.scan(functools.partial(add_tile, sign), sums, tiles)[0]
        (value, parts), gradients = sums
        # Zero in value, and the gathered gradient when differentiated.
        for table, constant, gradient in zip(tables, fixed, gradients, strict=True):
            value += ((table - constant) * _from_blocks(gradient, self.places)).sum()
        return value, parts


def _to_blocks(x: Float[Array, "nodes width"], blocks: Array) -> Float[Array, "blocks size width"]:
    return jnp.asarray(x).at[blocks].get(mode="fill", fill_value=0)


def _from_blocks(x: Float[Array, "blocks size width"], places: Array) -> Float[Array, "nodes width"]:
    return x.reshape(-1, x.shape[-1])[places]


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _neighbour_sums(
    operands: np.dtype, tiles: Tiles, blocks: Array, places: Array, x: Float[Array, "nodes width"]
) -> Float[Array, "nodes width"]:
    blocked = _to_blocks(x, blocks).astype(operands)

    def add_tile(sums: Array, tile: Tiles) -> tuple[Array, None]:
        edges = tile.edges.astype(operands)
        sums = sums.at[tile.rows].add(contract("ij,jd->id", edges, blocked[tile.columns]))
        return sums.at[tile.columns].add(t_matmul(edges, blocked[tile.rows])), None

    return _from_blocks(lax.scan(add_tile, jnp.zeros_like(blocked, x.dtype), tiles)[0], places)


# The adjacency is symmetric, so the backward pass is the forward pass.
_neighbour_sums.defvjp(
    lambda *arguments: (_neighbour_sums(*arguments), arguments[1:4]),
    lambda operands, graph, cotangent: (None, None, None, _neighbour_sums(operands, *graph, cotangent)),
)


def threshold_graph(
    x: Float[np.ndarray, "nodes width"],
    labels: Int[np.ndarray, " nodes"],
    settings: GraphSettings,
    weighted: bool,
) -> tuple[ThresholdGraph, dict[str, float]]:
    """The graph over unit vectors `x`, and the thresholds that made it."""
    blocks, block_labels = _layout(labels)
    places = np.argsort(blocks, axis=None, kind="stable")[: len(x)].astype(np.int32)
    rows, columns = (index.astype(np.int32) for index in np.triu_indices(len(blocks)))
    if settings.statistics == "all_pairs":
        mean, deviation = _pair_moments(x)
        negative_range = (-np.inf, mean - settings.spread * deviation)
    else:
        above = jax.tree_util.Partial(_moments_above, settings.min_similarity)
        count, total, squares = np.asarray(_map_tiles(above, x, blocks, rows, columns), np.float64).sum(0)
        mean, deviation = _mean_and_deviation(count, total, squares)
        negative_range = (settings.min_similarity, mean - settings.spread * deviation)
    positive_range = (max(settings.min_similarity, mean + settings.spread * deviation), np.inf)

    def tiles_of(chosen: Bool[np.ndarray, " tiles"], bounds: tuple[float, float]) -> Tiles:
        select = jax.tree_util.Partial(_weights_between if weighted else _between, *map(float, bounds))
        return Tiles(
            _map_tiles(select, x, blocks, rows[chosen], columns[chosen]), rows[chosen], columns[chosen]
        )

    same = block_labels[rows] == block_labels[columns]
    tiles = Signed(tiles_of(same, positive_range), tiles_of(~same, negative_range))
    degrees, strengths = (
        Signed(*each) for each in zip(*(_degrees(t, blocks, places) for t in tiles), strict=True)
    )
    facts = {"mean": mean, "deviation": deviation, "positive_above": positive_range[0]}
    graph = ThresholdGraph(tiles, degrees, strengths, *jax.device_put((blocks, places)))
    return jax.device_put(graph), {**facts, "negative_below": negative_range[1]}


def _layout(
    labels: Int[np.ndarray, " nodes"],
) -> tuple[Int[np.ndarray, "blocks size"], Int[np.ndarray, " blocks"]]:
    """Blocks of one label each, at the size that leaves the fewest entries in the stored tiles."""
    counts = np.bincount(labels, minlength=2)

    def entries(size: int) -> int:
        count = int((-(-counts // size)).sum())
        # Each tile also has a fixed cost, about that of this many entries.
        return count * (count + 1) // 2 * (size**2 + 120_000)

    size = min(range(16, _LARGEST_TILE + 1, 16), key=entries)
    groups = [np.flatnonzero(labels == label) for label in (0, 1)]
    padded = [np.pad(group, (0, -len(group) % size), constant_values=len(labels)) for group in groups]
    blocks = np.concatenate(padded).reshape(-1, size).astype(np.int32)
    return blocks, labels[blocks[:, 0]]


def _pair_moments(x: Float[np.ndarray, "nodes width"]) -> tuple[float, float]:
    """The mean and deviation of the cosine over all pairs of different nodes, from Σx and xᵀx."""
    own = np.einsum("nd,nd->n", x, x, dtype=np.float64)
    total = (x.sum(0, dtype=np.float64) ** 2).sum() - own.sum()
    return _mean_and_deviation(len(x) * (len(x) - 1), total, (gram(x) ** 2).sum() - (own**2).sum())


def _mean_and_deviation(count: float, total: float, squares: float) -> tuple[float, float]:
    mean = total / max(count, 1)
    return float(mean), float(np.sqrt(max(squares / max(count, 1) - mean**2, 0)))


def _between(low: float, high: float, cosines: Array, real: Array) -> Bool[Array, "size size"]:
    return real & (cosines > low) & (cosines < high)


def _weights_between(low: float, high: float, cosines: Array, real: Array) -> Float[Array, "size size"]:
    # An edge at a cosine of exactly zero is still an edge.
    return jnp.where(_between(low, high, cosines, real), jnp.maximum(abs(cosines), 1e-30), 0)


def _moments_above(low: float, cosines: Array, real: Array) -> Float[Array, " 3"]:
    kept = _between(low, np.inf, cosines, real)
    return jnp.stack([jnp.where(kept, cosines**power, 0).sum() for power in range(3)])


@jax.jit
def _map_tiles(
    function: Callable[[Array, Array], Array], x: Array, blocks: Array, rows: Array, columns: Array
) -> Shaped[Array, "tiles ..."]:
    """`function` of each tile's cosines, and of its mask of real pairs in the upper triangle."""

    def one(ends: tuple[Array, Array]) -> Array:
        left, right = blocks[ends[0]], blocks[ends[1]]
        real = (left[:, None] < len(x)) & (right < len(x)) & ((ends[0] != ends[1]) | (left[:, None] < right))
        return function(contract("id,jd->ij", _to_blocks(x, left), _to_blocks(x, right)), real)

    return lax.map(one, (rows, columns))


@jax.jit
def _degrees(
    tiles: Tiles, blocks: Array, places: Array
) -> tuple[Int[Array, " nodes"], Float[Array, " nodes"]]:
    ones = jnp.ones((len(places), 1), jnp.promote_types(tiles.edges.dtype, jnp.float32))
    masks = dataclasses.replace(tiles, edges=tiles.edges > 0)
    degrees, strengths = (
        _neighbour_sums(ones.dtype, each, blocks, places, ones)[:, 0] for each in (masks, tiles)
    )
    return degrees.astype(jnp.int32), strengths
