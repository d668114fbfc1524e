"""One Ward tree of an embedding, and its cuts at every k."""

import functools

import numpy as np
from jaxtyping import Float, Int
from scipy.cluster.hierarchy import leaves_list

from sibe_jax.core.archetypes.refinement import Labels, compact, refined_merges
from sibe_jax.core.archetypes.space import Space
from sibe_jax.core.archetypes.ward import ward
from sibe_jax.core.vectors import principal_axes

_REFINE_FROM = 60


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

    @functools.cached_property
    def _leaves(self) -> Int[np.ndarray, " points"]:
        return leaves_list(self.linkage)

    def cut(self, k: int) -> Labels:
        """At most k clusters: fewer where merges tie. Like SciPy's `fcluster`, but it walks only the top."""
        count, heights = len(self.points), self.linkage[:, 2]
        if k >= count:
            return np.arange(count)
        first_undone = count + np.searchsorted(heights, heights[count - 1 - k], side="right")
        labels, label = np.empty(count, np.int64), 0
        # Each node, with the place of its first leaf.
        waiting = [(2 * count - 2, 0)]
        while waiting:
            node, first = waiting.pop()
            if node < first_undone:
                labels[self._leaves[first : first + self._size(node)]] = label
                label += 1
            else:
                left, right = map(int, self.linkage[node - count, :2])
                sides = [(right, first + self._size(left)), (left, first)]
                # SciPy numbers a single point after the cluster that it joins.
                waiting += sides[::-1] if left < count <= right else sides
        return labels

    def _size(self, node: int) -> int:
        return 1 if node < len(self.points) else int(self.linkage[node - len(self.points), 3])

    def cuts(self, k_min: int, k_max: int, refine: bool) -> dict[int, Labels]:
        """Partitions by their number of clusters. If none is in range, the finest below it.

        Their labels have the smallest integer type that holds the number.
        """
        if refine:
            start = min(max(_REFINE_FROM, k_max), max(k_max, len(self.points) // 3))
            if start not in self._refined:
                self._refined[start] = refined_merges(self.points, self.cut(start))
            found = self._refined[start]
        else:
            found = {
                int(labels.max()) + 1: compact(labels) for labels in map(self.cut, range(k_min, k_max + 1))
            }
        finest = max(k for k in found if k <= k_max)
        return {k: found[k] for k in sorted(found) if min(k_min, finest) <= k <= k_max}
