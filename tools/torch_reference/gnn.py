"""SiBeGNN (Eq. 1-4) and its training."""

import copy
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any, get_type_hints

import torch
from jaxtyping import Float, Int
from torch import Tensor, nn
from torch.nn.functional import normalize
from torch_geometric import inspector
from torch_geometric.nn import GCNConv

from sibe_jax.settings import GnnSettings
from tools.torch_reference.dense import Dense, Precomputed
from tools.torch_reference.edge_lists import SIGNS, EdgeLists, Rows
from tools.torch_reference.graph import Graph


def _evaluated(hint: Any, names: dict[str, Any]) -> Any:
    return get_type_hints(SimpleNamespace(__annotations__={"hint": hint}), names)["hint"]


# PyTorch Geometric 2.8's own calls a private function of `typing`, in a way that Python 3.15 refuses.
inspector.eval_type = _evaluated


def prepare(
    graph: Graph,
    x: Rows,
    labels: Int[Tensor, " nodes"],
    settings: GnnSettings,
    dense: bool = False,
    bfloat16: bool = False,
) -> EdgeLists:
    """Edge lists, or with `dense` the fastest form for this graph."""
    if dense and graph.symmetric:
        return Dense(graph, x, labels, settings, bfloat16)
    return (Precomputed if dense else EdgeLists)(graph, x, labels, settings)


class SiBeGNN(nn.Module):
    def __init__(self, problem: EdgeLists) -> None:
        super().__init__()
        self.problem, s = problem, problem.settings
        # A neighbour graph comes normalised by in-degree.
        self.positive, self.negative = (
            GCNConv(s.input_size, s.hidden_size, cached=True, normalize=problem.symmetric) for _ in SIGNS
        )
        self.mix = nn.Linear(2 * s.hidden_size, s.hidden_size, bias=False)
        self.belief = nn.Linear(s.hidden_size, s.belief_size, bias=False)
        self.persona = nn.Linear(s.hidden_size, s.persona_size, bias=False)
        self.belief_head = nn.Linear(s.belief_size, 1)
        if s.persona_skip:
            self.skip = nn.Linear(s.input_size, s.persona_size, bias=False)
            nn.init.orthogonal_(self.skip.weight, gain=0.3)
            self.persona.weight.data *= 0.1
        if problem.inputs is None:
            self.table = nn.Parameter(torch.randn(len(problem.labels), s.input_size))
        self.to(problem.labels)

    def hidden(self, x: Rows, edges: tuple[str, str]) -> Rows:
        layers = zip((self.positive, self.negative), edges, strict=True)
        return self.mix(
            torch.hstack([self.problem.convolve(layer, x, e) for layer, e in layers]).relu()
        ).relu()

    def forward(self) -> tuple[Float[Tensor, "nodes belief"], Float[Tensor, "nodes persona"]]:
        problem, s = self.problem, self.problem.settings
        x = self.table if problem.inputs is None else problem.inputs
        hidden = self.hidden(x, SIGNS)
        edges = ("unsigned", "unsigned") if s.persona_unsigned else SIGNS
        persona = self.persona(self.hidden(x, edges) if s.persona_unsigned else hidden)
        if s.persona_skip:
            persona = persona + self.skip(torch.stack([problem.aggregate(x, e) for e in set(edges)]).mean(0))
        return normalize(self.belief(hidden).to(x.dtype)), normalize(persona.to(x.dtype))

    def losses(self) -> Float[Tensor, " 4"]:
        belief, persona = self()
        return self.problem.losses(belief, persona, self.belief_head(belief)[:, 0])


def train(
    model: SiBeGNN, compiled: bool = False, bfloat16: bool = False, fused: bool = False
) -> Iterator[list[float]]:
    """Yields the total loss and its four parts before each step, then restores the best weights."""
    s, like = model.problem.settings, model.problem.labels
    weights = like.new_tensor([s.recon_weight, s.sign_weight, s.belief_weight, s.orth_weight])
    optimiser = torch.optim.Adam(
        model.parameters(), s.learning_rate, weight_decay=s.weight_decay, fused=fused or None
    )
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimiser, lambda epoch: 1 - s.linear_decay * epoch / max(s.epochs, 1)
    )
    losses = torch.compile(model.losses) if compiled else model.losses
    lowest, best = torch.inf, model.state_dict()
    for _ in range(s.epochs):
        with torch.autocast(like.device.type, torch.bfloat16, enabled=bfloat16):
            parts = losses()
        total = (weights * parts).sum()
        if total.item() < lowest:
            lowest, best = total.item(), copy.deepcopy(model.state_dict())
        optimiser.zero_grad()
        total.backward()
        optimiser.step()
        schedule.step()
        yield [total.item(), *parts.tolist()]
    model.load_state_dict(best)
