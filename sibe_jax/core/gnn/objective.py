"""What a loss is and what it is given, and the weighted total of several (Eq. 4)."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from sibe_jax.core.gnn.model import Embedding
from sibe_jax.core.graph.build import Graph
from sibe_jax.core.graph.signed import EdgeBatch, weighted_total
from sibe_jax.errors import InputError

Scalar = Float[Array, ""]
_STATIC = {"static": True}


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Data:
    """What a loss may read besides the embedding. Each array has a row for each node."""

    # Centred and of length 1, as the graph was built from them.
    vectors: Float[Array, "nodes width"]
    # 0.0 or 1.0.
    beliefs: Float[Array, " nodes"]
    graph: Graph
    # The network's inputs, which are the vectors' leading principal components. None if it learns a table.
    inputs: Float[Array, "nodes inputs"] | None
    _answer: Callable | None = dataclasses.field(default=None, metadata=_STATIC)

    def once[T](self, prepare: Callable[["Data"], T]) -> T:
        """Returns `prepare(data)`, worked out once before the training and not again at each epoch."""
        return prepare(self) if self._answer is None else self._answer(prepare)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class OverEdges:
    """A loss function: the mean of `term` over positive edges, plus its mean over negative ones.

    It runs on both kinds of graph, and all such losses share one pass over the edges.

    Args:
        term: Called as `term(edges, *values)`, it returns a value for each edge. `edges.sign` is 1 or -1, and
            `edges.dots["persona"]` holds the cosines between the edges' ends.
        spaces: The spaces whose cosines it reads: "persona", "belief" or both.
        neighbours: On the neighbour graph, it reads only this many of the nearest of each sign.
        values: Numbers for `term`, which can change without a new compilation.
    """

    term: Callable[..., Float[Array, "*edges"]] = dataclasses.field(metadata=_STATIC)
    spaces: tuple[str, ...] = dataclasses.field(default=("persona",), metadata=_STATIC)
    neighbours: int | None = dataclasses.field(default=None, metadata=_STATIC)
    values: tuple[Any, ...] = ()

    def __call__(self, embedding: Embedding, data: Data) -> Scalar:
        return _over_edges([self], jnp.ones(1, embedding.persona.dtype), embedding, data)[0]


@jax.tree_util.register_pytree_node_class
@dataclasses.dataclass(frozen=True)
class Loss:
    """One term of the total that SiBeGNN minimises.

    Args:
        name: Its name in `curves`.
        fn: `fn(embedding, data)` returns a scalar, and is written with JAX. It may read `embedding.persona`,
            `.belief` and `.logits`, and `data.vectors`, `.beliefs` and `.graph`.
        weight: Its factor in the total. At 0 it is still recorded, but has no effect on the training.

    Example:
        Loss("spread", lambda embedding, data: (embedding.persona.mean(0) ** 2).sum(), weight=0.1)
    """

    name: str
    fn: Callable[[Embedding, Data], Scalar]
    weight: Any = 1.0

    def tree_flatten(self) -> tuple[tuple, tuple]:
        """A compiled program takes the weight and `OverEdges.values` as arguments."""
        if type(self.fn) is OverEdges:
            return (self.weight, self.fn), (self.name, None)
        return (self.weight, None), (self.name, self.fn)

    @classmethod
    def tree_unflatten(cls, fixed: tuple, given: tuple) -> Self:
        (name, fn), (weight, over_edges) = fixed, given
        return cls(name, fn if over_edges is None else over_edges, weight)


def prepare_losses(losses: Sequence[Loss], embedding: Embedding, data: Data) -> list[list[Any]]:
    """Returns what each loss asks of `data.once`, in order. Only `embedding`'s shapes count."""

    def prepared(loss: Loss) -> list[Any]:
        asked: list[Callable] = []

        def note(prepare: Callable) -> Any:
            asked.append(prepare)
            return prepare(data)

        if type(loss.fn) is not OverEdges:
            jax.eval_shape(lambda z: _value(loss, z, dataclasses.replace(data, _answer=note)), embedding)
        return [prepare(data) for prepare in asked]

    return list(map(prepared, losses))


def total_loss(
    losses: Sequence[Loss], embedding: Embedding, data: Data, prepared: list[list[Any]]
) -> tuple[Scalar, Float[Array, " losses"]]:
    """Returns the weighted total, and each loss before weighting. `prepared` is from `prepare_losses`."""
    total, values = jnp.zeros((), embedding.persona.dtype), {}
    on_edges: dict[int | None, dict[str, tuple[Any, Any]]] = {}
    for loss, ready in zip(losses, prepared, strict=True):
        if type(loss.fn) is OverEdges:
            on_edges.setdefault(loss.fn.neighbours, {})[loss.name] = loss.fn, loss.weight
            continue
        answer = functools.partial(lambda answers, _prepare: next(answers), iter(ready))
        seen = _frozen_at_zero(loss.weight, embedding)
        values[loss.name] = _value(loss, seen, dataclasses.replace(data, _answer=answer))
        total += weighted_total(values[loss.name], loss.weight)
    for together in on_edges.values():
        functions, weights = zip(*together.values(), strict=True)
        subtotal, parts = _over_edges(functions, jnp.stack(weights), embedding, data)
        total += subtotal
        values.update(zip(together, parts, strict=True))
    return total, jnp.stack([values[loss.name] for loss in losses])


def _value(loss: Loss, embedding: Embedding, data: Data) -> Scalar:
    value = loss.fn(embedding, data)
    if not isinstance(value, jax.Array | np.ndarray | np.number | int | float):
        raise InputError(f"The loss {loss.name!r} must return a scalar, not {type(value).__name__}.")
    if np.ndim(value):
        raise InputError(
            f"The loss {loss.name!r} must return a scalar, not shape {np.shape(value)}: take a mean."
        )
    return jnp.asarray(value, embedding.persona.dtype)


def _frozen_at_zero[T](weight: Scalar, tree: T) -> T:
    """With a weight of 0 no gradient passes back, where multiplying by 0 would let a NaN through."""
    return jax.tree.map(lambda x: jnp.where(weight != 0, x, jax.lax.stop_gradient(x)), tree)


def _over_edges(
    functions: Sequence[OverEdges], weights: Float[Array, " parts"], embedding: Embedding, data: Data
) -> tuple[Scalar, Float[Array, " parts"]]:
    def terms(edges: EdgeBatch) -> list[Array]:
        return [
            each.term(edges._replace(dots=_frozen_at_zero(weight, edges.dots)), *each.values)
            for each, weight in zip(functions, weights, strict=True)
        ]

    neighbours = functions[0].neighbours
    graph = data.graph if neighbours is None else data.graph.closest(neighbours)
    tables = {space: getattr(embedding, space) for each in functions for space in each.spaces}
    return graph.edge_loss(terms, weights, tables)
