"""The fixed fan-out graph: each message hears its nearest neighbours of each label.

Edges run from fitted messages to each receiver and are normalised by in-degree, so a new message can
join without changing anything for another.
"""

import dataclasses

import jax
import jax.numpy as jnp
import jraph
import numpy as np
from jaxtyping import Array, Float, Int

from sibe_jax.core.graph.search import Neighbours, nearest
from sibe_jax.core.graph.signed import SIGNS, EdgeTerm, Signed
from sibe_jax.parallel.mesh import place
from sibe_jax.parallel.spread import map_rows, sum_rows
from sibe_jax.settings import GraphSettings

# Weights are measured from this neighbour, since the very nearest is often a near-copy.
_REFERENCE_RANK = 3


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class NeighbourGraph:
    # Nearest first. A weight of zero marks a place with no edge.
    senders: Signed[Int[Array, "receivers fan_out"]]
    weights: Signed[Float[Array, "receivers fan_out"]]

    @property
    def degrees(self) -> Signed[Int[Array, " receivers"]]:
        return Signed(*((weights > 0).sum(1) for weights in self.weights))

    def closest(self, count: int) -> "NeighbourGraph":
        return jax.tree.map(lambda array: array[:, :count], self)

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
        return Signed(*jnp.hsplit(_dots(jnp.hstack(self.senders), table), 2))

    def edge_loss(
        self, term: EdgeTerm, tables: tuple[Float[Array, "nodes _"], ...]
    ) -> tuple[Float[Array, ""], Float[Array, " parts"]]:
        """Adds up, over the signs, the mean of `term` over that sign's edges."""
        counts = Signed(*(degrees.sum().astype(tables[0].dtype) for degrees in self.degrees))
        dots, totals = zip(*map(self.dots, tables), strict=True), []
        for sign, edges, count, signed_dots in zip(SIGNS, self.weights, counts, dots, strict=True):
            parts, weights = term(sign, counts, signed_dots)
            totals.append(
                jnp.stack([jnp.where(edges > 0, p, 0).sum() for p in parts]) / jnp.maximum(count, 1)
            )
        return ((totals[0] + totals[1]) * weights).sum(), totals[0] + totals[1]


@jax.custom_vjp
def _dots(senders: Int[Array, "nodes fan_out"], table: Float[Array, "nodes width"]) -> Array:
    return map_rows(lambda rows, table: (rows[1][:, None] * table[rows[0]]).sum(-1), (senders, table), table)


def _dots_backward(kept: tuple[Array, Array], cotangent: Float[Array, "nodes fan_out"]) -> tuple[None, Array]:
    """Adds into one table in place, where differentiating the loop would make a table for each piece."""
    senders, table = kept

    def add(total: Array, rows: tuple[Array, Array, Array]) -> Array:
        return total.at[rows[0]].add(rows[1][..., None] * rows[2][:, None], mode="promise_in_bounds")

    def receive(rows: tuple[Array, Array], table: Array) -> Array:
        return (rows[1][..., None] * table[rows[0]]).sum(1)

    received = map_rows(receive, (senders, cotangent), table)
    return None, received + sum_rows(add, jnp.zeros_like(table), (senders, cotangent, table))


_dots.defvjp(lambda senders, table: (_dots(senders, table), (senders, table)), _dots_backward)


def graphs_tuple(
    senders: Int[Array, "receivers fan_out"], weights: Float[Array, "receivers fan_out"], x: Array
) -> jraph.GraphsTuple:
    receivers = jnp.repeat(jnp.arange(len(senders)), senders.shape[1])
    sizes = jnp.array([len(x)]), jnp.array([senders.size])
    return jraph.GraphsTuple(x, weights.reshape(-1, 1), receivers, senders.ravel(), None, *sizes)


@jax.jit
def _mean(senders: Array, weights: Array, x: Array, own: Array | None) -> Float[Array, "receivers width"]:
    def some(rows: tuple[Array, Array, Array], x: Array) -> Array:
        senders, weights, own = rows
        network = jraph.GraphNetwork(
            update_edge_fn=lambda weight, sent, _received, _globals: weight * sent,
            update_node_fn=lambda _nodes, _sent, received, _globals: received,
            # A receiver's edges are adjacent, so a reshape does the work of a scatter.
            aggregate_edges_for_nodes_fn=lambda messages, *_: messages.reshape(*senders.shape, -1).sum(1),
        )
        return (network(graphs_tuple(senders, weights, x)).nodes + own) / (1 + weights.sum(1, keepdims=True))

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
