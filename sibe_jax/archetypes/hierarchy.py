"""One Ward tree of an embedding, and its cuts at every k."""

import functools

import numpy as np
from jaxtyping import Float, Int
from scipy.cluster.hierarchy import fcluster

from sibe_jax.archetypes.space import Space
from sibe_jax.archetypes.ward import ward
from sibe_jax.vectors import centroids, principal_axes, renumber, squared_distances

Labels = Int[np.ndarray, " points"]

_REFINE_FROM = 60
_MOST_MOVES = 30


def reduce(points: Float[np.ndarray, "points width"], variance: float) -> Float[np.ndarray, "points kept"]:
    """PCA to the fewest components that explain more than this share of the variance."""
    if variance == 1:
        return points
    centred = points - points.mean(0, dtype=np.float64)
    squares, axes = principal_axes(centred)
    kept = np.searchsorted(np.cumsum(squares), variance * squares.sum(), side="right") + 1
    return centred @ axes[:, :kept]


class Hierarchy:
    def __init__(
        self,
        embedding: Float[np.ndarray, "points width"],
        pca_variance: float,
        seed: int,
        linkage: Float[np.ndarray, "merges 4"] | None = None,
    ) -> None:
        """`linkage` is the tree that an earlier Hierarchy made from the same embedding and variance."""
        self.points, self._seed = reduce(embedding, pca_variance), seed
        self.linkage = ward(self.points) if linkage is None else linkage
        # Each cut's score by rule and hash, for sweeps that choose from one tree many times.
        self.judged: dict[tuple[str, int], float] = {}
        self._refined: dict[int, dict[int, Labels]] = {}

    @functools.cached_property
    def space(self) -> Space:
        return Space(self.points, self._seed)

    def cut(self, k: int) -> Labels:
        """At most k clusters: fewer where merges tie."""
        return fcluster(self.linkage, k, "maxclust").astype(np.int64) - 1

    def cuts(self, k_min: int, k_max: int, refine: bool) -> dict[int, Labels]:
        """Partitions by their number of clusters. If none is in range, the finest below it."""
        if refine:
            start = min(max(_REFINE_FROM, k_max), max(k_max, len(self.points) // 3))
            if start not in self._refined:
                self._refined[start] = _refined_merges(self.points, self.cut(start))
            found = self._refined[start]
        else:
            found = {int(labels.max()) + 1: labels for labels in map(self.cut, range(k_min, k_max + 1))}
        finest = max(k for k in found if k <= k_max)
        return {k: found[k] for k in sorted(found) if min(k_min, finest) <= k <= k_max}


def _refined_merges(points: Float[np.ndarray, "points width"], labels: Labels) -> dict[int, Labels]:
    """Ward's merges, with Lloyd's moves after each: both lower the same sum of squares.

    Ward alone never undoes an early choice, so a small change in the points can reshape its top.
    """
    found = {}
    while True:
        labels = _settle(points, labels)
        sizes, centres = np.bincount(labels), centroids(points, labels)
        found[len(sizes)] = labels
        if len(sizes) <= 2:
            return found
        costs = squared_distances(centres, centres) / (1 / sizes + 1 / sizes[:, None])
        np.fill_diagonal(costs, np.inf)
        a, b = np.unravel_index(costs.argmin(), costs.shape)
        labels = renumber(np.where(labels == b, a, labels))


def _settle(points: Float[np.ndarray, "points width"], labels: Labels) -> Labels:
    for _ in range(_MOST_MOVES):
        centres = centroids(points, labels)
        scores = points @ centres.T
        scores -= (centres * centres).sum(1) / 2
        labels, before = renumber(scores.argmax(1)), labels
        if np.array_equal(labels, before):
            break
    return labels
