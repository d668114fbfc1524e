"""The float32 search on an accelerator: all pairs, in tiles of a few shapes, so that it compiles little."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from sibe_jax.core.archetypes.ward import bounds
from sibe_jax.core.archetypes.ward.clusters import Clusters, Ids
from sibe_jax.core.archetypes.ward.search import CANDIDATES, Report
from sibe_jax.parallel.threads import slices

QUERIES = 2048
# Ranking takes two sorts for each tile, and sorts are slow, so a tile is as long as the clusters allow.
KEYS = (32768, 131072)
_GROUP = 128


def tile_keys(clusters: int) -> int:
    return max(keys for keys in KEYS if keys <= max(clusters, KEYS[0]))


@jax.jit
def improve(
    ids: Int[Array, "queries kept"],
    costs: Float[Array, "queries kept"],
    queries: Float[Array, "queries columns"],
    query_inverses: Float[Array, " queries"],
    query_ids: Int[Array, " queries"],
    keys: Float[Array, "columns keys"],
    key_ids: Int[Array, " keys"],
) -> tuple[Int[Array, "queries kept"], Float[Array, "queries kept"]]:
    """The cheapest partners so far, in order, after one more tile. A key with a negative id is padding."""
    count, kept = costs.shape
    # The bounds on rounding hold for float32, not for an accelerator's default of TF32 or bfloat16.
    new = jnp.matmul(queries, keys, precision=lax.Precision.HIGHEST) / (query_inverses[:, None] + keys[-1])
    new = jnp.where((key_ids >= 0) & (key_ids != query_ids[:, None]), new, jnp.inf).reshape(count, -1, _GROUP)
    # A minimum is far quicker than top_k, and the best lie in the groups with the best minima.
    _, groups = lax.top_k(-new.min(2), kept)
    new = jnp.take_along_axis(new, groups[:, :, None], axis=1).reshape(count, -1)
    new_ids = key_ids.reshape(-1, _GROUP)[groups].reshape(count, -1)
    best, order = lax.top_k(-jnp.hstack([costs, new]), kept)
    return jnp.take_along_axis(jnp.hstack([ids, new_ids]), order, axis=1), -best


def search(clusters: Clusters, queries: Ids, report: Report) -> None:
    dtype, live = np.dtype(np.float32), clusters.live()
    size = tile_keys(len(live))
    origin = clusters.centres(live[:: 1 + len(live) // KEYS[0]]).mean(0)

    def rows(ids: Ids) -> Float[np.ndarray, "ids columns"]:
        centres = clusters.centres(ids)
        return bounds.query_rows(centres, origin, bounds.blur(centres, dtype))

    tiles = []
    for part in slices(len(live), size):
        ids, padding = live[part].astype(np.int32), (0, size - len(live[part]))
        keys = np.pad(bounds.key_columns(rows(ids), clusters.sizes[ids]), ((0, 0), padding))
        tiles.append(jax.device_put((keys, np.pad(ids, padding, constant_values=-1))))

    def start(part: slice) -> tuple[Array, Array]:
        ids = np.resize(queries[part], QUERIES).astype(np.int32)
        block = jax.device_put((rows(ids), (1 / clusters.sizes[ids]).astype(dtype), ids))
        shape = QUERIES, CANDIDATES + 1
        best = jax.device_put((np.broadcast_to(ids[:, None], shape), np.full(shape, np.inf, dtype)))
        for tile in tiles:
            best = improve(*best, *block, *tile)
        return best

    parts = slices(len(queries), QUERIES)
    ahead = start(parts[0])
    for part, following in zip(parts, [*parts[1:], None], strict=True):
        ids, costs = (array[: len(queries[part])] for array in jax.device_get(ahead))
        # The device works on the next block while the host scores this one.
        if following:
            ahead = start(following)
        floor = np.maximum(costs[:, -1], 0, dtype=np.float64) / bounds.margin(clusters.width, dtype)
        report(queries[part], ids[:, :-1], floor)
