"""The fixed fan-out graph: each message hears its nearest neighbours of each label.

Edges run from fitted messages to each receiver and are normalised by in-degree, so a new message can
join without changing anything for another.
"""

import dataclasses
from collections.abc import Mapping

import jax
import jax.numpy as jnp
import jraph
import numpy as np
from jaxtyping import Array, Float, Int

from sibe_jax.core.graph.dots import neighbour_dots
from sibe_jax.core.graph.search import Neighbours, nearest
from sibe_jax.core.graph.signed import SIGNS, EdgeBatch, EdgeTerms, Signed, weighted_total
from sibe_jax.parallel.mesh import fetch, place
from sibe_jax.parallel.spread import map_rows
from sibe_jax.settings import GraphSettings

# Weights are measured from this neighbour, since the very nearest is often a near-copy.
_REFERENCE_RANK = 3


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class NeighbourGraph:
    # Nearest first. A weight of zero marks a place with no edge.
    senders: Signed[Int[Array, "receivers fan_out"]]
    weights: Signed[Float[Array, "receivers fan_out"]]
    # Each sign's number of edges, once `counted`. With it, a compiled program can leave out the empty places.
    edge_counts: Signed[int] | None = dataclasses.field(default=None, metadata={"static": True})

    def counted(self) -> "NeighbourGraph":
        counts = Signed(*(int(np.count_nonzero(weights)) for weights in fetch(self.weights)))
        return dataclasses.replace(self, edge_counts=counts)

    @property
    def positive(self) -> jraph.GraphsTuple:
        """The edges between texts with the same label. `edges` holds their weights, and `nodes` is None."""
        return self.graphs_tuples().positive

    @property
    def negative(self) -> jraph.GraphsTuple:
        """The same for texts with opposite labels."""
        return self.graphs_tuples().negative

    def graphs_tuples(self) -> Signed[jraph.GraphsTuple]:
        return Signed(*map(_graphs_tuple, self.senders, self.weights, self.edge_counts or (None, None)))

    def pooled_graphs_tuple(self) -> jraph.GraphsTuple:
        """The edges of both signs together."""
        count = sum(self.edge_counts) if self.edge_counts else None
        return _graphs_tuple(jnp.hstack(self.senders), jnp.hstack(self.weights), count)

    @property
    def degrees(self) -> Signed[Int[Array, " receivers"]]:
        return Signed(*((weights > 0).sum(1) for weights in self.weights))

    def closest(self, count: int) -> "NeighbourGraph":
        """The graph of each receiver's `count` nearest neighbours of each sign."""
        return NeighbourGraph(*jax.tree.map(lambda array: array[:, :count], (self.senders, self.weights)))

    def propagate(
        self, x: Float[Array, "nodes width"], own: Float[Array, "receivers width"] | None = None
    ) -> Signed[Float[Array, "receivers width"]]:
        """Each sign's weighted mean over a receiver and its neighbours. `own` is for new receivers."""
        edges = zip(self.senders, self.weights, strict=True)
        return Signed(*(_mean(senders, weights, x, own) for senders, weights in edges))

    def pool(
        self, x: Float[Array, "nodes width"], own: Float[Array, "receivers width"] | None = None
    ) -> Float[Array, "receivers width"]:
        """The same mean over both signs together, which a receiver's own label can't change."""
        return _mean(jnp.hstack(self.senders), jnp.hstack(self.weights), x, own)

    def dots(self, table: Float[Array, "nodes width"]) -> Signed[Float[Array, "nodes fan_out"]]:
        """The dot product of each receiver's row with each of its neighbours'."""
        return Signed(*jnp.hsplit(neighbour_dots(jnp.hstack(self.senders), table, False), 2))

    def squared_distances(self, table: Float[Array, "nodes width"]) -> Signed[Float[Array, "nodes fan_out"]]:
        """From each receiver's row to each of its neighbours'. The rows must have length 1."""
        return Signed(*jnp.hsplit(-2 * neighbour_dots(jnp.hstack(self.senders), table, True), 2))

    def edge_loss(
        self, terms: EdgeTerms, weights: Float[Array, " parts"], tables: Mapping[str, Float[Array, "nodes _"]]
    ) -> tuple[Float[Array, ""], Float[Array, " parts"]]:
        """Returns the terms' weighted total, and for each term the sum of its two signs' means."""
        counts = [degrees.sum().astype(weights.dtype) for degrees in self.degrees]
        dots, parts = {name: self.dots(table) for name, table in tables.items()}, jnp.zeros_like(weights)
        for side, (sign, count) in enumerate(zip(SIGNS, counts, strict=True)):
            share = count / jnp.maximum(sum(counts), 1)
            batch = EdgeBatch(sign, share, {name: both[side] for name, both in dots.items()})
            sums = [jnp.where(self.weights[side] > 0, values, 0).sum() for values in terms(batch)]
            parts += jnp.stack(sums) / jnp.maximum(count, 1)
        return weighted_total(parts, weights), parts


def _graphs_tuple(
    senders: Int[Array, "nodes fan_out"], weights: Float[Array, "nodes fan_out"], count: int | None
) -> jraph.GraphsTuple:
    """Without a `count` of the edges, empty places stay in as edges of weight 0."""
    nodes, fan_out = senders.shape
    edges = [senders.ravel(), jnp.arange(senders.size, dtype=senders.dtype) // fan_out, weights.ravel()]
    if count is not None and count < senders.size:
        (filled,) = jnp.nonzero(weights.ravel(), size=count)
        edges = [each[filled] for each in edges]
    senders, receivers, weights = edges
    sizes = np.array([nodes]), np.array([len(senders)])
    return jraph.GraphsTuple(None, weights[:, None], receivers, senders, None, *sizes)


@jax.jit
def _mean(senders: Array, weights: Array, x: Array, own: Array | None) -> Float[Array, "receivers width"]:
    def some(rows: tuple[Array, Array, Array], x: Array) -> Array:
        senders, weights, own = rows
        return (own + (weights[..., None] * x[senders]).sum(1)) / (1 + weights.sum(1, keepdims=True))

    return map_rows(some, (senders, weights, x if own is None else own), x)


def neighbour_graph(
    x: Float[np.ndarray, "nodes width"],
    labels: Int[np.ndarray, " nodes"],
    settings: GraphSettings,
    weighted: bool,
    receivers: tuple[Float[np.ndarray, "receivers width"], Int[np.ndarray, " receivers"]] | None = None,
) -> NeighbourGraph:
    """The exact graph among unit vectors `x`, or from them to new `receivers` (vectors and labels)."""
    queries, query_labels = receivers or (x, labels)
    count = settings.neighbours + (receivers is None)
    found = [nearest(queries, x, count, np.flatnonzero(labels == label)) for label in (0, 1)]
    if receivers is None:
        found = [each.without(np.arange(len(x))) for each in found]
    return weighed(found, query_labels, settings, weighted)


def weighed(
    by_label: list[Neighbours], labels: Int[np.ndarray, " receivers"], settings: GraphSettings, weighted: bool
) -> NeighbourGraph:
    """The graph of each receiver's neighbours with label 0, and with label 1."""
    senders, cosines = map(np.stack, zip(*by_label, strict=True))
    weights = np.isfinite(cosines).astype(cosines.dtype)
    if weighted:
        # Where a label is rare, its nearest messages are about something else and must count for little.
        ranked = np.sort(np.hstack(list(cosines[..., :_REFERENCE_RANK])), axis=1)
        reference = ranked[:, -min(_REFERENCE_RANK, ranked.shape[1]), None].clip(-1)
        weights *= np.exp(((cosines - reference) / settings.temperature).clip(-30, 0))
    rows = np.arange(len(labels))
    by_sign = (Signed(a[labels, rows], a[1 - labels, rows]) for a in (senders, weights))
    return place(NeighbourGraph(*by_sign), "replicated")
