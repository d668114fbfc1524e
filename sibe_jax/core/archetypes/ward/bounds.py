"""Squared distances by one matmul, lowered by more than rounding can have raised them."""

import numpy as np
from jaxtyping import Float

from sibe_jax.core.archetypes.ward.clusters import squares

# The share of a squared distance given up to cover the rounding of the centres themselves.
_CENTRE_SHARE = 1e-5


def rounding(width: int, dtype: np.dtype) -> float:
    """The matmul's error is at most this times |x|² + |y|², in any order of summation."""
    return 2 * (width + 4) * float(np.finfo(dtype).eps)


def margin(width: int, dtype: np.dtype) -> float:
    """A cost from the matmul, divided by this, is no more than the true cost."""
    return 1 + 2 * (_CENTRE_SHARE + rounding(width, dtype))


def blur(centres: Float[np.ndarray, "rows width"], dtype: np.dtype) -> Float[np.ndarray, " rows"]:
    """What a squared distance must also give up: for a centre's last digit, and for underflow."""
    last_digit = squares(centres) * (np.finfo(np.float64).eps ** 2 / _CENTRE_SHARE)
    return (last_digit + 2.0**20 * float(np.finfo(dtype).tiny)).astype(dtype)


def query_rows(
    centres: Float[np.ndarray, "rows width"],
    origin: Float[np.ndarray, " width"],
    blurs: Float[np.ndarray, " rows"],
) -> Float[np.ndarray, "rows columns"]:
    """x, |x|², 1 and a spare 0, in the type of `blurs`. They are as exact as the origin is near."""
    width = len(origin)
    rows = np.empty((len(centres), width + 3), blurs.dtype)
    rows[:, :width] = x = (centres - origin).astype(blurs.dtype, copy=False)
    rows[:, width] = squares(x) * (1 - rounding(width, blurs.dtype)) - blurs
    rows[:, width + 1], rows[:, width + 2] = 1, 0
    return rows


def key_columns(
    rows: Float[np.ndarray, "rows columns"], sizes: Float[np.ndarray, " rows"]
) -> Float[np.ndarray, "columns rows"]:
    """-2y, 1, |y|² and 1/size, from the same clusters' `query_rows`."""
    columns = np.empty(rows.shape[::-1], rows.dtype)
    np.multiply(rows.T[:-3], -2, out=columns[:-3])
    columns[-3], columns[-2], columns[-1] = 1, rows[:, -3], 1 / sizes
    return columns
