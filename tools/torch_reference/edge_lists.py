"""Message passing and the four losses on edge lists, as the equations read."""

import torch
from jaxtyping import Float, Int
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, normalize, pad
from torch_geometric.nn import GCNConv, SimpleConv
from torch_geometric.nn.conv.gcn_conv import gcn_norm
from torch_geometric.utils import add_self_loops, scatter

from sibe_jax.settings import GnnSettings
from tools.torch_reference.graph import Edges, Graph

Scalar = Float[Tensor, ""]
Rows = Float[Tensor, "nodes width"]
SIGNS = ("positive", "negative")


class EdgeLists:
    """All that training reads and never changes."""

    def __init__(self, graph: Graph, x: Rows, labels: Int[Tensor, " nodes"], settings: GnnSettings) -> None:
        self.settings, self.labels, self.symmetric = settings, labels.to(x), graph.symmetric
        self.inputs = _principal_components(x, settings.input_size) if settings.inputs == "features" else None
        self.edges = {"positive": graph.positive, "negative": graph.negative}
        self.loss_edges = list(self.edges.values())
        if not graph.symmetric:
            self.loss_edges = [edges.closest(settings.loss_neighbours) for edges in self.loss_edges]
            self.edges["unsigned"] = graph.unsigned()
            self.edges = {name: _by_in_degree(edges, len(x)) for name, edges in self.edges.items()}
        if settings.recon_target == "similarity" and self.inputs is not None:
            self.smoothed = normalize(self.inputs)
            for _ in range(settings.smoothing_hops):
                self.smoothed = normalize(SimpleConv()(self.smoothed, *self.edges["unsigned"]))
        if settings.orth_kind == "neighbours":
            self.balanced = [_sinkhorn(edges, len(x)) for edges in self.loss_edges]
            same, opposite = (_received(edges, len(x)) for edges in (graph.positive, graph.negative))
            mixing = 4 * same * opposite / (same + opposite).clamp(min=1e-12) ** 2
            near = _by_in_degree(
                Graph(self.loss_edges[0], self.loss_edges[1], symmetric=False).unsigned(), len(x)
            )
            self.mixing = SimpleConv()(SimpleConv()(mixing[:, None], *near), *near)[:, 0] ** 4

    def convolve(self, layer: GCNConv, x: Rows, edges: str) -> Rows:
        return layer(x, *self.edges[edges])

    def aggregate(self, x: Rows, edges: str) -> Rows:
        """GCNConv's aggregation, without its weights."""
        ends, weight = self.edges[edges]
        return SimpleConv()(x, *(gcn_norm(ends, weight, len(x)) if self.symmetric else (ends, weight)))

    def losses(self, belief: Rows, persona: Rows, logits: Float[Tensor, " nodes"]) -> Float[Tensor, " 4"]:
        """Reconstruction, sign consistency, belief alignment and orthogonality."""
        s = self.settings
        on_signs, global_orth = s.recon_target == "signs", s.orth_kind == "covariance"
        parts = [
            self.edge_reconstruction(torch.hstack([belief, persona]))
            if on_signs
            else self.similarity(persona),
            self.sign_consistency(persona if s.sign_space == "persona" else belief),
            binary_cross_entropy_with_logits(logits, self.labels),
            _cross_covariance(belief, persona) if global_orth else self.neighbour_dependence(persona),
        ]
        return torch.stack(parts)

    def edge_reconstruction(self, z: Rows) -> Scalar:
        """Eq. 5-7."""
        positive, negative = (torch.mul(*_at_ends(z, edges)).sum(1).sigmoid() for edges in self.loss_edges)
        return _mean(torch.cat([positive - 1, negative]) ** 2)

    def sign_consistency(self, z: Rows) -> Scalar:
        """Eq. 8."""
        positive, negative = (_squared_lengths(z, edges) for edges in self.loss_edges)
        return _mean(positive) + _mean(hinge(negative, self.settings.margin))

    def similarity(self, persona: Rows) -> Scalar:
        target = self.smoothed @ self.smoothed.T
        return ((persona @ persona.T - target) ** 2).sum() / (target**2).sum()

    def neighbour_dependence(self, persona: Rows) -> Scalar:
        same, opposite = (
            _received(
                Edges(e.ends, e.weight * _squared_lengths(persona, e).clamp(min=1e-6).sqrt()), len(persona)
            )
            for e in self.balanced
        )
        return (self.mixing * ((opposite - same) / (opposite + same + 1e-6) + 0.02)).mean() ** 2


def hinge(squared_distances: Float[Tensor, "*edges"], margin: float) -> Float[Tensor, "*edges"]:
    # The root's gradient at zero is infinite.
    return (margin - squared_distances.clamp(min=1e-12).sqrt()).relu() ** 2


def _cross_covariance(belief: Rows, persona: Rows) -> Scalar:
    """Eq. 10."""
    return (((belief - belief.mean(0)).T @ (persona - persona.mean(0)) / (len(belief) - 1)) ** 2).sum()


def _mean(values: Float[Tensor, " edges"]) -> Scalar:
    return values.sum() / max(len(values), 1)


def _at_ends(z: Rows, edges: Edges) -> list[Float[Tensor, "edges width"]]:
    return [z.index_select(0, end) for end in edges.ends]


def _squared_lengths(z: Rows, edges: Edges) -> Float[Tensor, " edges"]:
    return (torch.sub(*_at_ends(z, edges)) ** 2).sum(1)


def _received(edges: Edges, nodes: int) -> Float[Tensor, " nodes"]:
    return scatter(edges.weight, edges.ends[1], dim_size=nodes)


def _shares(edges: Edges, nodes: int) -> Edges:
    return Edges(edges.ends, edges.weight / _received(edges, nodes).clamp(min=1e-30)[edges.ends[1]])


def _by_in_degree(edges: Edges, nodes: int) -> Edges:
    return _shares(Edges(*add_self_loops(*edges, num_nodes=nodes)), nodes)


def _sinkhorn(edges: Edges, nodes: int) -> Edges:
    for _ in range(5):
        ends, weight = _shares(edges, nodes)
        edges = Edges(ends, weight / (scatter(weight, ends[0], dim_size=nodes)[ends[0]] + 1e-3))
    return _shares(edges, nodes)


def _principal_components(x: Rows, size: int) -> Rows:
    """Scaled to a mean square of 1. Each axis is signed so that its largest entry is positive."""
    axes = torch.linalg.svd(x.double(), full_matrices=False).Vh[:size].T
    components = x @ (axes * axes.gather(0, axes.abs().argmax(0, keepdim=True)).sign()).to(x)
    components = pad(components, (0, size - axes.shape[1]))
    return components / components.square().mean().sqrt()
