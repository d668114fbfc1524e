"""The fastest forms found for each kind of graph."""

import torch
from jaxtyping import Float, Int
from torch import Tensor
from torch_geometric.nn import GCNConv

from sibe_jax.settings import GnnSettings
from tools.torch_reference.edge_lists import EdgeLists, Rows, Scalar, hinge
from tools.torch_reference.graph import Edges, Graph

# With nodes split by label, positive edges lie in the first two blocks and negative ones in the third.
_BLOCKS = ((0, 0), (1, 1), (0, 1))


class Precomputed(EdgeLists):
    """For a neighbour graph, which is too sparse for dense matmuls: fixed inputs are aggregated once."""

    def __init__(self, graph: Graph, x: Rows, labels: Int[Tensor, " nodes"], settings: GnnSettings) -> None:
        super().__init__(graph, x, labels, settings)
        inputs, aggregate = self.inputs, super().aggregate
        self.fixed = {} if inputs is None else {name: aggregate(inputs, name) for name in self.edges}

    def convolve(self, layer: GCNConv, x: Rows, edges: str) -> Rows:
        return torch.nn.functional.linear(self.aggregate(x, edges), layer.lin.weight, layer.bias)

    def aggregate(self, x: Rows, edges: str) -> Rows:
        return self.fixed[edges] if self.fixed else self.propagate(x, edges)

    def propagate(self, x: Rows, edges: str) -> Rows:
        return super().aggregate(x, edges)

    def similarity(self, persona: Rows) -> Scalar:
        """The same sum over all pairs, from three small Gram matrices."""
        pairs = ((persona, persona), (persona, self.smoothed), (self.smoothed, self.smoothed))
        own, shared, scale = ((a.T @ b).to(a.dtype).square().sum() for a, b in pairs)
        return (own - 2 * shared + scale) / scale


class Dense(Precomputed):
    """For a threshold graph: normalised adjacency and masks, kept only for blocks that can hold edges."""

    def __init__(
        self, graph: Graph, x: Rows, labels: Int[Tensor, " nodes"], settings: GnnSettings, bfloat16: bool
    ) -> None:
        super().__init__(graph, x, labels, settings)
        self.groups = [(labels == label).nonzero()[:, 0] for label in (0, 1)]
        self.places = torch.cat(self.groups).argsort()
        self.counts = len(graph.positive.weight), len(graph.negative.weight)
        self.masks, self.adjacency, self.loops = [], [], {}
        for name, edges, blocks in (
            ("positive", graph.positive, _BLOCKS[:2]),
            ("negative", graph.negative, _BLOCKS[2:]),
        ):
            matrix = _matrix(edges, len(x))
            scale = (1 + matrix.sum(1, keepdim=True)).rsqrt()
            self.loops[name] = scale**2
            for rows, columns in ((self.groups[a], self.groups[b]) for a, b in blocks):
                block = matrix[rows[:, None], columns]
                self.masks.append((block > 0).to(torch.bfloat16 if bfloat16 else x.dtype))
                self.adjacency.append((scale[rows] * block * scale[columns].T).to(self.masks[-1].dtype))

    def propagate(self, x: Rows, edges: str) -> Rows:
        (first, second, across), (x0, x1) = self.adjacency, (x[group] for group in self.groups)
        sums = (first @ x0, second @ x1) if edges == "positive" else (across @ x1, across.T @ x0)
        return torch.cat(sums)[self.places] + self.loops[edges] * x

    def edge_reconstruction(self, z: Rows) -> Scalar:
        first, second, across = (dots.sigmoid() for dots in self._dots(z))
        positive, negative = self._sums((first - 1) ** 2, (second - 1) ** 2, across**2)
        return (positive + negative) / max(sum(self.counts), 1)

    def sign_consistency(self, z: Rows) -> Scalar:
        first, second, across = (2 - 2 * dots for dots in self._dots(z))
        positive, negative = self._sums(first, second, hinge(across, self.settings.margin))
        return positive / max(self.counts[0], 1) + negative / max(self.counts[1], 1)

    def _dots(self, z: Rows) -> list[Float[Tensor, "rows columns"]]:
        parts = [z[group] for group in self.groups]
        return [(parts[a] @ parts[b].T).to(z.dtype) for a, b in _BLOCKS]

    def _sums(self, *blocks: Float[Tensor, "rows columns"]) -> tuple[Scalar, Scalar]:
        first, second, across = ((block * mask).sum() for block, mask in zip(blocks, self.masks, strict=True))
        return first + second, 2 * across


def _matrix(edges: Edges, nodes: int) -> Float[Tensor, "nodes nodes"]:
    return edges.weight.new_zeros(nodes, nodes).index_put_(tuple(edges.ends), edges.weight)
