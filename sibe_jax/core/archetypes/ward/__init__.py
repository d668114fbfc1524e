"""Ward's linkage, exact and in linear memory.

A Ward merge never brings a third cluster nearer, so all pairs of reciprocal nearest neighbours can merge
at once. `neighbours` follows each cluster's nearest through the merges. Where it loses track, `search`
finds it again among `tiles`, or `device` does on an accelerator.
"""

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from sibe_jax.core.archetypes.ward.clusters import Clusters, Ids
from sibe_jax.core.archetypes.ward.neighbours import Neighbours
from sibe_jax.core.vectors import first_equal_rows
from sibe_jax.errors import InputError
from sibe_jax.parallel.progress import progress_bar
from sibe_jax.parallel.threads import single_threaded_blas

# A search takes about as long as one small round of merges for each this many clusters.
_CLUSTERS_PER_ROUND = 128


def ward(points: ArrayLike) -> Float[np.ndarray, "merges 4"]:
    """The linkage matrix that `scipy.cluster.hierarchy.linkage(points, "ward")` gives.

    Where merges tie, several trees are right, and this may be another than SciPy's.
    """
    points = np.asarray(points)
    if points.dtype != np.float32:
        points = points.astype(np.float64, copy=False)
    if points.ndim != 2 or len(points) < 2 or not points.size or not np.isfinite(points).all():
        raise InputError("Ward needs a matrix of finite numbers with at least two rows.")
    originals = first_equal_rows(points)
    is_original = originals == np.arange(len(points))
    distinct, copies = np.flatnonzero(is_original), np.flatnonzero(~is_original)
    kept, absorbed, heights = _merges(Clusters(points[distinct], np.bincount(originals)[distinct]))
    return _linkage(
        np.concatenate([originals[copies], distinct[kept]]),
        np.concatenate([copies, distinct[absorbed]]),
        np.concatenate([np.zeros(len(copies)), heights]),
    )


@single_threaded_blas()
def _merges(clusters: Clusters) -> tuple[Ids, Ids, Float[np.ndarray, " merges"]]:
    """The two sides of each merge and its height, with parts before their wholes."""
    count = len(clusters.sizes)
    merges, costs, done = np.empty((2, count - 1), np.intp), np.empty(count - 1), 0
    neighbours, last_cost = Neighbours(clusters), np.zeros(count)
    if count > 1:
        with progress_bar("Ward's neighbours", count, "point") as bar:
            neighbours.find_all(bar.update)
    with progress_bar("Ward's merges", count - 1, "merge") as bar:
        while len(active := clusters.live()) > 1:
            neighbours.find_all()
            before = done
            # Later rounds look only around the last merges, so a chain costs no full pass for each link.
            for _ in range(2 + len(active) // _CLUSTERS_PER_ROUND):
                a, b, cost, active = neighbours.merge_reciprocal(active)
                if not len(a):
                    break
                # Rounding must not put a merge below its own parts.
                last_cost[a] = np.maximum(cost, np.maximum(last_cost[a], last_cost[b]))
                merges[:, done : done + len(a)], costs[done : done + len(a)] = (a, b), last_cost[a]
                done += len(a)
                bar.update(len(a))
            assert done > before, "The cheapest pair is always reciprocal."
    return merges[0], merges[1], clusters.heights(costs)


def _linkage(a: Ids, b: Ids, heights: Float[np.ndarray, " merges"]) -> Float[np.ndarray, "merges 4"]:
    """Sorts the merges by height and numbers the clusters as SciPy does. Side `a` names the result."""
    count, order = len(a) + 1, np.argsort(heights, kind="stable")
    cluster, sizes = list(range(count)), [1] * count
    rows: list[int] = []
    for made, (first, second) in enumerate(zip(a[order].tolist(), b[order].tolist(), strict=True), count):
        sizes[first] += sizes[second]
        rows += cluster[first], cluster[second], sizes[first]
        cluster[first] = made
    table = np.reshape(rows, (-1, 3))
    return np.column_stack([np.sort(table[:, :2]), heights[order], table[:, 2]])
