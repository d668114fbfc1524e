"""SiBeGNN (Eq. 1-3), with any layer and depth."""

import functools
import inspect
from typing import NamedTuple

import jax
import jax.numpy as jnp
import jraph
import numpy as np
from flax import nnx
from jaxtyping import Array, Float

from sibe_jax.core.gnn.layers import GCN, Layer
from sibe_jax.core.gnn.linear import HostRngs, Linear, uniform
from sibe_jax.core.graph.build import Graph
from sibe_jax.core.graph.neighbours import NeighbourGraph
from sibe_jax.core.graph.signed import Signed
from sibe_jax.errors import InputError
from sibe_jax.parallel.spread import map_rows
from sibe_jax.settings import GnnSettings

Features = Float[Array, "nodes hidden"]
# Past this many edges, a layer's intermediates are computed again for its gradient instead of being kept.
_MOST_EDGES_KEPT = 2_000_000


class Messages(NamedTuple):
    """The inputs after GCN's aggregation, which has no weights and so can come first."""

    signed: Signed[Float[Array, "nodes inputs"]]
    # Over both signs together; only for `persona_unsigned`.
    pooled: Float[Array, "nodes inputs"] | None = None


class Embedding(NamedTuple):
    """A row for each node. Rows of `belief` and `persona` have length 1."""

    belief: Float[Array, "nodes belief"]
    persona: Float[Array, "nodes persona"]
    # The belief head's log-odds that the label is 1.
    logits: Float[Array, " nodes"]


def aggregate(
    graph: Graph,
    inputs: Float[Array, "nodes inputs"],
    unsigned: bool,
    own: Float[Array, "receivers inputs"] | None = None,
) -> Messages:
    """Returns each receiver's messages. `own` holds the inputs of receivers that are not among the nodes."""
    if not isinstance(graph, NeighbourGraph):
        return Messages(graph.propagate(inputs))
    return Messages(graph.propagate(inputs, own), graph.pool(inputs, own) if unsigned else None)


class Round(nnx.Module):
    """One round of messages: a layer for each sign, on that sign's edges and features."""

    def __init__(self, layer: Layer, inputs: int, outputs: int, rngs: nnx.Rngs) -> None:
        self.positive, self.negative = (_made(layer, inputs, outputs, rngs) for _ in Signed._fields)
        self.outputs = outputs

    def __call__(self, graphs: Signed[jraph.GraphsTuple]) -> Signed[Features]:
        return Signed(
            self._apply(self.positive, graphs.positive), self._apply(self.negative, graphs.negative)
        )

    def _apply(self, layer: nnx.Module, graph: jraph.GraphsTuple) -> Features:
        def call(layer: nnx.Module, nodes: Array) -> Features:
            return layer(graph._replace(nodes=nodes))  # type: ignore[operator]

        is_large = graph.senders is not None and len(graph.senders) > _MOST_EDGES_KEPT
        features = (nnx.remat(call) if is_large else call)(layer, graph.nodes)
        shape, wanted = getattr(features, "shape", None), (len(graph.nodes), self.outputs)
        if shape != wanted:
            found = f"a {type(features).__name__}" if shape is None else f"shape {shape}"
            raise InputError(
                f"The layer {type(layer).__name__} returned {found}: it must return the new node features, an"
                f" array of shape (nodes, outputs), here {wanted}."
            )
        return features


def _made(layer: Layer, inputs: int, outputs: int, rngs: nnx.Rngs) -> nnx.Module:
    # Flax's custom is to take `rngs` only by name. A module's class hides its constructor's signature.
    maker = layer.func if isinstance(layer, functools.partial) else layer
    by_name = "rngs" in inspect.signature(maker.__init__ if isinstance(maker, type) else maker).parameters  # type: ignore[misc]
    module = layer(inputs, outputs, rngs=rngs) if by_name else layer(inputs, outputs, rngs)
    if not isinstance(module, nnx.Module):
        raise InputError(
            f"layer(inputs, outputs, rngs) must return an nnx.Module, not {type(module).__name__}."
        )
    return module


class SiBeGNN(Round):
    """The first round, any deeper ones, and the maps to the two spaces."""

    def __init__(self, settings: GnnSettings, nodes: int, seed: int, layer: Layer = GCN) -> None:
        inputs, hidden, persona = settings.input_size, settings.hidden_size, settings.persona_size
        rngs = HostRngs(seed)
        super().__init__(layer, inputs, hidden, rngs)
        # A layer may name a module that does a later round for both signs at once.
        later_round = getattr(self.positive, "later_round", functools.partial(Round, layer))
        self.deeper = nnx.List([later_round(hidden, hidden, rngs) for _ in range(settings.depth - 1)])
        self.mix = Linear(uniform(2 * hidden, hidden, rngs))
        self.belief = Linear(uniform(hidden, settings.belief_size, rngs))
        self.belief_head = Linear(uniform(settings.belief_size, 1, rngs), bias=True)
        # Beside a skip connection the deep path starts small: seeds then end near the same solution.
        self.persona = Linear(uniform(hidden, persona, rngs) * (0.1 if settings.persona_skip else 1))
        left, _, right = np.linalg.svd(rngs.generator.normal(size=(persona, inputs)), full_matrices=False)
        self.skip = Linear(0.3 * left @ right) if settings.persona_skip else None
        has_table = settings.inputs == "table"
        self.table = (
            nnx.Param(rngs.generator.standard_normal((nodes, inputs), np.float32)) if has_table else None
        )

    @property
    def _starts_with_gcn(self) -> bool:
        return all(type(layer) is GCN and layer.symmetric is None for layer in (self.positive, self.negative))

    @property
    def needs_only_messages(self) -> bool:
        """One round of GCN never sees an edge, so each node's embedding follows from its own messages."""
        return self._starts_with_gcn and not len(self.deeper)

    def embed(self, graph: Graph, inputs: Float[Array, "nodes inputs"], messages: Messages) -> Embedding:
        """Returns the embedding of every node. `messages` are those of `inputs` on this graph."""
        if self.needs_only_messages:
            return map_rows(lambda some, model: model.embed_messages(some), messages, self)
        signed, pooled = self._rounds(graph.graphs_tuples(), inputs, messages.signed), None
        if messages.pooled is not None:
            assert isinstance(graph, NeighbourGraph)
            both = graph.pooled_graphs_tuple()
            pooled = self._rounds(Signed(both, both), inputs, Signed(messages.pooled, messages.pooled))
        return map_rows(lambda some, model: model._spaces(*some), (signed, pooled, messages), self)

    def embed_messages(self, messages: Messages) -> Embedding:
        """GCN's fast path, where `needs_only_messages`."""
        pooled = None if messages.pooled is None else self._gcn(Signed(messages.pooled, messages.pooled))
        return self._spaces(self._gcn(messages.signed), pooled, messages)

    def _gcn(self, aggregated: Signed[Array]) -> Signed[Features]:
        assert isinstance(self.positive, GCN) and isinstance(self.negative, GCN)
        return Signed(
            self.positive.transform(aggregated.positive), self.negative.transform(aggregated.negative)
        )

    def _rounds(
        self, graphs: Signed[jraph.GraphsTuple], inputs: Array, aggregated: Signed[Array]
    ) -> Signed[Features]:
        """Eq. 1 at any depth: each sign's features pass through a ReLU to that sign's next layer."""

        def holding(positive: Array, negative: Array) -> Signed[jraph.GraphsTuple]:
            return Signed(graphs.positive._replace(nodes=positive), graphs.negative._replace(nodes=negative))

        features = self._gcn(aggregated) if self._starts_with_gcn else self(holding(inputs, inputs))
        for later_round in self.deeper:
            features = later_round(holding(*map(jax.nn.relu, features)))
        return features

    def _hidden(self, features: Signed[Features]) -> Features:
        """Eq. 2: h = ReLU(W [ReLU(h⁺); ReLU(h⁻)])."""
        return jax.nn.relu(self.mix(jax.nn.relu(jnp.hstack(features))))

    def _spaces(
        self, signed: Signed[Features], pooled: Signed[Features] | None, messages: Messages
    ) -> Embedding:
        """Eq. 3: z_b = W_b h and z_p = W_p h, each of length 1."""
        hidden = self._hidden(signed)
        if pooled is None or messages.pooled is None:
            persona, skipped = self.persona(hidden), (messages.signed.positive + messages.signed.negative) / 2
        else:
            persona, skipped = self.persona(self._hidden(pooled)), messages.pooled
        if self.skip is not None:
            persona += self.skip(skipped)
        belief = normalise(self.belief(hidden))
        return Embedding(belief, normalise(persona), self.belief_head(belief)[:, 0])


def normalise(z: Float[Array, "nodes width"]) -> Float[Array, "nodes width"]:
    # The floor is under the root: a norm's gradient at zero is NaN.
    return z * jax.lax.rsqrt(jnp.maximum((z * z).sum(-1, keepdims=True), 1e-24))
