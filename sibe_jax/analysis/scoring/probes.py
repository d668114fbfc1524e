"""How well belief can be read from a space, as an AUC: 0.5 is not at all, and 1 is perfectly."""

import warnings

import numpy as np
from jaxtyping import Int
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import StratifiedKFold

from sibe_jax.core.archetypes.space import Space

FOLDS = 5
NEIGHBOURS = 15
_ROWS_AT_ONCE = 256


def linear_probe(space: Space, beliefs: Int[np.ndarray, " points"], seed: int) -> float:
    """Logistic regression on standardised coordinates, cross-validated."""
    x, y = space.points[space.sample].astype(np.float64), beliefs[space.sample]
    x = (x - x.mean(0)) / np.maximum(x.std(0), 1e-12)
    scores = []
    with warnings.catch_warnings():
        # The ranking settles long before the coefficients do.
        warnings.simplefilter("ignore", ConvergenceWarning)
        for train, test in StratifiedKFold(FOLDS, shuffle=True, random_state=seed).split(x, y):
            model = LogisticRegression(solver="newton-cholesky", max_iter=10).fit(x[train], y[train])
            scores.append(roc_auc_score(y[test], model.decision_function(x[test])))
    return float(np.mean(scores))


def neighbour_probe(space: Space, beliefs: Int[np.ndarray, " points"]) -> float:
    """The vote of each point's nearest other points."""
    y, votes = beliefs[space.sample], []
    count = min(NEIGHBOURS, len(y) // 2)
    # Copies of a point tie; a fixed jitter keeps the texts' alphabetical order from breaking the ties.
    jitter = np.random.default_rng(0).random(len(y), np.float32) * 1e-9
    for first in range(0, len(y), _ROWS_AT_ONCE):
        distances = space.distances[first : first + _ROWS_AT_ONCE] + jitter
        np.fill_diagonal(distances[:, first:], np.inf)
        near = distances <= np.partition(distances, count - 1, axis=1)[:, count - 1, None]
        votes.append(np.count_nonzero(near & (y == 1), axis=1) / np.count_nonzero(near, axis=1))
    return float(roc_auc_score(y, np.concatenate(votes)))
