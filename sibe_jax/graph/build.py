"""Builds the configured kind of graph and counts its edges."""

from typing import Any

import jax
import numpy as np
from jaxtyping import Float, Int

from sibe_jax.graph.neighbours import NeighbourGraph, neighbour_graph
from sibe_jax.graph.signed import Evidence, Signed
from sibe_jax.graph.threshold import ThresholdGraph, Tiles, threshold_graph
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
    facts: dict[str, Any] = {"kind": settings.kind, "nodes": len(x)}
    if settings.kind == "threshold":
        graph, facts["cosine"] = threshold_graph(x, labels, settings, weighted)
    else:
        graph = neighbour_graph(x, labels, settings, weighted)
    degrees = np.stack(jax.device_get(graph).degrees)
    ends = 2 if settings.kind == "threshold" else 1
    facts["edges"] = dict(zip(Signed._fields, (degrees.sum(1, dtype=np.int64) // ends).tolist(), strict=True))
    facts["isolated_nodes"] = dict(zip(Signed._fields, (degrees == 0).sum(1).tolist(), strict=True))
    facts["isolated_nodes"]["both"] = int((degrees.sum(0) == 0).sum())
    return graph, facts


def empty_graph(settings: GraphSettings) -> Graph:
    """A graph's structure, with a number in place of each array."""
    zero: Any = 0
    pair = Signed(zero, zero)
    if settings.kind == "neighbours":
        return NeighbourGraph(pair, pair)
    return ThresholdGraph(Signed(*[Tiles(zero, zero, zero)] * 2), pair, pair, zero, zero)


def evidence_of(graph: Graph, x: Float[np.ndarray, "nodes width"]) -> Evidence | None:
    """What the choice of k can use of this graph."""
    if not isinstance(graph, NeighbourGraph):
        return None
    return Evidence(x, np.hstack(graph.senders), np.hstack(graph.weights))
