"""Distances in one embedding space, computed once for every partition that is judged in it."""

import itertools

import numpy as np
from jaxtyping import Float, Int

from sibe_jax.core.vectors import renumber
from sibe_jax.parallel.threads import slices

# Past this many points, scores that need all pairs use a seeded sample, and say so.
EXACT_POINTS = 8000
_TILE = 240


def sample_of(count: int, seed: int) -> Int[np.ndarray, " sampled"]:
    return np.sort(np.random.default_rng(seed).permutation(count)[:EXACT_POINTS])


class Space:
    def __init__(self, points: Float[np.ndarray, "points width"], seed: int) -> None:
        self.points = points
        self.sample = sample_of(len(points), seed)
        # float64 keeps the small distances inside a collapsed cluster.
        sampled = points[self.sample].astype(np.float64)
        sampled -= sampled.mean(0)
        self.distances = np.empty((len(sampled), len(sampled)), np.float32)
        # ‖a - b‖² = (-2a, ‖a‖², 1) · (b, 1, ‖b‖²)
        squares, ones = (sampled * sampled).sum(1), np.ones(len(sampled))
        left, right = np.column_stack([-2 * sampled, squares, ones]), np.vstack([sampled.T, ones, squares])
        # Each tile is finished while it is in cache, and serves both triangles.
        for rows, columns in itertools.combinations_with_replacement(slices(len(sampled), _TILE), 2):
            tile = (left[rows] @ right[:, columns]).astype(np.float32)
            np.sqrt(np.abs(tile, out=tile), out=tile)
            self.distances[rows, columns], self.distances[columns, rows] = tile, tile.T
        np.fill_diagonal(self.distances, 0)

    def silhouettes(self, partitions: list[Int[np.ndarray, " points"]]) -> list[float]:
        """Mean silhouettes, from one pass over the distances. Points labelled -1 are left out."""
        sampled = np.stack([labels[self.sample] for labels in partitions], axis=1)
        # Cuts of one tree are nested, so there are no more cells than its finest cut has clusters.
        cell = np.zeros(len(sampled), np.int64)
        for labels in sampled.T:
            cell = renumber(cell * (int(labels.max()) + 2) + labels + 1)
        cells = sampled[np.unique(cell, return_index=True)[1]]
        totals = self.distances @ np.eye(len(cells), dtype=np.float32)[cell]
        scores = []
        for of_cell, labels in zip(cells.T, sampled.T, strict=True):
            kept, clusters = labels >= 0, np.unique(of_cell[of_cell >= 0])
            sums = totals[kept] @ (of_cell[:, None] == clusters).astype(np.float32)
            own = renumber(labels[kept])
            scores.append(float(point_silhouettes(sums, own, np.bincount(own)).mean()))
        return scores


def point_silhouettes(
    sums: Float[np.ndarray, "points k"], labels: Int[np.ndarray, " points"], sizes: Int[np.ndarray, " k"]
) -> Float[np.ndarray, " points"]:
    """From each point's summed distance to each cluster. With one cluster, all are 0."""
    if len(sizes) < 2:
        return np.zeros(len(labels))
    rows = np.arange(len(labels))
    inside = sums[rows, labels] / np.maximum(sizes[labels] - 1, 1)
    means = sums / sizes
    means[rows, labels] = np.inf
    outside = means.min(1)
    scores = (outside - inside) / np.maximum(np.maximum(inside, outside), 1e-30)
    return np.where(sizes[labels] > 1, scores, 0)
