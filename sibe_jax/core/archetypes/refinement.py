"""Ward's last merges, with Lloyd's moves after each: both lower the same sum of squares.

Ward alone never undoes an early choice, so a small change in the points can reshape its top.
"""

import numpy as np
from jaxtyping import Float, Int

from sibe_jax.core.vectors import membership, squared_distances
from sibe_jax.parallel.threads import in_parallel, single_threaded_blas, slices

Labels = Int[np.ndarray, " points"]

_MOST_MOVES = 30
_ROWS_PER_TASK, _ROWS_PER_MATMUL = 1 << 16, 4096


def compact(labels: Labels) -> Labels:
    """A copy in the smallest signed type that holds the number of clusters."""
    return labels.astype(np.min_scalar_type(-2 - int(labels.max())))


@single_threaded_blas()
def refined_merges(points: Float[np.ndarray, "points width"], labels: Labels) -> dict[int, Labels]:
    """Partitions by their number of clusters, from that of `labels` down to two."""
    means, found = _Means(points, labels), {}
    while True:
        for _ in range(_MOST_MOVES):
            if not means.move():
                break
        found[len(means.sizes)] = compact(means.labels)
        if len(means.sizes) <= 2:
            return found
        means.merge_cheapest()


class _Means:
    """Lloyd's moves, skipping each point until the centres have drifted by its lead (Hamerly's bound)."""

    _centres: Float[np.ndarray, "k width"]
    # For each cluster, the most that its points can have lost of their lead since the last restart.
    _drifted: Float[np.ndarray, " k"]

    def __init__(self, points: Float[np.ndarray, "points width"], labels: Labels) -> None:
        self._points, self.labels, self.sizes = points, labels.astype(np.intp), np.bincount(labels)
        self._squares = np.einsum("pw,pw->p", points, points)
        self._sums = np.zeros((len(self.sizes), points.shape[1]))
        for part in slices(len(points), _ROWS_PER_TASK):
            self._sums += self._sum(points[part], labels[part])
        self._restart()

    def move(self) -> bool:
        """Moves every point to its nearest centre, and says whether any changed."""
        centres = self._means().astype(self._points.dtype)
        drift = np.linalg.norm(centres - self._centres, axis=1)
        self._centres, self._drifted = centres, self._drifted + drift + drift.max()
        changed = False
        for rows, chosen in in_parallel(self._choose, slices(len(self.labels), _ROWS_PER_TASK)):
            if len(rows):
                x, before, k = self._points[rows], self.labels[rows], len(self.sizes)
                self._sums += self._sum(x, chosen) - self._sum(x, before)
                self.sizes += np.bincount(chosen, minlength=k) - np.bincount(before, minlength=k)
                self.labels[rows], changed = chosen, True
        if not self.sizes.all():
            self._restart()
        return changed

    def merge_cheapest(self) -> None:
        centres = self._means()
        costs = squared_distances(centres, centres) / (1 / self.sizes + 1 / self.sizes[:, None])
        # Each pair counts once, so that rounding can't choose which side keeps its number.
        costs[np.tril_indices(len(costs))] = np.inf
        a, b = np.unravel_index(costs.argmin(), costs.shape)
        self.labels[self.labels == b] = a
        self._sums[a] += self._sums[b]
        self.sizes[a], self.sizes[b] = self.sizes[a] + self.sizes[b], 0
        self._restart()

    def _restart(self) -> None:
        """Drops empty clusters, and forgets every point's lead."""
        kept = self.sizes > 0
        self.labels = (kept.cumsum() - 1)[self.labels]
        self.sizes, self._sums = self.sizes[kept], self._sums[kept]
        self._centres, self._drifted = self._means(), np.zeros(len(self.sizes))
        # A point stays where it is until its cluster's `_drifted` reaches this.
        self._safe_until = np.full(len(self.labels), -np.inf)

    def _means(self) -> Float[np.ndarray, "k width"]:
        return self._sums / self.sizes[:, None]

    def _sum(
        self, x: Float[np.ndarray, "rows width"], labels: Int[np.ndarray, " rows"]
    ) -> Float[np.ndarray, "k width"]:
        sums = np.zeros_like(self._sums)
        sums[: labels.max() + 1] = membership(labels, sums.dtype) @ x
        return sums

    def _choose(self, task: slice) -> tuple[Int[np.ndarray, " moved"], Int[np.ndarray, " moved"]]:
        """The points among these that should move, and where to."""
        due = task.start + np.flatnonzero(self._safe_until[task] <= self._drifted[self.labels[task]])
        labels = self.labels[due]
        for part in slices(len(due), _ROWS_PER_MATMUL):
            labels[part] = self._nearest(due[part])
        moved = labels != self.labels[due]
        return due[moved], labels[moved]

    def _nearest(self, rows: Int[np.ndarray, " rows"]) -> Int[np.ndarray, " rows"]:
        centres, labels, columns = self._centres, self.labels[rows], np.arange(len(rows))
        halves = (centres * centres).sum(1) / 2
        scores = centres @ self._points.take(rows, 0).T
        scores -= halves[:, None]
        own = scores[labels, columns]
        scores[labels, columns] = -np.inf
        other = scores.max(0)
        (beaten,) = (other >= own).nonzero()
        scores[labels[beaten], beaten] = own[beaten]
        labels[beaten] = scores[:, beaten].argmax(0)
        # A point that has just moved has no lead by this measure, and is looked at again next time.
        squares = self._squares[rows]
        error = 2 * (centres.shape[1] + 2) * np.finfo(scores.dtype).eps * (squares + 2 * halves.max())
        lead = np.sqrt(np.maximum(squares - 2 * other - error, 0)) - np.sqrt(squares - 2 * own + error)
        self._safe_until[rows] = self._drifted[labels] + lead
        return labels
