"""Places persona vectors on a plane, near their nearest neighbours.

This is UMAP's objective (McInnes, Healy and Melville 2018) with unweighted edges and whole-array steps.
umap-learn's compilation alone, or scikit-learn's t-SNE, would take longer than the rest of a report.
"""

import numpy as np
from jaxtyping import Float, Int
from sklearn.neighbors import NearestNeighbors

from sibe_jax.core.vectors import centroids, principal_axes, renumber

MOST_POINTS = 15_000
_FEWEST_OF_AN_ARCHETYPE = 20
_NEIGHBOURS, _STRANGERS, _STEPS = 12, 12, 250


def sample_for_map(labels: Int[np.ndarray, " texts"], seed: int) -> Int[np.ndarray, " drawn"]:
    """At random, but with a few texts of even the smallest archetype. The order is random too."""
    shuffled = np.random.default_rng(seed).permutation(len(labels))
    by_archetype = np.argsort(labels[shuffled], kind="stable")
    ranks, grouped = np.empty(len(labels), np.int64), labels[shuffled][by_archetype]
    ranks[by_archetype] = np.arange(len(labels)) - np.searchsorted(grouped, grouped)
    return shuffled[np.sort(np.argsort(ranks >= _FEWEST_OF_AN_ARCHETYPE, kind="stable")[:MOST_POINTS])]


def lay_out(
    points: Float[np.ndarray, "points width"], labels: Int[np.ndarray, " points"], seed: int
) -> Float[np.ndarray, "points 2"]:
    """The labels only choose where points start, so archetypes that overlap are drawn overlapping."""
    random, labels = np.random.default_rng(seed), renumber(labels)
    points = points - points.mean(0)
    search = NearestNeighbors(n_neighbors=min(_NEIGHBOURS, len(points) - 1), algorithm="brute")
    near = search.fit(points).kneighbors(return_distance=False).T
    start = 0.8 * centroids(points, labels)[labels] + 0.2 * points
    start = start @ principal_axes(start)[1][:, :2]
    start = 5 * start / max(start.std(), 1e-9) + random.normal(0, 0.01, start.shape)
    places = np.ascontiguousarray(start.T, np.float32)
    for rate in np.linspace(1, 0, _STEPS, endpoint=False).tolist():
        gaps = places[:, None] - places.take(near, axis=1)
        pulls = gaps * (-2 / (1 + (gaps * gaps).sum(0)))
        moves = pulls.sum(1)
        for move, pull in zip(moves, pulls, strict=True):
            move -= np.bincount(near.ravel(), pull.ravel(), len(points))
        gaps = places[:, None] - places.take(random.integers(len(points), size=(_STRANGERS, len(points))), 1)
        squares = (gaps * gaps).sum(0)
        moves += (gaps * (12 / ((0.05 + squares) * (1 + squares)))).sum(1)
        places += 0.15 * rate * moves.clip(-8, 8)
    centred = places.T - places.mean(1)
    return (centred @ principal_axes(centred)[1]).astype(np.float32)  # The long side lies across the page.
