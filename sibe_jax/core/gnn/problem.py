"""What training reads and never changes, computed once for all seeds, layers and losses."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from sibe_jax.core.gnn.model import Embedding, Messages, SiBeGNN, aggregate
from sibe_jax.core.gnn.objective import Data
from sibe_jax.core.graph.build import Graph
from sibe_jax.core.graph.edge_rule import whole_adjacency
from sibe_jax.core.graph.signed import Signed
from sibe_jax.core.graph.threshold import ThresholdGraph
from sibe_jax.core.vectors import principal_axes
from sibe_jax.parallel.mesh import fetch, place
from sibe_jax.settings import GnnSettings

# The settings that `prepare` reads.
PROBLEM_SETTINGS = ("inputs", "input_size", "persona_unsigned", "weighted", "tile_precision")
_aggregate = jax.jit(aggregate, static_argnames="unsigned")


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Problem:
    data: Data
    # Those of `data.inputs`. A learned table's change at each epoch, so it has none here.
    messages: Messages | None = None
    # For a learned table on a sampled graph: what the sample misses of the messages from its first values.
    correction: Signed[Float[Array, "nodes inputs"]] | None = None

    @property
    def needs_correction(self) -> bool:
        return self.data.inputs is None and _is_sampled(self.data.graph)


def input_projection(x: Float[np.ndarray, "nodes width"], size: int) -> Float[np.ndarray, "width size"]:
    """Onto the leading principal axes, scaled so that the inputs' mean square is 1."""
    squares, axes = _axes_of_few_rows(x) if size < len(x) < x.shape[1] / 2 else principal_axes(x)
    scale = np.sqrt(len(x) * size / max(squares[:size].sum(), 1e-12))
    return np.pad(axes[:, :size] * scale, ((0, 0), (0, max(size - len(axes), 0)))).astype(x.dtype)


def _axes_of_few_rows(x: Float[np.ndarray, "nodes width"]) -> tuple[np.ndarray, np.ndarray]:
    """As `principal_axes`, whose time would grow with the cube of the width."""
    _, lengths, rows = np.linalg.svd(x.astype(np.float64), full_matrices=False)
    largest = np.take_along_axis(rows, np.abs(rows).argmax(1, keepdims=True), 1)
    return lengths**2, (rows * np.sign(largest)).T


def prepare(
    graph: Graph,
    x: Float[np.ndarray, "nodes width"],
    labels: Int[np.ndarray, " nodes"],
    settings: GnnSettings,
) -> Problem:
    """The vectors stay on the host: only a user's loss reads them."""
    inputs = x @ input_projection(x, settings.input_size) if settings.inputs == "features" else None
    if isinstance(graph, ThresholdGraph):
        graph = dataclasses.replace(graph, bfloat16=settings.tile_precision == "bfloat16")
    else:
        graph = graph.counted()
    inputs, beliefs = place((inputs, labels.astype(x.dtype)), "replicated")
    data = Data(x, beliefs, graph, inputs)  # type: ignore[arg-type]
    if inputs is None:
        return Problem(data)
    if _is_sampled(graph):
        return Problem(data, Messages(_exact_messages(data, inputs, settings.weighted)))
    return Problem(data, _aggregate(graph, inputs, settings.persona_unsigned))


def embed(model: SiBeGNN, problem: Problem) -> Embedding:
    """Returns the model's embedding of every node."""
    graph, inputs, messages = problem.data.graph, problem.data.inputs, problem.messages
    if model.table is not None:
        inputs = model.table[...]
        messages = aggregate(graph, inputs, unsigned=False)
        if problem.correction is not None:
            messages = Messages(jax.tree.map(jnp.add, messages.signed, problem.correction))
    assert inputs is not None and messages is not None
    return model.embed(graph, inputs, messages)


def correction_for(data: Data, table: Float[Array, "nodes inputs"], weighted: bool) -> Signed[Array]:
    """A control variate: with it, only the table's change since this moment is sampled.

    The table starts as noise, which a node's thousands of neighbours average away and a sample would not.
    """
    sampled = _aggregate(data.graph, table, unsigned=False).signed
    return jax.tree.map(jnp.subtract, _exact_messages(data, table, weighted), sampled)


def _is_sampled(graph: Graph) -> bool:
    return isinstance(graph, ThresholdGraph) and graph.sampled


def _exact_messages(data: Data, inputs: Float[Array, "nodes inputs"], weighted: bool) -> Signed[Array]:
    """Those of a sampled threshold graph's whole, at the cost of a pass over all pairs."""
    assert isinstance(data.graph, ThresholdGraph)
    x, beliefs, bounds = fetch((data.vectors, data.beliefs, data.graph.bounds))
    return data.graph.propagate(inputs, whole_adjacency(x, beliefs.astype(np.int64), bounds, weighted))
