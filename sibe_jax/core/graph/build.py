"""Builds the configured kind of graph and counts its edges."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from jaxtyping import Float, Int

from sibe_jax.core.graph.approximate import approximate_neighbours
from sibe_jax.core.graph.edge_lists import Edges
from sibe_jax.core.graph.edge_rule import threshold_graph
from sibe_jax.core.graph.neighbours import NeighbourGraph, neighbour_graph, weighed
from sibe_jax.core.graph.signed import Evidence, Signed
from sibe_jax.core.graph.threshold import ThresholdGraph
from sibe_jax.core.graph.tiles import Layout, Pairs, Tiles, spread_tiles
from sibe_jax.core.trees import leaf_name
from sibe_jax.parallel.mesh import accelerated, fetch, place
from sibe_jax.settings import GraphSettings

Graph = ThresholdGraph | NeighbourGraph


def build_graph(
    x: Float[np.ndarray, "nodes width"],
    labels: Int[np.ndarray, " nodes"],
    settings: GraphSettings,
    weighted: bool,
) -> tuple[Graph, dict[str, Any]]:
    """The graph and its statistics. Threshold edges are pairs; neighbour edges have a direction."""
    graph: Graph
    exact = settings.is_exact(len(x), accelerated())
    if settings.kind == "threshold":
        graph, facts = threshold_graph(x, labels, settings, weighted, exact)
    elif exact:
        graph, facts = neighbour_graph(x, labels, settings, weighted), {"search": {"method": "exact"}}
    else:
        found, search = approximate_neighbours(x, labels, settings)
        graph, facts = weighed(found, labels, settings, weighted), {"search": search}
    degrees = np.stack(fetch(graph.degrees))
    edges = (degrees.sum(1, dtype=np.float64) / (2 if settings.kind == "threshold" else 1)).round()
    facts["edges"] = dict(zip(Signed._fields, map(int, edges), strict=True))
    facts["isolated_nodes"] = dict(zip(Signed._fields, (degrees == 0).sum(1).tolist(), strict=True))
    facts["isolated_nodes"]["both"] = int((degrees.sum(0) == 0).sum())
    return graph, {"kind": settings.kind, "nodes": len(x), **facts}


def graph_from(arrays: Mapping[str, np.ndarray], settings: GraphSettings) -> Graph:
    """A stored graph, on whatever devices there are now."""
    zero: Any = 0
    pair = Signed(zero, zero)

    def filled[Tree](template: Tree) -> Tree:
        return jax.tree.map_with_path(lambda path, _: arrays[leaf_name(path)], template)

    if settings.kind == "neighbours":
        return place(filled(NeighbourGraph(pair, pair)), "replicated")
    tiled, listed = Tiles(zero, Pairs(zero, zero, zero)), Edges(zero, zero, zero)
    tiles: Signed = Signed(*(tiled if f"tiles.{sign}.bits" in arrays else listed for sign in Signed._fields))
    graph = filled(ThresholdGraph(tiles, pair, pair, Layout(zero, zero, zero), zero))
    rest = place((graph.degrees, graph.strengths, graph.layout, graph.bounds), "replicated")
    return ThresholdGraph(Signed(*map(spread_tiles, graph.tiles)), *rest)


def evidence_of(graph: Graph, x: Float[np.ndarray, "nodes width"]) -> Evidence | None:
    """What the choice of k can use of this graph."""
    if not isinstance(graph, NeighbourGraph):
        return None
    return Evidence(x, np.hstack(fetch(graph.senders)), np.hstack(fetch(graph.weights)))
