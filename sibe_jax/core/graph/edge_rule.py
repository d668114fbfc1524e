"""Builds the threshold graph: the paper's rule for which pairs are edges, applied a tile at a time."""

import functools
import operator
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, UInt8
from numpy.typing import ArrayLike

from sibe_jax.core.graph.edge_lists import list_edges
from sibe_jax.core.graph.signed import Signed
from sibe_jax.core.graph.threshold import Stored, ThresholdGraph, neighbour_sums
from sibe_jax.core.graph.tiles import (
    Layout,
    Pairs,
    Rule,
    Tiles,
    all_tiles,
    pack,
    pair_counts,
    sampled_tiles,
    spread_tiles,
)
from sibe_jax.core.vectors import gram
from sibe_jax.parallel.machine import compiled_to_fit
from sibe_jax.parallel.mesh import fetch, place
from sibe_jax.parallel.progress import progress_bar
from sibe_jax.parallel.spread import map_items
from sibe_jax.settings import GraphSettings

# An edge of a list takes about as long to train on as this many pairs of a tile.
_PAIRS_PER_EDGE = 64


def threshold_graph(
    x: Float[np.ndarray, "nodes width"],
    labels: Int[np.ndarray, " nodes"],
    settings: GraphSettings,
    weighted: bool,
    exact: bool,
) -> tuple[ThresholdGraph, dict[str, Any]]:
    """The graph over unit vectors `x`, the thresholds that made it, and any sampling."""
    blocks, pairs = all_tiles(labels)
    if settings.statistics == "all_pairs":
        mean, deviation = _pair_moments(x)
        negative_range = (-np.inf, mean - settings.spread * deviation)
    else:
        above = (settings.min_similarity, np.inf)
        sums = (_summed_moments(_rule(each, above, x.dtype), Layout.of(blocks, x)) for each in pairs)
        mean, deviation = _mean_and_deviation(*np.add(*sums))
        negative_range = (settings.min_similarity, mean - settings.spread * deviation)
    positive_range = (max(settings.min_similarity, mean + settings.spread * deviation), np.inf)
    bounds = np.array([positive_range, negative_range], x.dtype)
    cosine = {"mean": mean, "deviation": deviation, "positive_above": positive_range[0]}
    facts: dict[str, Any] = {"cosine": {**cosine, "negative_below": negative_range[1]}}
    everything = blocks, pairs
    if not exact:
        blocks, pairs = sampled_tiles(labels, settings.partners, settings.seed)
        share = _pairs_in(blocks < len(x), pairs) / (len(x) * (len(x) - 1) / 2)
        facts["sampled"] = {
            "partners": settings.partners,
            "share_of_pairs": share,
            "share_of_listed_edges": {},
        }
    layout, ones = Layout.of(blocks, x), place(np.ones((len(x), 1), x.dtype), "replicated")
    rules = (spread_tiles(_rule(each, limits, x.dtype)) for each, limits in zip(pairs, bounds, strict=True))
    tiles = [_stored(rule, layout) for rule in rules]
    plain = Layout.of(blocks, x[:, :0])
    layout = layout if weighted else plain

    def at_each_node(side: int, weighted: bool) -> Array:
        if exact:
            return sums_over(tiles[side], layout if weighted else plain, ones)[:, 0]
        return whole_adjacency(x, labels, bounds, weighted)[side](ones)[:, 0]

    def kept_of(side: int) -> tuple[Stored, Array]:
        """The edges to train on, and the exact degrees."""
        chance = (
            None if exact else _chance_of_listing(tiles[side], len(x) * settings.partners / _PAIRS_PER_EDGE)
        )
        if chance is None:
            return tiles[side], at_each_node(side, False)
        facts["sampled"]["share_of_listed_edges"][Signed._fields[side]] = chance
        parts = _in_parts(_rule(everything[1][side], bounds[side], x.dtype), len(everything[0]))
        edges, degrees = list_edges(parts, Layout.of(everything[0], x), chance, settings.seed)
        return spread_tiles(edges), place(degrees.astype(x.dtype), "replicated")

    kept, degrees = (Signed(*each) for each in zip(*map(kept_of, (0, 1)), strict=True))
    strengths = Signed(*(at_each_node(side, True) for side in (0, 1))) if weighted else degrees
    graph = ThresholdGraph(kept, degrees, strengths, layout, place(bounds[: 2 * (not exact)], "replicated"))
    return graph, facts


def _stored(rule: Rule, layout: Layout) -> Tiles:
    remedy = "lower graph.exact_up_to or graph.partners"
    program = compiled_to_fit(stored_bits.lower(rule, layout), "The threshold graph", remedy)
    return Tiles(program(rule, layout), rule.pairs)


def _chance_of_listing(sample: Tiles, affordable: float) -> float | None:
    """For each edge, where a list of the same cost would hold more edges than these tiles do."""
    counts, scales = fetch((jnp.bitwise_count(sample.bits).sum((1, 2), np.int32), sample.pairs.scales))
    if counts[scales > 0].sum(dtype=np.int64) >= affordable or scales.max() <= 1:
        return None
    return min(1.0, affordable / max(float(counts @ scales), 1))


def whole_adjacency(
    x: Float[np.ndarray, "nodes width"],
    labels: Int[np.ndarray, " nodes"],
    bounds: Float[np.ndarray, "2 2"],
    weighted: bool,
) -> Signed[Callable[[Array], Array]]:
    """For each sign, a function that multiplies by its exact matrix, in one pass over all pairs."""
    blocks, pairs = all_tiles(labels)
    layout = Layout.of(blocks, x)

    def times(rule: Rule, values: Float[Array, "nodes width"]) -> Float[Array, "nodes width"]:
        total = 0 * values
        for part in _in_parts(rule, len(blocks)):
            total = jax.block_until_ready(total + sums_over(part, layout, values))
        return total

    rules = (_rule(each, limits, x.dtype, weighted) for each, limits in zip(pairs, bounds, strict=True))
    return Signed(*(functools.partial(times, rule) for rule in rules))


def _in_parts(rule: Rule, blocks: int) -> Iterator[Rule]:
    # Enough tiles at once to outweigh laying values out in blocks.
    count = len(rule.bounds)
    step = min(4 * blocks, max(count, 1))
    rule = jax.tree.map(lambda a: np.pad(a, [(0, -count % step)] + [(0, 0)] * (a.ndim - 1)), rule)
    with progress_bar("Passing over all pairs", count, "tile") as bar:
        for first in range(0, count, step):
            yield spread_tiles(jax.tree.map(operator.itemgetter(slice(first, first + step)), rule))
            bar.update(min(step, count - first))


def _rule(pairs: Pairs, bounds: ArrayLike, dtype: np.dtype, weighted: bool = False) -> Rule:
    return Rule(np.tile(np.asarray(bounds, dtype), (len(pairs.rows), 1)), pairs, weighted)


def _pairs_in(real: Bool[np.ndarray, "blocks size"], pairs: Signed[Pairs]) -> float:
    return float(sum(pair_counts(real.sum(1), rows, columns).sum() for rows, columns, _ in pairs))


def _pair_moments(x: Float[np.ndarray, "nodes width"]) -> tuple[float, float]:
    """The mean and deviation of the cosine over all pairs of different nodes, from Σx and xᵀx."""
    own = np.einsum("nd,nd->n", x, x, dtype=np.float64)
    total = (x.sum(0, dtype=np.float64) ** 2).sum() - own.sum()
    return _mean_and_deviation(len(x) * (len(x) - 1), total, (gram(x) ** 2).sum() - (own**2).sum())


def _mean_and_deviation(count: float, total: float, squares: float) -> tuple[float, float]:
    mean = total / max(count, 1)
    return float(mean), float(np.sqrt(max(squares / max(count, 1) - mean**2, 0)))


def _summed_moments(rule: Rule, layout: Layout) -> Float[np.ndarray, " 3"]:
    return fetch(_moments(spread_tiles(rule), layout)).sum(0, dtype=np.float64)


@jax.jit
def _moments(rule: Rule, layout: Layout) -> Float[Array, "tiles 3"]:
    def one(tile: Rule, layout: Layout) -> Array:
        edges, cosines = tile.edges(layout), layout.cosines(tile.pairs)
        return jnp.stack([jnp.where(edges, cosines**power, 0).sum() for power in range(3)])

    return map_items(one, rule, "tiles", layout)


@jax.jit
def stored_bits(rule: Rule, layout: Layout) -> UInt8[Array, "tiles eighth size"]:
    return map_items(lambda tile, layout: pack(tile.edges(layout)), rule, "tiles", layout)


@jax.jit
def sums_over(
    tiles: Tiles | Rule, layout: Layout, values: Float[Array, "nodes width"]
) -> Float[Array, "nodes width"]:
    return neighbour_sums(values.dtype, tiles, layout, values)
