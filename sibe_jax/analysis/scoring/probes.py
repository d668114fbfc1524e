"""How well belief can be read from a space, as an AUC: 0.5 is not at all, and 1 is perfectly."""

import warnings

import numpy as np
import sklearn
from jaxtyping import Float, Int
from scipy.stats import rankdata
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold

from sibe_jax.core.archetypes.space import Space
from sibe_jax.parallel.threads import slices

FOLDS = 5
NEIGHBOURS = 15
_ROWS_AT_ONCE = 128
# A row's distances are dealt into this many groups, whose minima bound its nearest ones.
_GROUPS = 256


def linear_probe(space: Space, beliefs: Int[np.ndarray, " points"], seed: int) -> float:
    """Logistic regression on standardised coordinates, cross-validated."""
    x, y = space.points[space.sample].astype(np.float64), beliefs[space.sample]
    x = (x - x.mean(0)) / np.maximum(x.std(0), 1e-12)
    scores = []
    with (
        warnings.catch_warnings(),
        sklearn.config_context(assume_finite=True, skip_parameter_validation=True),
    ):
        # The ranking settles long before the coefficients do.
        warnings.simplefilter("ignore", ConvergenceWarning)
        for train, test in StratifiedKFold(FOLDS, shuffle=True, random_state=seed).split(x, y):
            model = LogisticRegression(solver="newton-cholesky", max_iter=10).fit(x[train], y[train])
            scores.append(_auc(y[test], x[test] @ model.coef_[0]))
    return float(np.mean(scores))


def neighbour_probe(space: Space, beliefs: Int[np.ndarray, " points"]) -> float:
    """The vote of each point's nearest other points."""
    y, votes = beliefs[space.sample], []
    count = min(NEIGHBOURS, len(y) // 2)
    # Copies of a point tie; a fixed jitter keeps the texts' alphabetical order from breaking the ties.
    jitter = np.random.default_rng(0).random(len(y), np.float32) * 1e-9
    for rows in slices(len(y), _ROWS_AT_ONCE):
        distances = space.distances[rows] + jitter
        np.fill_diagonal(distances[:, rows], np.inf)
        receivers, near = _nearest(distances, count)
        votes.append(np.bincount(receivers, y[near]) / np.bincount(receivers))
    return _auc(y, np.concatenate(votes))


def _nearest(distances: Float[np.ndarray, "rows points"], count: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns the row and column of each row's `count` smallest distances, and of any that tie with them.

    Taking minima is far quicker than ranking, and leaves only a few candidates to rank.
    """
    points = distances.shape[1]
    groups = min(_GROUPS, points)
    minima = distances[:, : points - points % groups].reshape(len(distances), -1, groups).min(1)
    bound = np.partition(minima, count - 1, axis=1)[:, count - 1, None]
    rows, columns = np.divmod(np.flatnonzero(distances <= bound), points)
    found, starts = distances[rows, columns], np.searchsorted(rows, np.arange(len(distances)))
    limits = found[np.lexsort((found, rows))[starts + count - 1]]
    kept = found <= limits[rows]
    return rows[kept], columns[kept]


def _auc(labels: Int[np.ndarray, " points"], scores: Float[np.ndarray, " points"]) -> float:
    """Mann and Whitney's U as a share of the pairs. scikit-learn's checks would outlast the probe."""
    ones = int(labels.sum())
    return float(
        (rankdata(scores)[labels == 1].sum() - ones * (ones + 1) / 2) / (ones * (len(labels) - ones))
    )
