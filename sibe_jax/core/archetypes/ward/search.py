"""Finds clusters' cheapest partners on the host, and a lower bound on the cost of all others."""

import math
from collections.abc import Callable

import numpy as np
from jaxtyping import Bool, Float, Int

from sibe_jax.core.archetypes.ward import bounds
from sibe_jax.core.archetypes.ward.clusters import Clusters, Ids
from sibe_jax.core.archetypes.ward.tiles import Tiles
from sibe_jax.parallel.threads import in_parallel, slices

CANDIDATES = 8
# Takes some of the queries, their candidates, and the bounds. It may be called from several threads.
Report = Callable[[Ids, Int[np.ndarray, "ids candidates"], Float[np.ndarray, " ids"]], None]

_SMALLEST_TILE, _LARGEST_TILE = 384, 16384
# With fewer queries than this for each, tiles take longer to make than they save.
_QUERIES_PER_TILE = 64
# A block's rows are numbered in 16 bits.
_QUERIES_AT_ONCE = 8192
# A search is shared among threads once it has this many pairs for each.
_PAIRS_PER_BLOCK = 1 << 24
# What stays in cache, and what may be held in memory if all of it ties.
_PAIRS_PER_MATMUL, _PAIRS_PER_SCAN = 1 << 17, 1 << 20
# Tiles whose floor is below this share of the ceiling go first, and lower it for the rest.
_NEAR = 0.2


def search(clusters: Clusters, queries: Ids, report: Report, exact: bool) -> None:
    """Ranks by float32 lower bounds, which can't settle close calls, or else by exact costs."""
    count = len(clusters.live())
    size = max(_SMALLEST_TILE, 3 * math.isqrt(count) // 2, _QUERIES_PER_TILE * count // len(queries))
    tiles = Tiles(clusters, min(size, _LARGEST_TILE), np.dtype(np.float64 if exact else np.float32))
    queries = queries[tiles.home[queries].argsort(kind="stable")]
    blocks = max(math.ceil(len(queries) / _QUERIES_AT_ONCE), min(count * len(queries) // _PAIRS_PER_BLOCK, 4))
    in_parallel(
        lambda block: report(block, *_Block(clusters, tiles, block, exact).search()),
        np.array_split(queries, min(blocks, len(queries))),
    )


class _Block:
    """Queries in the order of their tiles. Each has a ceiling: all that costs less is found."""

    def __init__(self, clusters: Clusters, tiles: Tiles, queries: Ids, exact: bool) -> None:
        self._clusters, self._tiles, self._queries, self._exact = clusters, tiles, queries, exact
        self._centres = clusters.centres(queries)
        self._blurs = bounds.blur(self._centres, tiles.dtype)
        self._inverses = (1 / clusters.sizes[queries]).astype(tiles.dtype)
        self._margin = bounds.margin(clusters.width, tiles.dtype)
        self._ceilings = np.empty(len(queries))
        # The row of a query, the id of a partner, and the cost.
        self._hits = [(np.empty(0, np.uint16), np.empty(0, np.intp), np.empty(0))]
        self._held = 0

    def search(self) -> tuple[Int[np.ndarray, "queries candidates"], Float[np.ndarray, " queries"]]:
        floors = self._start()
        near = floors <= (self._ceilings * _NEAR).astype(floors.dtype)
        self._visit(near)
        ranks = self._visit((floors <= (self._ceilings * self._margin).astype(floors.dtype)) & ~near)
        ((rows, ids, _),) = self._hits
        candidates = np.repeat(self._queries[:, None], CANDIDATES, 1)
        candidates[rows, ranks] = ids
        return candidates, self._ceilings

    def _start(self) -> Float[np.ndarray, "tiles queries"]:
        """Sets each ceiling from the query's own tile, and gives the least that each tile can cost it."""
        tiles, homes = self._tiles, self._tiles.home[self._queries]
        floors = np.empty((len(tiles.members), len(homes)), tiles.dtype)
        for tile, first, count in zip(*np.unique(homes, return_index=True, return_counts=True), strict=True):
            keys, members = tiles.keys[tile], tiles.members[tile]
            # The query itself comes first, and the one after the candidates gives the bound.
            rank = min(CANDIDATES + 1, len(members) - 1)
            for part in slices(first + count, _PAIRS_PER_SCAN // len(members), first):
                rows = bounds.query_rows(self._centres[part], tiles.origins[tile], self._blurs[part])
                floors[:, part] = tiles.floors(tile, rows, self._inverses[part])
                costs = rows @ keys
                costs /= self._inverses[part, None] + keys[-1]
                if self._exact:
                    best = members[costs.argpartition(rank)[:, : rank + 1]]
                    self._ceilings[part] = self._clusters.costs(self._queries[part], best).max(1)
                else:
                    costs.partition(rank)
                    # A little higher, since these are lower bounds.
                    self._ceilings[part] = np.maximum(costs[:, rank], 0) * 1.01
        return floors

    def _visit(self, wanted: Bool[np.ndarray, "tiles queries"]) -> Int[np.ndarray, " hits"]:
        for tile in np.flatnonzero(wanted.any(1)).tolist():
            (rows,) = wanted[tile].nonzero()
            if not self._exact:
                # These are beyond float32 already.
                rows = rows[self._ceilings[rows] > 0]
            for part in slices(len(rows), _PAIRS_PER_SCAN // len(self._tiles.members[tile])):
                self._scan(tile, rows[part])
                if self._held > 4 * CANDIDATES * len(self._queries):
                    self._keep_best()
        return self._keep_best()

    def _scan(self, tile: int, rows: Ids) -> None:
        """Notes what may lie under the ceilings: where |x - y|² - ceiling (1/m + 1/n) is not positive."""
        keys, members, ceilings = self._tiles.keys[tile], self._tiles.members[tile], self._ceilings[rows]
        left = bounds.query_rows(self._centres.take(rows, 0), self._tiles.origins[tile], self._blurs[rows])
        left[:, -1] = ceilings * -self._margin
        left[:, -3] += left[:, -1] * self._inverses[rows]
        places, excesses = [], []
        for part in slices(len(rows), max(16, _PAIRS_PER_MATMUL // len(members))):
            excess = (left[part] @ keys).ravel()
            (under,) = (excess <= 0).nonzero()
            places.append(under + part.start * len(members))
            excesses.append(excess[under])
        row, column = np.divmod(np.concatenate(places), len(members))
        found, ids = rows[row], members[column]
        if self._exact:
            costs = self._clusters.costs(self._queries[found], ids[:, None])[:, 0]
        else:
            costs = ceilings[row] + np.concatenate(excesses) / (self._inverses[found] + keys[-1, column])
        self._hits.append((found.astype(np.uint16), ids, costs))
        self._held += len(ids)

    def _keep_best(self) -> Int[np.ndarray, " hits"]:
        """Drops all but each query's best hits, lowers its ceiling to the next, and gives their ranks."""
        rows, ids, costs = map(np.concatenate, zip(*self._hits, strict=True))
        order = np.flatnonzero((ids != self._queries[rows]) & (costs <= self._ceilings[rows]))
        order = order[costs[order].argsort()]
        order = order[rows[order].argsort(kind="stable")]
        counts = np.bincount(rows[order])
        ranks = np.arange(len(order)) - np.repeat(counts.cumsum() - counts, counts)
        dropped, kept = order[ranks == CANDIDATES], order[ranks < CANDIDATES]
        self._ceilings[rows[dropped]] = np.maximum(costs[dropped], 0)
        self._hits, self._held = [(rows[kept], ids[kept], costs[kept])], len(kept)
        return ranks[ranks < CANDIDATES]
