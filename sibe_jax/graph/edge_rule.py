"""Builds the threshold graph: the paper's rule for which pairs are edges, applied a tile at a time."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, Shaped, UInt8

from sibe_jax.graph.signed import Signed
from sibe_jax.graph.threshold import Layout, ThresholdGraph, neighbour_sums
from sibe_jax.graph.tiles import Pairs, Tiles, all_tiles, pack, pair_counts, sampled_tiles, spread_tiles
from sibe_jax.runtime.mesh import fetch, place
from sibe_jax.runtime.spread import map_items
from sibe_jax.settings import GraphSettings
from sibe_jax.vectors import gram


def threshold_graph(
    x: Float[np.ndarray, "nodes width"],
    labels: Int[np.ndarray, " nodes"],
    settings: GraphSettings,
    weighted: bool,
    exact: bool,
) -> tuple[ThresholdGraph, dict[str, Any]]:
    """The graph over unit vectors `x`, the thresholds that made it, and any sampling."""
    blocks, pairs = all_tiles(labels) if exact else sampled_tiles(labels, settings.partners, settings.seed)
    places = np.argsort(blocks, axis=None, kind="stable")[: len(x)].astype(np.int32)
    layout = Layout(*place((blocks, places, x), "replicated"))
    pairs = Signed(*map(spread_tiles, pairs))
    if settings.statistics == "all_pairs":
        mean, deviation = _pair_moments(x)
        negative_range = (-np.inf, mean - settings.spread * deviation)
    else:
        above = jax.tree_util.Partial(_moments_above, settings.min_similarity)
        sums = (fetch(each.scales).astype(float) @ fetch(map_tiles(above, layout, each)) for each in pairs)
        mean, deviation = _mean_and_deviation(*np.add(*sums))
        negative_range = (settings.min_similarity, mean - settings.spread * deviation)
    positive_range = (max(settings.min_similarity, mean + settings.spread * deviation), np.inf)

    def tiles_of(chosen: Pairs, bounds: tuple[float, float]) -> Tiles:
        rule = jax.tree_util.Partial(edges_between, *map(float, bounds))
        return Tiles(map_tiles(rule, layout, chosen), chosen)

    tiles = Signed(*map(tiles_of, pairs, (positive_range, negative_range)))
    unweighted = dataclasses.replace(layout, vectors=place(x[:, :0], "replicated"))
    degrees = Signed(*(_strengths(each, unweighted) for each in tiles))
    strengths = Signed(*(_strengths(each, layout) for each in tiles)) if weighted else degrees
    cosine = {"mean": mean, "deviation": deviation, "positive_above": positive_range[0]}
    facts: dict[str, Any] = {"cosine": {**cosine, "negative_below": negative_range[1]}}
    if not exact:
        share = _pairs_in(blocks < len(x), fetch(pairs)) / (len(x) * (len(x) - 1) / 2)
        facts["sampled"] = {"partners": settings.partners, "share_of_pairs": share}
    return ThresholdGraph(tiles, degrees, strengths, layout if weighted else unweighted), facts


def _pairs_in(real: Bool[np.ndarray, "blocks size"], pairs: Signed[Pairs]) -> float:
    return float(
        sum(pair_counts(real.sum(1), rows, columns)[scales > 0].sum() for rows, columns, scales in pairs)
    )


def _pair_moments(x: Float[np.ndarray, "nodes width"]) -> tuple[float, float]:
    """The mean and deviation of the cosine over all pairs of different nodes, from Σx and xᵀx."""
    own = np.einsum("nd,nd->n", x, x, dtype=np.float64)
    total = (x.sum(0, dtype=np.float64) ** 2).sum() - own.sum()
    return _mean_and_deviation(len(x) * (len(x) - 1), total, (gram(x) ** 2).sum() - (own**2).sum())


def _mean_and_deviation(count: float, total: float, squares: float) -> tuple[float, float]:
    mean = total / max(count, 1)
    return float(mean), float(np.sqrt(max(squares / max(count, 1) - mean**2, 0)))


def edges_between(low: float, high: float, cosines: Array, real: Array) -> UInt8[Array, "eighth size"]:
    return pack(real & (cosines > low) & (cosines < high))


def _moments_above(low: float, cosines: Array, real: Array) -> Float[Array, " 3"]:
    return jnp.stack([jnp.where(real & (cosines > low), cosines**power, 0).sum() for power in range(3)])


@jax.jit
def map_tiles(
    function: Callable[[Array, Array], Array], layout: Layout, pairs: Pairs
) -> Shaped[Array, "tiles ..."]:
    """`function` of each tile's cosines, and of its mask of real pairs in the upper triangle."""

    def one(pair: Pairs, function: Callable, layout: Layout) -> Array:
        left, right, nodes = (
            layout.blocks[pair.rows, :, None],
            layout.blocks[pair.columns],
            len(layout.places),
        )
        real = (left < nodes) & (right < nodes) & ((pair.rows != pair.columns) | (left < right))
        return function(layout.cosines(pair.rows, pair.columns), real)

    return map_items(one, pairs, "tiles", function, layout)


@jax.jit
def _strengths(tiles: Tiles, layout: Layout) -> Float[Array, " nodes"]:
    ones = jnp.ones((len(layout.places), 1), layout.vectors.dtype)
    return neighbour_sums(ones.dtype, tiles, layout, ones)[:, 0]
