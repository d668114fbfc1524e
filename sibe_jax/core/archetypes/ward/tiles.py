"""Compact groups of clusters, and how near to a cluster each group can come."""

import itertools
from collections.abc import Callable

import numpy as np
from jaxtyping import Float, Int

from sibe_jax.core.archetypes.ward import bounds
from sibe_jax.core.archetypes.ward.clusters import Clusters, Ids, squares
from sibe_jax.parallel.threads import in_parallel, slices

_AXIS_SAMPLE, _POWER_STEPS = 128, 3
_REGROUP_FROM_TILES = 16
# Enough for a tile to give each member a first guess at its candidates' costs.
_FEWEST_MEMBERS = 32
_TILES_AT_ONCE, _ROWS_AT_ONCE = 32, 4096


class Tiles:
    """Each tile has its own origin, so that float32 can tell its members apart however tight it is."""

    def __init__(self, clusters: Clusters, size: int, dtype: np.dtype) -> None:
        self._clusters, self.dtype = clusters, dtype
        self._place(_split(clusters, clusters.live(), size))
        if len(self.members) >= _REGROUP_FROM_TILES:
            self._place(self._regrouped())
        self.home = np.empty(len(clusters.sizes), np.int32)
        for tile, ids in enumerate(self.members):
            self.home[ids] = tile
        self.keys, reach = zip(*self._each(self._describe), strict=True)
        # _reach[s, t] is how far t's members go from its origin towards s's. _reach[t, t] is rounding alone.
        self._reach = np.stack(reach, axis=1)
        self._largest_inverses = np.array([keys[-1].max() for keys in self.keys])

    def floors(
        self, tile: int, rows: Float[np.ndarray, "rows columns"], inverse_sizes: Float[np.ndarray, " rows"]
    ) -> Float[np.ndarray, "tiles rows"]:
        """Lower bounds on the cost of merging members of `tile`, as `query_rows`, with any of each tile.

        The gap is measured along the line between the two origins, which in many dimensions separates far
        more than balls or boxes do.
        """
        directions, lengths = self._towards(tile)
        lengths *= 1 - bounds.rounding(self._clusters.width, self.dtype)
        clear = lengths - self._reach[tile] - self._reach[tile, tile]
        gaps = directions @ rows[:, :-3].T
        np.subtract(clear.astype(self.dtype)[:, None], gaps, out=gaps)
        np.square(np.maximum(gaps, 0, out=gaps), out=gaps)
        return np.divide(gaps, self._largest_inverses[:, None] + inverse_sizes, out=gaps)

    def _place(self, members: list[Ids]) -> None:
        self.members = members
        self.origins = np.stack(self._each(lambda tile: self._clusters.centres(members[tile]).mean(0)))

    def _each[Result](self, function: Callable[[int], Result]) -> list[Result]:
        tiles = range(len(self.members))
        parts = in_parallel(lambda part: list(map(function, tiles[part])), slices(len(tiles), _TILES_AT_ONCE))
        return list(itertools.chain(*parts))

    def _towards(self, tile: int) -> tuple[Float[np.ndarray, "tiles width"], Float[np.ndarray, " tiles"]]:
        between = self.origins - self.origins[tile]
        lengths = np.sqrt(squares(between))
        between *= 1 / np.maximum(lengths, 1e-152)[:, None]
        return between.astype(self.dtype), lengths

    def _regrouped(self) -> list[Ids]:
        """Moves members to the nearest origin, so that tiles hardly overlap along the line between them."""

        def choose(tile: int) -> Int[np.ndarray, " members"]:
            x = (self._clusters.centres(self.members[tile]) - self.origins[tile]).astype(self.dtype)
            between = (self.origins - self.origins[tile]).astype(self.dtype)
            gains = x @ between.T
            gains -= squares(between) / 2
            chosen = gains.argmax(1)
            chosen[gains[np.arange(len(x)), chosen].argsort(kind="stable")[:_FEWEST_MEMBERS]] = tile
            return chosen

        chosen = np.concatenate(self._each(choose))
        ids = np.concatenate(self.members)[chosen.argsort(kind="stable")]
        return np.split(ids, np.bincount(chosen).cumsum()[:-1])

    def _describe(
        self, tile: int
    ) -> tuple[Float[np.ndarray, "columns members"], Float[np.ndarray, " tiles"]]:
        centres = self._clusters.centres(self.members[tile])
        blurs = bounds.blur(centres, self.dtype)
        rows = bounds.query_rows(centres, self.origins[tile], blurs)
        x = rows[:, :-3]
        error = np.sqrt(squares(x).max()) * bounds.rounding(x.shape[1], self.dtype) + np.sqrt(blurs.max())
        reach = (self._towards(tile)[0] @ x.T).max(1) + error
        return bounds.key_columns(rows, self._clusters.sizes[self.members[tile]]), reach


def _split(clusters: Clusters, ids: Ids, size: int) -> list[Ids]:
    """Halves along the principal axis until no part is larger than `size`."""
    if len(ids) <= size:
        return [ids]
    sample = clusters.centres(ids[:: 1 + len(ids) // _AXIS_SAMPLE])
    sample -= sample.mean(0)
    axis = sample[squares(sample).argmax()]
    for _ in range(_POWER_STEPS):
        axis = sample @ (axis / max(np.abs(axis).max(), 1e-300)) @ sample
    along = np.concatenate([clusters.centres(ids[part]) @ axis for part in slices(len(ids), _ROWS_AT_ONCE)])
    half = len(ids) // 2
    ids = ids[along.argpartition(half)]
    return _split(clusters, np.sort(ids[:half]), size) + _split(clusters, np.sort(ids[half:]), size)
