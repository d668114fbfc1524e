"""The clusters so far, and what it costs to merge two, in float64."""

import numpy as np
from jaxtyping import Float, Int

from sibe_jax.parallel.threads import slices

Ids = Int[np.ndarray, " ids"]

# Coordinates are scaled to below 2 to this power, which leaves float32 costs room on both sides.
_EXPONENT = 30
_ENTRIES_AT_ONCE = 1 << 16


def squares(x: Float[np.ndarray, "*rows width"]) -> Float[np.ndarray, "*rows"]:
    return np.einsum("...w,...w->...", x, x)


class Clusters:
    """A cluster has the id of one of its points. Merging a and b costs |a - b|² / (1/size a + 1/size b).

    A centre is held as that point and an offset from it, so that a tight cluster keeps its digits however
    far it is from the origin.
    """

    def __init__(self, points: Float[np.ndarray, "points width"], sizes: Int[np.ndarray, " points"]) -> None:
        self._shift = _EXPONENT - int(np.frexp(max(points.max(), -points.min()))[1])
        self._points = np.ldexp(points, self._shift, dtype=np.float64)
        self._offsets = np.zeros(points.shape)
        self._parents = np.arange(len(points))
        self.width = points.shape[1]
        # 0 once a cluster has become part of another.
        self.sizes = sizes.astype(np.float64)

    def live(self) -> Ids:
        return np.flatnonzero(self.sizes)

    def current(self, ids: Int[np.ndarray, "*shape"]) -> Int[np.ndarray, "*shape"]:
        """The live clusters that these have become part of."""
        found = self._parents[ids]
        while ((above := self._parents[found]) != found).any():
            found = self._parents[ids] = above
        return found

    def centres(self, ids: Ids) -> Float[np.ndarray, "ids width"]:
        centres = self._points.take(ids, 0)
        centres += self._offsets.take(ids, 0)
        return centres

    def costs(self, a: Ids, b: Int[np.ndarray, "ids others"]) -> Float[np.ndarray, "ids others"]:
        found = np.empty(b.shape)
        for part in slices(len(a), _ENTRIES_AT_ONCE // (b.shape[1] * self.width)):
            found[part] = squares(self._between(a[part, None], b[part]))
        return found / (1 / self.sizes[a, None] + 1 / self.sizes[b])

    def merge(self, a: Ids, b: Ids) -> None:
        self.sizes[a] += self.sizes[b]
        self._offsets[a] += self._between(a, b) * (self.sizes[b] / self.sizes[a])[:, None]
        self.sizes[b], self._parents[b] = 0, a

    def heights(self, costs: Float[np.ndarray, " merges"]) -> Float[np.ndarray, " merges"]:
        return np.ldexp(np.sqrt(2 * costs), -self._shift)

    def _between(
        self, a: Int[np.ndarray, "*#shape"], b: Int[np.ndarray, "*shape"]
    ) -> Float[np.ndarray, "*shape width"]:
        """b's centre less a's, rounded alike in both directions."""
        points, offsets = self._points.take(b, 0), self._offsets.take(b, 0)
        points -= self._points.take(a, 0)
        offsets -= self._offsets.take(a, 0)
        points += offsets
        return points
