"""Ward's linkage, exact and in linear memory.

A Ward merge never brings a third cluster nearer, so all pairs of reciprocal nearest neighbours can merge
in one round, and only clusters that lost their neighbour need to search again.
"""

import numpy as np
from jaxtyping import Float, Int
from numpy.typing import ArrayLike

from sibe_jax.errors import InputError
from sibe_jax.runtime.progress import progress_bar

# Costs held at once: small enough to stay in cache.
_TILE_ENTRIES = 1 << 18
_EPSILON = np.finfo(np.float64).eps


def ward(points: ArrayLike) -> Float[np.ndarray, "merges 4"]:
    """The linkage matrix that `scipy.cluster.hierarchy.linkage(points, "ward")` gives."""
    points = np.asarray(points, np.float64)
    if points.ndim != 2 or len(points) < 2 or not points.size or not np.isfinite(points).all():
        raise InputError("Ward needs a matrix of finite numbers with at least two rows.")
    centres, members, inverse, counts = np.unique(
        points, axis=0, return_index=True, return_inverse=True, return_counts=True
    )
    copies = np.flatnonzero(members[inverse] != np.arange(len(points)))
    # A merge is a member of each side, and a height.
    merges = [(members[inverse[copies]], copies, np.zeros(len(copies)))]
    sizes = counts.astype(np.float64)
    heights, neighbour = np.zeros(len(sizes)), np.full(len(sizes), -1)
    with progress_bar("Ward", len(sizes) - 1, "merge") as bar:
        while len(sizes) > 1:
            searching = np.flatnonzero(neighbour < 0)
            neighbour[searching] = _nearest(centres, sizes, searching)
            index = np.arange(len(sizes))
            a = np.flatnonzero((neighbour[neighbour] == index) & (index < neighbour))
            if not len(a):  # Ties can form a cycle.
                a = _heights(centres, sizes, index, neighbour).argmin(0, keepdims=True)
            b = neighbour[a]
            # Rounding must not put a merge below its own parts.
            heights[a] = np.maximum(_heights(centres, sizes, a, b), np.maximum(heights[a], heights[b]))
            merges.append((members[a], members[b], heights[a]))
            centres[a] += (centres[b] - centres[a]) * (sizes[b] / (sizes[a] + sizes[b]))[:, None]
            sizes[a] += sizes[b]
            changed, kept = np.zeros(len(sizes), bool), np.ones(len(sizes), bool)
            changed[a], changed[b], kept[b] = True, True, False
            neighbour = np.where(changed | changed[neighbour], -1, (np.cumsum(kept) - 1)[neighbour])[kept]
            centres, sizes, members, heights = centres[kept], sizes[kept], members[kept], heights[kept]
            bar.update(len(a))
    return _linkage(*map(np.concatenate, zip(*merges, strict=True)))


def _heights(
    centres: Float[np.ndarray, "clusters width"],
    sizes: Float[np.ndarray, " clusters"],
    a: Int[np.ndarray, " #pairs"],
    b: Int[np.ndarray, " pairs"],
) -> Float[np.ndarray, " pairs"]:
    return np.sqrt(2 * ((centres[a] - centres[b]) ** 2).sum(1) / (1 / sizes[a] + 1 / sizes[b]))


def _nearest(
    centres: Float[np.ndarray, "clusters width"],
    sizes: Float[np.ndarray, " clusters"],
    queries: Int[np.ndarray, " queries"],
) -> Int[np.ndarray, " queries"]:
    """Each query's cheapest partner. Queries of one size share a divisor, which folds into the matmul."""
    shifted = centres - centres.mean(0)
    squares = (shifted * shifted).sum(1)
    keys = np.vstack([-2 * shifted.T, squares, np.ones(len(sizes))])
    found, step = np.empty(len(queries), np.int64), max(16, _TILE_ENTRIES // len(sizes))
    for size in np.unique(sizes[queries]):
        group, divisor = np.flatnonzero(sizes[queries] == size), 1 / size + 1 / sizes
        fold = len(group) > len(keys)
        right = keys / divisor if fold else keys
        for part in np.split(group, range(step, len(group), step)):
            rows, own = queries[part], np.arange(len(part))
            costs = np.column_stack([shifted[rows], np.ones(len(rows)), squares[rows]]) @ right
            if not fold:
                costs /= divisor
            costs[own, rows] = np.inf
            found[part] = costs.argmin(1)
            # The matmul can't order costs near its own rounding error: direct differences settle those.
            least, rounding = costs[own, found[part]], 8 * len(keys) * _EPSILON * size * squares[rows]
            for row in np.flatnonzero(least < 1e7 * rounding):
                close = np.flatnonzero(costs[row] <= least[row] + 2 * rounding[row])
                found[part[row]] = close[_heights(centres, sizes, rows[[row]], close).argmin()]
    return found


def _linkage(
    a: Int[np.ndarray, " merges"], b: Int[np.ndarray, " merges"], heights: Float[np.ndarray, " merges"]
) -> Float[np.ndarray, "merges 4"]:
    """Sorts the merges by height and numbers the clusters as SciPy does. Side `a` names the result."""
    count = len(a) + 1
    cluster, sizes, rows = list(range(count)), [1] * count, []
    order = np.argsort(heights, kind="stable")
    for first, second, height in zip(
        a[order].tolist(), b[order].tolist(), heights[order].tolist(), strict=True
    ):
        sizes[first] += sizes[second]
        rows.append((*sorted((cluster[first], cluster[second])), height, sizes[first]))
        cluster[first] = count + len(rows) - 1
    return np.array(rows, np.float64)
