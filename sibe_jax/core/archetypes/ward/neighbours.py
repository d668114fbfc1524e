"""Each cluster's nearest, followed through the merges so that few need a new search."""

import functools
from collections.abc import Callable

import numpy as np
from jaxtyping import Bool, Float, Int

from sibe_jax.core.archetypes.ward.clusters import Clusters, Ids
from sibe_jax.core.archetypes.ward.search import CANDIDATES, Report, search
from sibe_jax.parallel.threads import in_parallel, slices

# Fewer clusters than this repay neither compiling nor importing JAX.
_DEVICE_FROM = 20_000
_ROWS_AT_ONCE = 8192


class Neighbours:
    """Each cluster has a few candidates, and a bound below which no other cluster's cost can lie.

    Merges among the others keep that true, so a candidate within the bound is the nearest of all.
    """

    def __init__(self, clusters: Clusters) -> None:
        count = len(clusters.sizes)
        self._clusters, self._random = clusters, np.random.default_rng(0)
        # Best first. Spare places hold the cluster's own id.
        self._candidates = np.empty((count, CANDIDATES), np.int32)
        self._bounds = np.zeros(count)
        # The best candidate's cost, and its size at the time: a change shows that it has merged since.
        self._costs, self._sizes_seen = np.full(count, np.inf), np.zeros(count)
        self._smallest_size = 1.0

    def find_all(self, progress: Callable[[int], object] = lambda count: None) -> None:
        """Makes every cluster's nearest known."""

        def report(
            ids: Ids, candidates: Int[np.ndarray, "ids some"], bounds: Float[np.ndarray, " ids"]
        ) -> None:
            self._score(ids, candidates, bounds)
            progress(int(self._known(ids).sum()))

        lost = self._clusters.live()
        self._smallest_size = self._clusters.sizes[lost].min()
        self._refresh(lost)
        for each in _searches(len(lost)):
            if len(lost := lost[~self._known(lost)]):
                each(self._clusters, lost, report)

    def merge_reciprocal(self, active: Ids) -> tuple[Ids, Ids, Float[np.ndarray, " ids"], Ids]:
        """Merges those that are their nearest's nearest. Gives both sides, the costs, and where to go on."""
        self._refresh(active)
        active = active[self._known(active)]
        nearest = self._candidates[active, 0]
        # Comparing costs, not ids, lets ties merge too.
        willing = self._costs[active] <= np.minimum(self._costs[nearest], self._bounds[nearest])
        a, b = self._disjoint(active[willing], nearest[willing])
        costs = self._costs[a]
        if len(a):
            bounds = self._merged_bounds(a, b, costs)
            self._clusters.merge(a, b)
            self._score_all(a, np.concatenate([self._candidates[a], self._candidates[b]], axis=1), bounds)
        around = np.concatenate([active[willing], self._candidates[a].ravel()])
        return a, b, costs, _distinct(self._clusters.current(around))

    def _known(self, ids: Ids) -> Bool[np.ndarray, " ids"]:
        return self._costs[ids] <= self._bounds[ids]

    def _refresh(self, ids: Ids) -> None:
        ids = ids[self._known(ids)]
        ids = ids[self._clusters.sizes[self._candidates[ids, 0]] != self._sizes_seen[ids]]
        self._score_all(ids, self._candidates[ids], self._bounds[ids])

    def _disjoint(self, a: Ids, b: Ids) -> tuple[Ids, Ids]:
        """The pairs that come first for both their clusters. In a random order, many of a lattice's do."""
        pairs = np.column_stack([a, b])[self._random.permutation(len(a))]
        first = np.zeros(pairs.size, bool)
        first[np.unique(pairs, return_index=True)[1]] = True
        pairs = pairs[first[::2] & first[1::2]]
        return pairs[:, 0], pairs[:, 1]

    def _merged_bounds(self, a: Ids, b: Ids, costs: Float[np.ndarray, " ids"]) -> Float[np.ndarray, " ids"]:
        """Lance and Williams's update, which is least where the third cluster is smallest."""
        size_a, size_b, third = self._clusters.sizes[a], self._clusters.sizes[b], self._smallest_size
        over_a, over_b = self._bounds[a] - costs, self._bounds[b] - costs
        return costs + ((size_a + third) * over_a + (size_b + third) * over_b) / (size_a + size_b + third)

    def _score_all(
        self, ids: Ids, candidates: Int[np.ndarray, "ids some"], bounds: Float[np.ndarray, " ids"]
    ) -> None:
        parts = slices(len(ids), _ROWS_AT_ONCE)
        in_parallel(lambda part: self._score(ids[part], candidates[part], bounds[part]), parts)

    def _score(
        self, ids: Ids, candidates: Int[np.ndarray, "ids some"], bounds: Float[np.ndarray, " ids"]
    ) -> None:
        """Finds the exact cost of each candidate as it is now, and keeps the best."""
        others = np.sort(self._clusters.current(candidates))
        np.copyto(others[:, 1:], ids[:, None], where=others[:, 1:] == others[:, :-1])
        costs = self._clusters.costs(ids, others)
        costs[others == ids[:, None]] = np.inf
        order = np.arange(len(ids))[:, None], costs.argsort(kind="stable")
        others, costs = others[order], costs[order]
        self._candidates[ids] = others[:, :CANDIDATES]
        self._bounds[ids] = (
            np.minimum(bounds, costs[:, CANDIDATES]) if costs.shape[1] > CANDIDATES else bounds
        )
        self._costs[ids], self._sizes_seen[ids] = costs[:, 0], self._clusters.sizes[others[:, 0]]


def _searches(count: int) -> list[Callable[[Clusters, Ids, Report], None]]:
    """From the quickest to the surest. Each takes what the one before couldn't settle."""
    on_host = [functools.partial(search, exact=exact) for exact in (False, True)]
    if count >= _DEVICE_FROM:
        from sibe_jax.core.archetypes.ward import device
        from sibe_jax.parallel.mesh import accelerated

        if accelerated():
            return [device.search, *on_host]
    return [*on_host]


def _distinct(ids: Ids) -> Ids:
    """Several times quicker than np.unique, which hashes."""
    ids = np.sort(ids)
    return np.concatenate([ids[:1], ids[1:][ids[1:] != ids[:-1]]])
