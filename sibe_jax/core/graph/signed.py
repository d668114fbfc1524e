"""What both kinds of graph share."""

from collections.abc import Callable
from typing import Generic, NamedTuple, TypeVar

import numpy as np
from jaxtyping import Array, Float, Int

T = TypeVar("T")
SIGNS = (1, -1)


class Signed(NamedTuple, Generic[T]):
    positive: T
    negative: T


# Given a sign, both signs' edge counts and each table's dot product at the ends of some edges:
# a few losses at each of those edges, and the weight of each in the total.
EdgeTerm = Callable[
    [int, Signed[Float[Array, ""]], tuple[Float[Array, "..."], ...]],
    tuple[tuple[Float[Array, "..."], ...], Float[Array, " parts"]],
]


class Evidence(NamedTuple):
    """The input vectors and their edges of both signs. No seed changes them, so they can judge k."""

    vectors: Float[np.ndarray, "points width"]
    senders: Int[np.ndarray, "points fan_out"]
    weights: Float[np.ndarray, "points fan_out"]
