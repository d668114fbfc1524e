"""Means over seeds, with 95% intervals."""

import dataclasses
import itertools
from collections.abc import Sequence

import numpy as np
from jaxtyping import Int
from scipy import stats
from sklearn.metrics import adjusted_rand_score


@dataclasses.dataclass(frozen=True)
class Interval:
    mean: float
    # Student's t; None with one seed.
    half_width: float | None
    seeds: int
    tried: int


def interval(values: Sequence[float | None]) -> Interval | None:
    """Over the seeds whose score is defined."""
    known = [value for value in values if value is not None]
    if not known:
        return None
    half_width = float(stats.t.ppf(0.975, len(known) - 1) * stats.sem(known)) if len(known) > 1 else None
    return Interval(float(np.mean(known)), half_width, len(known), len(values))


def paired_difference(values: Sequence[float | None], baseline: Sequence[float | None]) -> Interval | None:
    """Each seed against the same seed, which takes out what the two runs share."""
    return interval(
        [None if a is None or b is None else a - b for a, b in zip(values, baseline, strict=True)]
    )


def agreement(partitions: Sequence[Int[np.ndarray, " texts"]]) -> float | None:
    """The mean adjusted Rand index over all pairs."""
    pairs = [adjusted_rand_score(a, b) for a, b in itertools.combinations(partitions, 2)]
    return float(np.mean(pairs)) if pairs else None
