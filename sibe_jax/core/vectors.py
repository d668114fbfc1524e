"""Small operations on rows of vectors, on the host."""

import numpy as np
from jaxtyping import Float, Int, Real
from scipy import sparse

from sibe_jax.parallel.threads import slices

_ROWS_AT_ONCE = 16384


def in_parts(count: int) -> list[slice]:
    """Slices of rows, few enough at once that temporaries stay small."""
    return slices(count, _ROWS_AT_ONCE)


def unit_rows(x: Float[np.ndarray, "rows width"]) -> Float[np.ndarray, "rows width"]:
    return x / np.maximum(np.linalg.norm(x, axis=1, keepdims=True), 1e-12)


def first_equal_rows(points: Real[np.ndarray, "points width"]) -> Int[np.ndarray, " points"]:
    """The first row that equals each row. Rows sort far quicker as bytes; adding 0 turns -0 into 0."""
    rows = np.add(points, 0, order="C").view(f"V{points.shape[1] * points.itemsize}").ravel()
    _, first, inverse = np.unique(rows, return_index=True, return_inverse=True)
    return first[inverse]


def gram(x: Float[np.ndarray, "rows width"]) -> Float[np.ndarray, "width width"]:
    """xᵀx in float64, without a float64 copy of x."""
    total = np.zeros((x.shape[1], x.shape[1]))
    for rows in in_parts(len(x)):
        part = x[rows].astype(np.float64)
        total += part.T @ part
    return total


def principal_axes(
    x: Float[np.ndarray, "rows width"],
) -> tuple[Float[np.ndarray, " width"], Float[np.ndarray, "width width"]]:
    """The sum of squares along each axis through the origin, largest first, and the axes as columns."""
    squares, axes = np.linalg.eigh(gram(x))
    # An axis's sign is arbitrary, and would otherwise depend on the linear algebra library.
    axes *= np.sign(axes[np.abs(axes).argmax(0), np.arange(len(axes))])
    return np.maximum(squares[::-1], 0), axes[:, ::-1]


def membership(labels: Int[np.ndarray, " rows"], dtype: np.dtype) -> sparse.csc_array:
    """Groups by rows: 1 where the row is in the group."""
    return sparse.csc_array((np.ones(len(labels), dtype), labels, np.arange(len(labels) + 1)))


def centroids(
    x: Float[np.ndarray, "rows width"], labels: Int[np.ndarray, " rows"]
) -> Float[np.ndarray, "k width"]:
    return membership(labels, x.dtype) @ x / np.bincount(labels)[:, None].astype(x.dtype)


def squared_distances(
    a: Float[np.ndarray, "m width"], b: Float[np.ndarray, "n width"]
) -> Float[np.ndarray, "m n"]:
    """By one matmul, so only as exact as the rows are near the origin."""
    left = np.column_stack([-2 * a, (a * a).sum(1), np.ones(len(a), a.dtype)])
    right = np.column_stack([b, np.ones(len(b), b.dtype), (b * b).sum(1)])
    squares = left @ right.T
    return np.maximum(squares, 0, out=squares)


def renumber(labels: Int[np.ndarray, " rows"]) -> Int[np.ndarray, " rows"]:
    """Non-negative labels as 0..k-1, in the same order."""
    return (np.cumsum(np.bincount(labels) > 0) - 1)[labels]
