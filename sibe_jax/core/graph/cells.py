"""Vectors laid out in tiles of similar ones, so that a query needs to score only some of the tiles."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, UInt
from scipy.cluster import hierarchy
from scipy.spatial.distance import squareform

from sibe_jax.core.vectors import centroids, renumber, squared_distances, unit_rows
from sibe_jax.parallel.mesh import fetch, mesh, place
from sibe_jax.parallel.precision import contract
from sibe_jax.parallel.spread import map_items

_CELLS_PER_TILE, _MOST_CELLS = 4, 6000
_SIGNPOSTS = 6
_TRAINING_PER_CELL, _TRAINING_ROUNDS = 24, 4
_ROWS = 512


@dataclasses.dataclass(frozen=True)
class Cells:
    keys: UInt[Array, "tiles size width"]
    # Padding has the id -1.
    ids: Int[np.ndarray, "tiles size"]
    # For each tile, the directions of its largest cells.
    signposts: Float[Array, "signposts tiles width"]

    def affinities(self, queries: Float[np.ndarray, "queries width"]) -> Float[np.ndarray, "queries tiles"]:
        """Each query's cosine with each tile's nearest signpost."""
        return _over_rows(_nearest_signpost, queries, self.signposts)


def place_bits(x: Float[np.ndarray, "*shape"]) -> UInt[Array, "*shape"]:
    """To take a few rows of a bfloat16 array, XLA:CPU converts all of it. It leaves integers alone."""
    return place(x.view(f"u{x.itemsize}"), "replicated")


def from_bits(x: UInt[Array, "*shape"]) -> Float[Array, "*shape"]:
    return jax.lax.bitcast_convert_type(x, jnp.bfloat16 if x.dtype == jnp.uint16 else jnp.float32)


def lay_out(
    x: Float[np.ndarray, "nodes width"], members: Int[np.ndarray, " members"], dtype: np.dtype, seed: int
) -> Cells:
    """Spherical k-means gives small cells, and Ward's tree of them puts similar cells side by side."""
    size = 256 if len(members) < 500_000 else 512
    count = min(max(len(members) * _CELLS_PER_TILE // size, 2), _MOST_CELLS)
    sample = x[np.random.default_rng(seed).permutation(members)[: count * _TRAINING_PER_CELL]]
    centres = sample[:count]

    def cells_of(points: np.ndarray) -> np.ndarray:
        # Empty cells are made up with copies, which keeps the compiled shape.
        padded = centres[np.arange(count).clip(max=len(centres) - 1)]
        return _over_rows(_nearest_centre, points, place(padded.astype(dtype), "replicated"))

    for _ in range(_TRAINING_ROUNDS):
        centres = unit_rows(centroids(sample, renumber(cells_of(sample))))
    parts = np.array_split(members, -(-len(members) // 32768))
    cell = _side_by_side(centres)[
        np.concatenate([cells_of(x[part]) for part in parts]).clip(max=len(centres) - 1)
    ]
    order, padding = np.argsort(cell, kind="stable"), (0, -len(members) % size)
    ids = np.pad(members[order], padding, constant_values=-1).reshape(-1, size)
    keys = np.zeros((*ids.shape, x.shape[1]), dtype)
    signposts = np.zeros((_SIGNPOSTS, len(ids), x.shape[1]), dtype)
    for tile, cells in enumerate(np.split(cell[order], range(size, len(members), size))):
        keys[tile, : len(cells)] = vectors = x[ids[tile, : len(cells)]]
        pieces = renumber(cells - cells[0])
        largest = np.resize(np.argsort(-np.bincount(pieces), kind="stable"), _SIGNPOSTS)
        signposts[:, tile] = unit_rows(centroids(vectors, pieces)[largest])
    return Cells(place_bits(keys), ids, place(signposts, "replicated"))


def _side_by_side(centres: Float[np.ndarray, "cells width"]) -> Int[np.ndarray, " cells"]:
    if len(centres) == 1:
        return np.zeros(1, np.int64)
    distances = np.sqrt(squareform(squared_distances(centres, centres), checks=False))
    return np.argsort(hierarchy.leaves_list(hierarchy.linkage(distances, "ward")))


def _over_rows(
    function: jax.stages.Wrapped, rows: Float[np.ndarray, "rows width"], table: Array
) -> np.ndarray:
    step, results = 8 * _ROWS * mesh().size, []
    for first in range(0, len(rows), step):
        part = rows[np.arange(first, first + step).clip(max=len(rows) - 1)]
        results.append(function(place(part.reshape(-1, _ROWS, part.shape[1]), "tiles"), table))
    return np.concatenate([each.reshape(step, *each.shape[2:]) for each in fetch(results)])[: len(rows)]


@jax.jit
def _nearest_centre(
    rows: Float[Array, "parts rows width"], centres: Float[Array, "cells width"]
) -> Int[Array, "parts rows"]:
    def some(rows: Array, centres: Array) -> Array:
        scores = contract("qd,cd->qc", rows.astype(centres.dtype), centres)
        # Two maxima are far quicker than one argmax.
        is_best = scores == scores.max(1, keepdims=True)
        return (is_best * np.arange(len(centres), dtype=np.float32)).max(1).astype(np.int32)

    return map_items(some, rows, "tiles", centres)


@jax.jit
def _nearest_signpost(
    rows: Float[Array, "parts rows width"], signposts: Float[Array, "signposts tiles width"]
) -> Float[Array, "parts rows tiles"]:
    def some(rows: Array, signposts: Array) -> Array:
        scores = contract("qd,cd->qc", rows.astype(signposts.dtype), signposts.reshape(-1, rows.shape[1]))
        return scores.reshape(len(rows), *signposts.shape[:2]).max(1)

    return map_items(some, rows, "tiles", signposts)
