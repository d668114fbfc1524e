"""Approximate nearest neighbours, with the share of the true ones that they hold measured on the spot.

A query scores its few most promising tiles, and then every tile whose signposts come within a gap of its
farthest neighbour so far. An exact search for one sample sets that gap, and one for another checks it.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int, UInt, UInt64

from sibe_jax.core.graph.cells import Cells, from_bits, lay_out, place_bits
from sibe_jax.core.graph.search import Neighbours, nearest
from sibe_jax.parallel.mesh import fetch, mesh, place
from sibe_jax.parallel.overlap import overlapped
from sibe_jax.parallel.precision import contract, resolve_precision
from sibe_jax.parallel.progress import progress_bar
from sibe_jax.parallel.spread import map_items
from sibe_jax.parallel.threads import slices
from sibe_jax.settings import GraphSettings

_SAMPLE, _QUERIES, _FIRST_TILES = 2048, 16384, 8
# Scores held at once.
_ENTRIES = 1 << 21
# A hit is one integer, so that a plain sort ranks hits by query and then by score.
_ID_BITS, _SCORE_BITS = 27, 22
_NO_HIT = (1 << (_ID_BITS + _SCORE_BITS)) - 1
Hits = UInt64[np.ndarray, "queries count"]


def approximate_neighbours(
    x: Float[np.ndarray, "nodes width"], labels: Int[np.ndarray, " nodes"], settings: GraphSettings
) -> tuple[list[Neighbours], dict[str, Any]]:
    """Each node's neighbours with label 0 and with label 1, and the lower of those two recalls."""
    found, recalls, count, nodes = [], [], settings.neighbours + 1, np.arange(len(x))
    samples = np.array_split(np.random.default_rng(settings.seed).permutation(len(x))[: 2 * _SAMPLE], 2)
    for label in (0, 1):
        members, plan = np.flatnonzero(labels == label), None
        if len(members) > max(len(x) // 32, 8 * count):
            truths = [nearest(x[rows], x, count, members).without(rows) for rows in samples]
            plan = _plan(x, members, samples, truths, settings)
        if plan is None:
            found.append(nearest(x, x, count, members).without(nodes))
            continue
        parts = []
        with progress_bar(f"Finding neighbours with label {label}", len(x), "text") as bar:
            for rows in slices(len(x), _QUERIES):
                parts.append(_search(*plan, x[rows], count).without(nodes[rows]))
                bar.update(len(parts[-1].indices))
        found.append(Neighbours(*map(np.concatenate, zip(*parts, strict=True))))
        recalls.append(
            _recall(x, samples[1], Neighbours(*(each[samples[1]] for each in found[-1])), truths[1])
        )
    return found, {
        "method": "approximate",
        "recall": min(recalls, default=1.0),
        "recall_sample": len(samples[1]),
    }


def _plan(
    x: Float[np.ndarray, "nodes width"],
    members: Int[np.ndarray, " members"],
    samples: list[Int[np.ndarray, " sample"]],
    truths: list[Neighbours],
    settings: GraphSettings,
) -> tuple[Cells, float] | None:
    """The cheapest cells and gap that reach the recall on both samples, with a little to spare, if any do.

    bfloat16 can't rank a large group of near-copies, so float32 is tried after it.
    """
    (tuning, testing), count, allowed = samples, settings.neighbours + 1, 1 - settings.recall
    for dtype in dict.fromkeys(map(resolve_precision, ("auto", "float32"))):
        cells = lay_out(x, members, dtype, settings.seed)
        gaps = _gaps_needed(cells, x[tuning], truths[0], count)
        for share in (0.8, 0.6, 0.4, 0.2):
            gap = float(np.quantile(gaps, 1 - share * allowed, method="higher"))
            found = _search(cells, gap, x[testing], count).without(testing)
            if _recall(x, testing, found, truths[1]) >= 1 - 0.9 * allowed:
                return cells, gap
    return None


def _recall(x: np.ndarray, rows: Int[np.ndarray, " sample"], found: Neighbours, truth: Neighbours) -> float:
    """A neighbour that ties with the farthest true one is as true."""
    cosines = np.einsum("qd,qkd->qk", x[rows], x[found.indices])
    return float(((cosines >= truth.cosines[:, -1:] - 1e-5) & np.isfinite(found.cosines)).mean())


def _gaps_needed(
    cells: Cells, queries: Float[np.ndarray, "queries width"], truth: Neighbours, count: int
) -> Float[np.ndarray, "queries neighbours"]:
    """The gap at which each true neighbour's tile would be scored."""
    tile_of = np.zeros(cells.ids.max() + 2, np.int64)
    tile_of[cells.ids] = np.arange(len(cells.ids))[:, None]
    gaps = _begin(cells, queries, count)[2]
    return np.nan_to_num(np.take_along_axis(gaps, tile_of[truth.indices], 1), nan=-2)


def _search(cells: Cells, gap: float, queries: Float[np.ndarray, "queries width"], count: int) -> Neighbours:
    placed, hits, gaps = _begin(cells, queries, count)
    hits = _scan(cells, placed, hits, gaps <= gap)
    scores = _scores(hits)
    return Neighbours(np.where(np.isfinite(scores), hits % (1 << _ID_BITS), 0).astype(np.int32), scores)


def _begin(
    cells: Cells, queries: Float[np.ndarray, "queries width"], count: int
) -> tuple[Array, Hits, Float[np.ndarray, "queries tiles"]]:
    """Scores the most promising tiles. Also gives the gap to each of the others, and NaN for these."""
    affinities, rows = cells.affinities(queries), np.arange(len(queries))
    padded = np.pad(queries.astype(cells.signposts.dtype), ((0, -len(queries) % _SAMPLE), (0, 0)))
    placed = place_bits(padded)
    hits = np.repeat((rows.astype(np.uint64) << (_ID_BITS + _SCORE_BITS) | _NO_HIT)[:, None], count, 1)
    best = np.zeros(affinities.shape, bool)
    best[rows, affinities.argmax(1)] = True
    few = min(_FIRST_TILES, affinities.shape[1])
    promising = affinities >= np.partition(affinities, -few, axis=1)[:, -few, None]
    hits = _scan(cells, placed, _scan(cells, placed, hits, best), promising & ~best)
    gaps = np.subtract(_scores(hits[:, -1:]).clip(-1), affinities, out=affinities)
    gaps[promising] = np.nan
    return placed, hits, gaps


def _scores(hits: Hits) -> Float[np.ndarray, "queries count"]:
    steps = (hits >> _ID_BITS) % (1 << _SCORE_BITS)
    return np.where(hits & _NO_HIT == _NO_HIT, -np.inf, 2 - steps * (4 / (1 << _SCORE_BITS))).astype(
        np.float32
    )


def _scan(cells: Cells, queries: Array, hits: Hits, wanted: Bool[np.ndarray, "queries tiles"]) -> Hits:
    """The best hits once the wanted tiles are scored too. Only a score above a query's worst is a hit."""
    tile_of, query_of = np.divmod(np.flatnonzero(np.ascontiguousarray(wanted.T)), len(wanted))
    (count, size), per_tile = (
        (hits.shape[1], cells.ids.shape[1]),
        np.bincount(tile_of, minlength=len(cells.ids)),
    )
    # A job is one tile and a block of the queries that want it. Spare places have no query.
    height = 32 if len(tile_of) < 256 * len(cells.ids) else 256
    at_once, jobs = _ENTRIES // (height * size) * mesh().size, -(-per_tile // height)
    tiles = np.repeat(np.arange(len(jobs), dtype=np.int32), jobs)
    tiles = np.pad(tiles, (0, -len(tiles) % at_once))
    rows = np.full((len(tiles), height), -1, np.int32)
    spare = jobs * height - per_tile
    rows.ravel()[np.arange(len(tile_of)) + (np.cumsum(spare) - spare)[tile_of]] = query_of
    floors = np.append(_scores(hits[:, -1]), np.float32(np.inf))
    found = [hits.ravel()]
    filled = (cells.ids >= 0).sum(1, dtype=np.int32)
    # Before any hit, a tile's own scores must set the floor.
    ranked = count if np.isneginf(floors).all(where=floors < np.inf) and 2 * count <= size else 0

    def score(batch: tuple) -> tuple[Array, Array]:
        return score_tiles(cells.keys, queries, batch, ranked)

    firsts = range(0, len(tiles), at_once)
    parts = (slice(first, first + at_once) for first in firsts)
    batches = (place((tiles[p], filled[tiles[p]], rows[p], floors[rows[p]]), "tiles") for p in parts)
    for first, results in zip(firsts, overlapped(score, batches, len), strict=True):
        scores, above = (each.ravel() for each in fetch(results))
        places = np.flatnonzero(above)
        slot, key = np.divmod(places, size)
        query = rows.ravel()[first * height + slot].astype(np.uint64)
        steps = ((2 - scores[places]) * ((1 << _SCORE_BITS) / 4)).astype(np.uint64)
        ids = cells.ids[tiles[first + slot // height], key].astype(np.uint64)
        found.append((query << _SCORE_BITS | steps) << _ID_BITS | ids)
    everything = np.sort(np.concatenate(found))
    starts = np.searchsorted(everything, hits[:, 0] & ~np.uint64(_NO_HIT))
    return everything[starts[:, None] + np.arange(count)]


@jax.jit(static_argnames="ranked")
def score_tiles(
    keys: UInt[Array, "tiles size width"], queries: UInt[Array, "queries width"], jobs: tuple, ranked: int
) -> tuple[Float[Array, "jobs height size"], Bool[Array, "jobs height size"]]:
    """Each job's scores, and which are above their query's floor and may be among the best `ranked`."""

    def one(job: tuple, keys: Array, queries: Array) -> tuple[Array, Array]:
        tile, filled, rows, floors = job
        scores = contract("qd,kd->qk", from_bits(queries[rows]), from_bits(keys[tile]))
        real = jnp.arange(keys.shape[1]) < filled
        above = real & (scores > floors[:, None])
        if ranked:
            groups = 1 << math.ceil(math.log2(2 * ranked))
            maxima = jnp.where(real, scores, -jnp.inf).reshape(len(rows), -1, groups).max(1)
            above &= scores >= lax.top_k(maxima, ranked)[0][:, -1:]
        return scores, above

    return map_items(one, jobs, "tiles", keys, queries)
