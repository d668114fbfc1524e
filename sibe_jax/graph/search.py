"""Exact nearest neighbours by cosine, a tile at a time."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from sibe_jax.runtime.precision import contract
from sibe_jax.runtime.progress import progress_bar

_QUERIES, _KEYS = 512, 4096


def nearest(
    queries: Float[np.ndarray, "queries width"],
    x: Float[np.ndarray, "nodes width"],
    count: int,
    candidates: Int[np.ndarray, " candidates"],
    skip_self: bool,
) -> tuple[Int[np.ndarray, "queries count"], Float[np.ndarray, "queries count"]]:
    """Each query's nearest `candidates` among rows of `x`, and their cosines (-inf where they run out).

    Tiles have one shape whatever the corpus, so this compiles once.
    """
    keys = _KEYS if len(candidates) > _KEYS // 4 else _KEYS // 4
    ids = (
        np.pad(candidates, (0, -len(candidates) % keys), constant_values=-1)
        .astype(np.int32)
        .reshape(-1, keys)
    )
    tiles = [jax.device_put((x[tile], tile)) for tile in ids]
    found = []
    with progress_bar("Finding neighbours", len(queries), "text") as bar:
        for first in range(0, len(queries), _QUERIES):
            rows = np.arange(first, first + _QUERIES, dtype=np.int32)
            block = jax.device_put(
                (queries[rows.clip(max=len(queries) - 1)], rows if skip_self else -1 - rows)
            )
            best = np.zeros((_QUERIES, count), np.int32), np.full((_QUERIES, count), -np.inf, x.dtype)
            for tile in tiles:
                best = _improve(*best, *block, *tile)
            found.append(jax.device_get(best))
            bar.update(min(_QUERIES, len(queries) - first))
    indices, cosines = (np.concatenate(part)[: len(queries)] for part in zip(*found, strict=True))
    return np.where(np.isfinite(cosines), indices, 0), cosines


@jax.jit
def _improve(
    indices: Int[Array, "queries count"],
    cosines: Float[Array, "queries count"],
    queries: Float[Array, "queries width"],
    query_ids: Int[Array, " queries"],
    keys: Float[Array, "keys width"],
    key_ids: Int[Array, " keys"],
) -> tuple[Int[Array, "queries count"], Float[Array, "queries count"]]:
    allowed = (key_ids >= 0) & (key_ids != query_ids[:, None])
    new, places = lax.top_k(
        jnp.where(allowed, contract("qd,kd->qk", queries, keys), -jnp.inf), cosines.shape[1]
    )
    best, order = lax.top_k(jnp.hstack([cosines, new]), cosines.shape[1])
    return jnp.take_along_axis(jnp.hstack([indices, key_ids[places]]), order, axis=1), best
