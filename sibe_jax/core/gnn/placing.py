"""Embeds new texts with a trained network. Each hears fitted texts only, and no other new one."""

import dataclasses
import functools
from collections.abc import Callable

import jax
import numpy as np
from jaxtyping import Array, Float, Int

from sibe_jax.core.gnn.model import aggregate
from sibe_jax.core.gnn.network import Network
from sibe_jax.core.gnn.programs import compiled
from sibe_jax.core.graph.neighbours import NeighbourGraph
from sibe_jax.parallel.mesh import fetch

# Some nodes' edges and inputs.
Nodes = tuple[NeighbourGraph, Float[np.ndarray, "nodes inputs"]]
Rows = Int[np.ndarray, " rows"]
# New texts pass through the network in blocks of one shape, so that it compiles once.
_BLOCK = 256
# Of a persona's coordinates: a larger change is not rounding.
_ROUNDING = 1e-5


@dataclasses.dataclass
class Placer:
    network: Network
    inputs: Float[Array, "nodes inputs"]
    unsigned: bool
    own_code: bool
    # Returns the fitted graph, which one round of GCN never asks for.
    fitted_graph: Callable[[], NeighbourGraph]
    _programs: dict[tuple, Callable] = dataclasses.field(default_factory=dict)

    def __call__(
        self, edges: NeighbourGraph, inputs: Float[np.ndarray, "new inputs"]
    ) -> Float[np.ndarray, "new persona"]:
        """Returns the personas of texts with these inputs, and these edges from the fitted texts."""
        new, count = fetch((edges, inputs)), len(inputs)
        if self.network.module().needs_only_messages:
            return _in_blocks(self._from_messages, new, count, _BLOCK)
        # Each block costs a pass over the whole graph.
        return _in_blocks(self._from_graph, new, count, max(_BLOCK, len(self.inputs) // 4))

    def _from_messages(self, new: Nodes, rows: Rows) -> Float[np.ndarray, "rows persona"]:
        return _persona_from_messages(self.network, self.inputs, *_some(new, rows), unsigned=self.unsigned)

    def _from_graph(self, new: Nodes, rows: Rows) -> Float[np.ndarray, "rows persona"]:
        nodes, persona = len(self.inputs), self._joined_to(new, rows)
        if not self.own_code or np.abs(persona[:nodes] - self._alone).max() <= _ROUNDING:
            return persona[nodes:]
        # This layer lets receivers change their senders, as by a sender's degree or a mean over the graph.
        # New texts would then change one another, so each joins the graph alone.
        distinct, copy_of = np.unique(rows, return_inverse=True)
        return np.stack([self._joined_to(new, row[None])[nodes] for row in distinct])[copy_of]

    @functools.cached_property
    def _fitted(self) -> Nodes:
        graph = self.fitted_graph()
        return fetch((NeighbourGraph(graph.senders, graph.weights), self.inputs))

    @functools.cached_property
    def _alone(self) -> Float[np.ndarray, "nodes persona"]:
        return self._persona(*self._fitted)

    def _joined_to(self, new: Nodes, rows: Rows) -> Float[np.ndarray, "nodes+rows persona"]:
        return self._persona(
            *jax.tree.map(lambda *parts: np.concatenate(parts), self._fitted, _some(new, rows))
        )

    def _persona(self, graph: NeighbourGraph, inputs: np.ndarray) -> np.ndarray:
        graph = graph.counted()
        arguments = self.network, graph, inputs
        if (key := (len(inputs), graph.edge_counts)) not in self._programs:
            function = _unsigned_persona if self.unsigned else _signed_persona
            self._programs[key] = compiled(function, *arguments, own_code=self.own_code)
        return np.asarray(self._programs[key](*arguments))


def _some(new: Nodes, rows: Rows) -> Nodes:
    return jax.tree.map(lambda array: array[rows], new)


def _in_blocks(function: Callable, new: Nodes, count: int, size: int) -> np.ndarray:
    """The last block is filled up with copies of the last row."""
    blocks = (np.arange(first, first + size).clip(max=count - 1) for first in range(0, count, size))
    return np.concatenate([function(new, rows) for rows in blocks])[:count]


@jax.jit(static_argnames="unsigned")
def _persona_from_messages(
    network: Network, fitted: Array, edges: NeighbourGraph, own: Array, unsigned: bool
) -> Float[Array, "new persona"]:
    return network.module().embed_messages(aggregate(edges, fitted, unsigned, own)).persona


def _signed_persona(network: Network, graph: NeighbourGraph, inputs: Array) -> Float[Array, "nodes persona"]:
    return network.module().embed(graph, inputs, aggregate(graph, inputs, unsigned=False)).persona


def _unsigned_persona(
    network: Network, graph: NeighbourGraph, inputs: Array
) -> Float[Array, "nodes persona"]:
    return network.module().embed(graph, inputs, aggregate(graph, inputs, unsigned=True)).persona
