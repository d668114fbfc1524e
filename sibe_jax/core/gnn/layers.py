"""The built-in layers. Each is made as `layer(inputs, outputs, rngs)`, and called on a jraph.GraphsTuple.

`graph.nodes` holds the features x, and `graph.edges` the weights w. An edge of weight 2 counts as two edges,
so with weights of 1 each layer is PyTorch Geometric's.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import jraph
import numpy as np
from flax import nnx
from jaxtyping import Array, Float

from sibe_jax.core.gnn.aggregation import edge_weights, neighbour_mean, neighbour_sum, strengths
from sibe_jax.core.gnn.linear import Linear, affine, glorot, uniform
from sibe_jax.core.graph.signed import DenseEdges, Signed
from sibe_jax.errors import InputError

Layer = Callable[..., nnx.Module]


class GCN(nnx.Module):
    """Kipf and Welling's convolution: W Σⱼ cᵢⱼ xⱼ + b, over a node's senders and itself.

    With `symmetric`, cᵢⱼ = wᵢⱼ / √(dᵢ dⱼ), as in GCNConv; without, it is wᵢⱼ / dᵢ. By default only the
    threshold graph is symmetric, since only its edges run both ways.
    """

    def __init__(self, inputs: int, outputs: int, rngs: nnx.Rngs, symmetric: bool | None = None) -> None:
        self.weight = nnx.Param(glorot(inputs, outputs, rngs).astype(np.float32))
        self.bias = nnx.Param(np.zeros(outputs, np.float32))
        self.symmetric = symmetric

    def __call__(self, graph: jraph.GraphsTuple) -> Float[Array, "nodes outputs"]:
        degrees = 1 + strengths(graph)
        symmetric = isinstance(graph.edges, DenseEdges) if self.symmetric is None else self.symmetric
        if not symmetric:
            return self.transform((graph.nodes + neighbour_sum(graph)) / degrees)
        scale = jax.lax.rsqrt(degrees)
        scaled = scale * graph.nodes
        return self.transform(scale * (scaled + neighbour_sum(graph._replace(nodes=scaled))))

    def transform(self, aggregated: Float[Array, "nodes inputs"]) -> Float[Array, "nodes outputs"]:
        """The part with weights. The sum before it has none, so for fixed inputs it is taken only once."""
        return affine(aggregated, self.weight, self.bias)


class GraphSAGE(nnx.Module):
    """Hamilton et al.'s layer, as SAGEConv: W₁ meanⱼ xⱼ + W₂ xᵢ + b."""

    def __init__(self, inputs: int, outputs: int, rngs: nnx.Rngs) -> None:
        self.neighbours = Linear(uniform(inputs, outputs, rngs), bias=True)
        self.own = Linear(uniform(inputs, outputs, rngs))

    def __call__(self, graph: jraph.GraphsTuple) -> Float[Array, "nodes outputs"]:
        return self.neighbours(neighbour_mean(graph)) + self.own(graph.nodes)


class GAT(nnx.Module):
    """Veličković et al.'s attention, as GATConv: Σⱼ αᵢⱼ W xⱼ + b, over a node's senders and itself.

    αᵢⱼ is in proportion to wᵢⱼ exp LeakyReLU(a·W xⱼ + a'·W xᵢ). The heads share the outputs among them.
    """

    def __init__(self, inputs: int, outputs: int, rngs: nnx.Rngs, heads: int = 1) -> None:
        if heads < 1 or outputs % heads:
            raise InputError(f"GAT's {heads} heads can't share {outputs} outputs evenly.")
        self.linear = Linear(glorot(inputs, outputs, rngs))
        self.as_sender = nnx.Param(glorot(outputs // heads, heads, rngs).astype(np.float32))
        self.as_receiver = nnx.Param(glorot(outputs // heads, heads, rngs).astype(np.float32))
        self.bias = nnx.Param(np.zeros(outputs, np.float32))

    def __call__(self, graph: jraph.GraphsTuple) -> Float[Array, "nodes outputs"]:
        nodes, senders, receivers = len(graph.nodes), graph.senders, graph.receivers
        x = self.linear(graph.nodes).reshape(nodes, *self.as_sender[...].shape)
        sent, received = ((x * a[...]).sum(-1, keepdims=True) for a in (self.as_sender, self.as_receiver))
        on_edges = jax.nn.leaky_relu(sent[senders] + received[receivers], 0.2)
        on_itself = jax.nn.leaky_relu(sent + received, 0.2)
        # Taking off each receiver's highest score keeps the exponentials in range.
        highest = jax.lax.stop_gradient(jnp.maximum(jraph.segment_max(on_edges, receivers, nodes), on_itself))
        attention = edge_weights(graph)[:, None] * jnp.exp(on_edges - highest[receivers])
        own, attended = jnp.exp(on_itself - highest), graph._replace(nodes=x, edges=attention)
        mean = (own * x + neighbour_sum(attended)) / (own + strengths(attended))
        return mean.reshape(nodes, -1) + self.bias[...]


class BalanceRound(nnx.Module):
    """A later round of Derr et al.'s signed GCN, in which an enemy's enemy is a friend.

    It takes both signs' graphs. The positive one's nodes are the balanced features, and the negative one's
    the unbalanced. Each kind passes along positive edges, and turns into the other along negative ones.
    """

    def __init__(self, inputs: int, outputs: int, rngs: nnx.Rngs) -> None:
        self.balanced = Linear(uniform(3 * inputs, outputs, rngs), bias=True)
        self.unbalanced = Linear(uniform(3 * inputs, outputs, rngs), bias=True)

    def __call__(self, graphs: Signed[jraph.GraphsTuple]) -> Signed[Float[Array, "nodes outputs"]]:
        def heard(same: Array, other: Array) -> Float[Array, "nodes 3*inputs"]:
            from_friends = neighbour_mean(graphs.positive._replace(nodes=same))
            from_enemies = neighbour_mean(graphs.negative._replace(nodes=other))
            return jnp.hstack([from_friends, from_enemies, same])

        balanced, unbalanced = graphs.positive.nodes, graphs.negative.nodes
        return Signed(
            self.balanced(heard(balanced, unbalanced)), self.unbalanced(heard(unbalanced, balanced))
        )


class SignedGCN(GraphSAGE):
    """Derr et al.'s signed GCN, as SignedConv. Its first round is GraphSAGE on each sign's edges."""

    later_round = BalanceRound


BUILT_IN: dict[str, Layer] = {"gcn": GCN, "gat": GAT, "sage": GraphSAGE, "signed": SignedGCN}
# These only sum over neighbours, which the threshold graph can do without listing its edges.
ON_DENSE_GRAPHS = (GCN, GraphSAGE, SignedGCN)
