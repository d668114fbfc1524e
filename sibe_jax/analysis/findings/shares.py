"""Shares of messages, with 95% intervals."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Int
from numpy.typing import ArrayLike

_Z = 1.959963984540054


class Share(NamedTuple):
    share: float
    low: float
    high: float


def wilson(share: ArrayLike, size: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """Wilson's binomial interval. `size` may be fractional, and at 0 the interval is 0 to 1."""
    p, n = np.asarray(share, float), np.asarray(size, float)
    centre, half = n * p + _Z**2 / 2, _Z * np.sqrt(np.maximum(n * p * (1 - p), 0) + _Z**2 / 4)
    return np.clip((centre - half) / (n + _Z**2), 0, p), np.clip((centre + half) / (n + _Z**2), p, 1)


def binomial(positives: int, messages: int) -> Share:
    low, high = wilson(positives / messages, messages)
    return Share(positives / messages, float(low), float(high))


def error_range(share: float, copies: Int[np.ndarray, " texts"], confusion: Int[Any, "2 2"]) -> Share:
    """The true shares that give the classifier's `share`, if it errs no more often than was measured.

    The low end has all the false positives that the validation allows and no misses, and the high end
    the reverse. So it needs no rate to be equal across archetypes, and holds for a share below the
    false-positive rate, where solving for one true share (Rogan-Gladen) gives a negative one.
    """
    (true_0, false_1), (false_0, true_1) = np.asarray(confusion)
    false_rate = wilson(false_1 / max(true_0 + false_1, 1), true_0 + false_1)[1]
    recall = wilson(true_1 / max(false_0 + true_1, 1), false_0 + true_1)[0]
    # The classifier errs on all the copies of a text at once.
    least, most = wilson(share, copies.sum() ** 2 / np.square(copies, dtype=float).sum())
    low = (least - false_rate) / (1 - false_rate) if least > false_rate else 0
    return Share(share, float(low), float(most / recall if most < recall else 1))
