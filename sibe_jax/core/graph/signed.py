"""What both kinds of graph share."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

SIGNS = (1, -1)


class Signed[T](NamedTuple):
    positive: T
    negative: T


class EdgeBatch(NamedTuple):
    """Some edges of one sign, as a loss sees them."""

    # 1 or -1.
    sign: int
    # This sign's share of all the edges.
    share: Float[Array, ""]
    # For each named table, the dot product of its rows at the two ends of each edge.
    dots: Mapping[str, Float[Array, "*edges"]]


# A few losses' values at each edge of a batch.
EdgeTerms = Callable[[EdgeBatch], Sequence[Float[Array, "*edges"]]]


class DenseEdges(NamedTuple):
    """Stands in for a GraphsTuple's edges where they are too many to list."""

    # Multiplies a table of nodes by the weighted adjacency matrix.
    times: Callable[[Float[Array, "nodes width"]], Float[Array, "nodes width"]]
    # The sum of the weights at each node.
    strengths: Float[Array, " nodes"]


def weighted_total(parts: Float[Array, " parts"], weights: Float[Array, " parts"]) -> Float[Array, ""]:
    """A part whose weight is 0 adds nothing, even if it is NaN."""
    return (jnp.where(weights != 0, parts, 0) * weights).sum()


class Evidence(NamedTuple):
    """The input vectors and their edges of both signs. No seed changes them, so they can judge k."""

    vectors: Float[np.ndarray, "points width"]
    senders: Int[np.ndarray, "points fan_out"]
    weights: Float[np.ndarray, "points fan_out"]
