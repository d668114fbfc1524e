"""Makes a classifier's probabilities mean what they say, and measures how far they do."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

# Standard deviations of the priors on the log slope and on the shift, which a handful of texts can't outvote.
_PRIOR_SPREADS = np.array([1.0, 0.5])
_BINS = 10


class Calibration(NamedTuple):
    """Platt scaling of the log-odds. The default changes nothing."""

    slope: float = 1.0
    shift: float = 0.0

    def __call__(self, logits: Float[np.ndarray, "*texts 2"]) -> Float[np.ndarray, "*texts 2"]:
        return self.slope * logits + [0, self.shift]


def log_loss(labels: Float[np.ndarray, " texts"], logits: Float[np.ndarray, "texts 2"]) -> float:
    odds = logits[:, 1] - logits[:, 0]
    return float(np.mean(np.logaddexp(0, odds) - labels * odds))


def fit_calibration(
    labels: Float[np.ndarray, " texts"], logits: Float[np.ndarray, "texts 2"], shifted: bool = True
) -> Calibration:
    """A head with no bias can't be `shifted`."""
    from scipy.optimize import minimize

    def of(point: np.ndarray) -> Calibration:
        return Calibration(float(np.exp(point[0])), float(point[1]) * shifted)

    def cost(point: np.ndarray) -> float:
        return log_loss(labels, of(point)(logits)) + np.sum((point / _PRIOR_SPREADS) ** 2) / (2 * len(labels))

    return of(minimize(cost, np.zeros(2), bounds=[(-10, 10)] * 2).x)


def calibration_error(labels: Int[np.ndarray, " texts"], probabilities: Float[np.ndarray, " texts"]) -> float:
    """The mean gap between probability and frequency, in ten bins of equal width."""
    bins = np.minimum(probabilities * _BINS, _BINS - 1).astype(int)
    return float(np.abs(np.bincount(bins, probabilities - labels)).sum() / len(labels))
