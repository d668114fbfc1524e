"""Everything that training reads and never changes, computed once for all seeds and loss weights."""

import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from sibe_jax.core.gnn.model import Messages, normalise
from sibe_jax.core.graph.build import Graph
from sibe_jax.core.graph.edge_rule import whole_adjacency
from sibe_jax.core.graph.neighbours import NeighbourGraph
from sibe_jax.core.graph.signed import Signed
from sibe_jax.core.graph.threshold import ThresholdGraph
from sibe_jax.core.vectors import principal_axes
from sibe_jax.parallel.mesh import fetch, place
from sibe_jax.settings import GnnSettings

_BALANCING_ROUNDS = 5


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Problem:
    graph: Graph
    # The edges that the losses read, where they are fewer than the graph's.
    loss_graph: NeighbourGraph | None
    labels: Float[Array, " nodes"]
    # None where the inputs are a learned table.
    messages: Messages | None
    # For `recon_target=similarity`: unit vectors whose cosines the persona space should have.
    smoothed: Float[Array, "nodes inputs"] | None
    # For `orth_kind=neighbours`: each node's weights over each sign's edges, and how mixed its labels are.
    balanced: Signed[Float[Array, "nodes fan_out"]] | None
    mixing: Float[Array, " nodes"] | None
    # For a learned table on a sampled graph: the exact messages from some inputs, at the cost of a pass
    # over all pairs, and what the sample misses of those from the table's first values.
    exact: Callable[[Array], Signed[Array]] | None = dataclasses.field(
        default=None, metadata={"static": True}
    )
    correction: Signed[Float[Array, "nodes inputs"]] | None = None


def input_projection(x: Float[np.ndarray, "nodes width"], size: int) -> Float[np.ndarray, "width size"]:
    """Onto the leading principal axes, scaled so that the inputs' mean square is 1."""
    squares, axes = principal_axes(x)
    scale = np.sqrt(len(x) * size / max(squares[:size].sum(), 1e-12))
    return np.pad(axes[:, :size] * scale, ((0, 0), (0, max(size - len(axes), 0)))).astype(x.dtype)


def aggregate(
    graph: Graph,
    inputs: Float[Array, "nodes inputs"],
    settings: GnnSettings,
    own: Float[Array, "receivers inputs"] | None = None,
) -> Messages:
    if not isinstance(graph, NeighbourGraph):
        return Messages(graph.propagate(inputs), None)
    return Messages(
        graph.propagate(inputs, own), graph.pool(inputs, own) if settings.persona_unsigned else None
    )


def prepare(
    graph: Graph,
    x: Float[np.ndarray, "nodes width"],
    labels: Int[np.ndarray, " nodes"],
    settings: GnnSettings,
) -> Problem:
    inputs = x @ input_projection(x, settings.input_size) if settings.inputs == "features" else None
    if isinstance(graph, ThresholdGraph):
        graph = dataclasses.replace(graph, bfloat16=settings.tile_precision == "bfloat16")
    inputs, targets = place((inputs, labels.astype(x.dtype)), "replicated")
    if isinstance(graph, ThresholdGraph) and graph.sampled:
        sampled, weighted = graph, settings.weighted

        def exact(values: Array) -> Signed[Array]:
            return sampled.propagate(values, whole_adjacency(x, labels, fetch(sampled.bounds), weighted))

        if inputs is None:
            return Problem(graph, None, targets, None, None, None, None, exact)
        return Problem(graph, None, targets, Messages(exact(inputs), None), None, None, None)
    loss_graph, *derived = _prepare(graph, inputs, structure_of(settings))
    return Problem(graph, loss_graph, targets, *derived)


def correction_for(problem: Problem, table: Float[Array, "nodes inputs"]) -> Signed[Array]:
    """A control variate: with it, only the table's change since this moment is sampled.

    The table starts as noise, which a node's thousands of neighbours average away and a sample would not.
    """
    assert problem.exact is not None
    sampled = jax.jit(ThresholdGraph.propagate)(problem.graph, table)
    return jax.tree.map(jnp.subtract, problem.exact(table), sampled)


def structure_of(settings: GnnSettings) -> GnnSettings:
    """The settings that shape a compiled program; the rest are reset, so that they can't recompile it."""
    return type(settings)(**settings.model_dump(exclude={*TRACED, "epochs"}))


TRACED = (
    "recon_weight",
    "sign_weight",
    "belief_weight",
    "orth_weight",
    "margin",
    "learning_rate",
    "weight_decay",
)


@jax.jit(static_argnames="settings")
def _prepare(graph: Graph, inputs: Array | None, settings: GnnSettings) -> tuple:
    messages = None if inputs is None else aggregate(graph, inputs, settings)
    loss_graph = smoothed = balanced = mixing = None
    if isinstance(graph, NeighbourGraph):
        loss_graph = graph.closest(settings.loss_neighbours)
        if settings.recon_target == "similarity" and inputs is not None:
            hop = lambda _, x: normalise(graph.pool(x))  # noqa: E731
            smoothed = jax.lax.fori_loop(0, settings.smoothing_hops, hop, normalise(inputs))
        if settings.orth_kind == "neighbours":
            balanced = Signed(*map(_balance, loss_graph.senders, loss_graph.weights))
            same, opposite = (weights.sum(1) for weights in graph.weights)
            mixing = 4 * same * opposite / jnp.maximum(same + opposite, 1e-12) ** 2
            # Two hops make it a property of the subject, and the power keeps only well-mixed subjects.
            mixing = loss_graph.pool(loss_graph.pool(mixing[:, None]))[:, 0] ** 4
    return loss_graph, messages, smoothed, balanced, mixing


def _balance(
    senders: Int[Array, "nodes fan_out"], weights: Float[Array, "nodes fan_out"]
) -> Float[Array, "nodes fan_out"]:
    """Sinkhorn scaling, so that the few messages on the border between the labels don't stand for all."""

    def by_receiver(weights: Array) -> Array:
        return weights / jnp.maximum(weights.sum(1, keepdims=True), 1e-30)

    def one_round(_: int, weights: Array) -> Array:
        sent = jax.ops.segment_sum(weights.ravel(), senders.ravel(), len(senders))
        return by_receiver(weights / (sent[senders] + 1e-3))

    return jax.lax.fori_loop(0, _BALANCING_ROUNDS, one_round, by_receiver(weights))
