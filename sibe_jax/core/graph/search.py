"""Exact nearest neighbours by cosine, a tile at a time."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from sibe_jax.parallel.mesh import accelerated, fetch, mesh, place
from sibe_jax.parallel.overlap import overlapped
from sibe_jax.parallel.precision import contract
from sibe_jax.parallel.progress import progress_bar
from sibe_jax.parallel.spread import map_items
from sibe_jax.parallel.threads import slices

_KEY_STEP = 1024


class Neighbours(NamedTuple):
    """Nearest first. Where the candidates run out, the cosine is -inf."""

    indices: Int[np.ndarray, "queries count"]
    cosines: Float[np.ndarray, "queries count"]

    def without(self, own: Int[np.ndarray, " queries"]) -> "Neighbours":
        """One fewer for each query: itself if it is among them, and otherwise the farthest."""
        is_own = (self.indices == own[:, None]) & np.isfinite(self.cosines)
        kept = np.argsort(is_own, axis=1, kind="stable")[:, :-1]
        return Neighbours(*(np.take_along_axis(array, kept, 1) for array in self))


def tile_shape() -> tuple[int, int]:
    """The queries that each device scores at once, and the most keys.

    A CPU's tile stays in cache. An accelerator ranks by sorting, which is slow, so its tile is long: what
    is ranked grows only with the root of the keys.
    """
    return (1024, 2**18) if accelerated() else (512, 8192)


def nearest(
    queries: Float[np.ndarray, "queries width"],
    x: Float[np.ndarray, "nodes width"],
    count: int,
    candidates: Int[np.ndarray, " candidates"],
) -> Neighbours:
    """Each query's nearest `candidates` among the rows of `x`. Each device takes its own queries.

    Tiles have a few fixed shapes, so a query's answer doesn't depend on the others.
    """
    ids = np.pad(candidates, (0, -len(candidates) % _KEY_STEP), constant_values=-1).astype(np.int32)
    queries_at_once, most_keys = tile_shape()
    tiles = [place((x[ids[part]], ids[part]), "replicated") for part in slices(len(ids), most_keys)]
    shape = mesh().size, queries_at_once
    empty = place((np.zeros((*shape, count), np.int32), np.full((*shape, count), -np.inf, x.dtype)), "tiles")
    found = Neighbours(np.empty((len(queries), count), np.int32), np.empty((len(queries), count), x.dtype))

    step = math.prod(shape)

    def search(block: Array) -> tuple[Array, Array]:
        best = empty
        for tile in tiles:
            best = improve(best, block, *tile)
        return best

    starts = range(0, len(queries), step)
    rows = (np.arange(first, first + step).clip(max=len(queries) - 1).reshape(shape) for first in starts)
    results = overlapped(search, (place(queries[each], "tiles") for each in rows), np.shape)
    with progress_bar("Finding neighbours", len(queries), "text") as bar:
        for first, best in zip(starts, results, strict=True):
            filled = min(step, len(queries) - first)
            for whole, part in zip(found, fetch(best), strict=True):
                whole[first : first + filled] = part.reshape(-1, count)[:filled]
            bar.update(filled)
    found.indices[np.isinf(found.cosines)] = 0
    return found


@jax.jit
def improve(
    best: tuple[Int[Array, "devices queries count"], Float[Array, "devices queries count"]],
    queries: Float[Array, "devices queries width"],
    keys: Float[Array, "keys width"],
    key_ids: Int[Array, " keys"],
) -> tuple[Int[Array, "devices queries count"], Float[Array, "devices queries count"]]:
    """The best so far, with one more tile of keys taken into account."""
    count = best[0].shape[-1]
    # Ranking is far slower than taking maxima, and the best `count` lie in the best `count` groups.
    size = 1 << int(math.log2(max(len(keys) / count, 1)) / 2)
    groups = len(keys) // size

    def one(own: tuple, keys: Array, key_ids: Array) -> tuple[Array, Array]:
        (indices, cosines), queries = own
        scores = contract("qd,kd->qk", queries, keys) + jnp.where(key_ids < 0, -jnp.inf, 0)
        chosen = lax.top_k(scores.reshape(-1, size, groups).max(1), count)[1]
        places = (chosen[:, :, None] + groups * np.arange(size, dtype=np.int32)).reshape(len(scores), -1)
        cosines, order = lax.top_k(jnp.hstack([cosines, jnp.take_along_axis(scores, places, 1)]), count)
        new = key_ids[jnp.take_along_axis(places, jnp.maximum(order - count, 0), 1)]
        return jnp.where(order < count, jnp.take_along_axis(indices, order % count, 1), new), cosines

    return map_items(one, (best, queries), "tiles", keys, key_ids)
