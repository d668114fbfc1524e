"""The signed graph as PyTorch Geometric edge lists."""

from typing import NamedTuple

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from sibe_jax.settings import GraphSettings


class Edges(NamedTuple):
    # Senders, then receivers. Sorted by receiver; in a neighbour graph, then nearest first.
    ends: Int[Tensor, "2 edges"]
    weight: Float[Tensor, " edges"]

    def closest(self, count: int) -> "Edges":
        receivers = self.ends[1].contiguous()
        rank = torch.arange(len(receivers), device=receivers.device) - torch.searchsorted(
            receivers, receivers
        )
        return Edges(self.ends[:, rank < count], self.weight[rank < count])


class Graph(NamedTuple):
    positive: Edges
    negative: Edges
    # A threshold graph lists each pair in both directions; a neighbour graph is directed.
    symmetric: bool

    def unsigned(self) -> Edges:
        return Edges(*map(torch.hstack, zip(self.positive, self.negative, strict=True)))


def build_graph(
    x: Float[Tensor, "nodes width"], labels: Int[Tensor, " nodes"], settings: GraphSettings, weighted: bool
) -> Graph:
    cosines, same = (x @ x.T).fill_diagonal_(-torch.inf), labels[:, None] == labels
    build = _threshold_graph if settings.kind == "threshold" else _neighbour_graph
    return build(cosines, same, settings, weighted)


def _threshold_graph(
    cosines: Float[Tensor, "nodes nodes"], same: Bool[Tensor, "nodes nodes"], s: GraphSettings, weighted: bool
) -> Graph:
    counted = cosines > (-torch.inf if s.statistics == "all_pairs" else s.min_similarity)
    deviation, mean = (value.item() for value in torch.std_mean(cosines[counted], correction=0))

    def edges(mask: Bool[Tensor, "nodes nodes"]) -> Edges:
        return Edges(mask.nonzero().T.flip(0), cosines[mask].abs() ** weighted)

    positive = same & (cosines > max(s.min_similarity, mean + s.spread * deviation))
    negative = ~same & counted & (cosines < mean - s.spread * deviation)
    return Graph(edges(positive), edges(negative), symmetric=True)


def _neighbour_graph(
    cosines: Float[Tensor, "nodes nodes"], same: Bool[Tensor, "nodes nodes"], s: GraphSettings, weighted: bool
) -> Graph:
    count = min(s.neighbours, len(cosines))
    found = [cosines.masked_fill(~allowed, -torch.inf).topk(count) for allowed in (same, ~same)]
    third_nearest = torch.hstack([near for near, _ in found]).topk(min(3, 2 * count)).values[:, -1:]

    def edges(near: Float[Tensor, "nodes count"], senders: Int[Tensor, "nodes count"]) -> Edges:
        real = near.isfinite()
        weight = ((near - third_nearest.clamp(min=-1)) / s.temperature).clamp(-30, 0).exp()
        return Edges(torch.stack([senders[real], real.nonzero()[:, 0]]), weight[real] ** weighted)

    return Graph(edges(*found[0]), edges(*found[1]), symmetric=False)
