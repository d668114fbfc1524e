"""How far apart two results are."""

import numpy as np
from jaxtyping import Float, Int
from sklearn.metrics import adjusted_rand_score

Ends = Int[np.ndarray, "2 edges"]


def relative_error(found: Float[np.ndarray, "..."], wanted: Float[np.ndarray, "..."]) -> float:
    """‖found - wanted‖ / ‖wanted‖. Only an exact zero matches a zero."""
    if np.shape(found) != np.shape(wanted):
        return np.inf
    gap = np.linalg.norm(np.subtract(found, wanted, dtype=np.float64))
    return float(gap) / max(float(np.linalg.norm(np.asarray(wanted, np.float64))), 1e-300)


def partition_gap(found: Int[np.ndarray, " points"], wanted: Int[np.ndarray, " points"]) -> float:
    return 1 - float(adjusted_rand_score(wanted, found))


def threshold_gap(
    cosines: Float[np.ndarray, "nodes nodes"], thresholds: list[float], found: Ends, wanted: Ends
) -> float:
    """How far from a threshold lies the farthest pair that only one side links.

    Rounding may put a pair on either side of a threshold, but only if it is within rounding of it.
    """
    disputed = np.setxor1d(*(np.ravel_multi_index(tuple(ends), cosines.shape) for ends in (found, wanted)))
    return float(np.abs(cosines.ravel()[disputed, None] - thresholds).min(1).max(initial=0))


def neighbour_gap(cosines: Float[np.ndarray, "nodes nodes"], found: Ends, wanted: Ends) -> float:
    """The largest difference in cosine between neighbours of the same rank: only ties may swap."""
    if not np.array_equal(found[1], wanted[1]):
        return np.inf
    return float(np.abs(cosines[tuple(found)] - cosines[tuple(wanted)]).max(initial=0))
