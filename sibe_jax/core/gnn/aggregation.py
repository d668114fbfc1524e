"""Weighted sums over a GraphsTuple's edges, which never hold a vector for each edge at once."""

import jax
import jax.numpy as jnp
import jraph
from jaxtyping import Array, Float, Int

from sibe_jax.core.graph.signed import DenseEdges
from sibe_jax.parallel.spread import map_rows, sum_rows


def neighbour_sum(graph: jraph.GraphsTuple) -> Float[Array, "nodes *heads width"]:
    """Returns Σⱼ wᵢⱼ xⱼ for each node i, over its senders j. Each device takes a share of the edges.

    `graph.nodes` is x. `graph.edges` is w: of shape (edges, 1), or None for weights of 1. With heads, they
    are (nodes, heads, width) and (edges, heads, 1).
    """
    if isinstance(graph.edges, DenseEdges):
        return graph.edges.times(graph.nodes)
    ends = jnp.asarray(graph.senders), jnp.asarray(graph.receivers)
    return _sum(*ends, edge_weights(graph), jnp.asarray(graph.nodes))


def neighbour_mean(graph: jraph.GraphsTuple) -> Float[Array, "nodes width"]:
    """Returns Σⱼ wᵢⱼ xⱼ / Σⱼ wᵢⱼ for each node i, or zeros if it has no senders."""
    total = strengths(graph)
    return neighbour_sum(graph) / jnp.where(total > 0, total, 1)


def strengths(graph: jraph.GraphsTuple) -> Float[Array, "nodes 1"]:
    """Returns Σⱼ wᵢⱼ for each node i."""
    if isinstance(graph.edges, DenseEdges):
        return graph.edges.strengths[:, None].astype(graph.nodes.dtype)
    return jraph.segment_sum(edge_weights(graph), graph.receivers, len(graph.nodes))


def edge_weights(graph: jraph.GraphsTuple) -> Float[Array, "edges *heads 1"]:
    if graph.edges is None:
        return jnp.ones((len(graph.senders), 1), graph.nodes.dtype)
    weights = jnp.asarray(graph.edges, graph.nodes.dtype)
    return weights[:, None] if weights.ndim == 1 else weights


@jax.custom_vjp
def _sum(
    senders: Int[Array, " edges"],
    receivers: Int[Array, " edges"],
    weights: Float[Array, "edges *heads 1"],
    x: Float[Array, "nodes *heads width"],
) -> Float[Array, "nodes *heads width"]:
    def add(total: Array, edges: tuple[Array, Array, Array], x: Array) -> Array:
        senders, receivers, weights = edges
        return total.at[receivers].add(weights * x[senders])

    zeros = jnp.zeros_like(x)
    return sum_rows(add, zeros, (senders, receivers, weights), x) if len(senders) else zeros


def _sum_backward(
    kept: tuple[Array, Array, Array, Array], cotangent: Array
) -> tuple[None, None, Array, Array]:
    """The same sum along the reversed edges. Differentiating the loop would make a table for each piece."""
    senders, receivers, weights, x = kept

    def of_weights(ends: tuple[Array, Array], x: Array, cotangent: Array) -> Array:
        return (x[ends[0]] * cotangent[ends[1]]).sum(-1, keepdims=True)

    by_weight = map_rows(of_weights, (senders, receivers), x, cotangent) if len(senders) else weights
    return None, None, by_weight, _sum(receivers, senders, weights, cotangent)


_sum.defvjp(lambda *arguments: (_sum(*arguments), arguments), _sum_backward)
