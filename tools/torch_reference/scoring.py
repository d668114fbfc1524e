"""A run's scores, with scikit-learn."""

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import (
    davies_bouldin_score,
    normalized_mutual_info_score,
    roc_auc_score,
    silhouette_score,
)
from sklearn.model_selection import StratifiedKFold, cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sibe_jax.analysis.keywords import Tokens, top_keywords
from sibe_jax.analysis.scoring.coherence import coherence
from sibe_jax.core.archetypes.space import EXACT_POINTS
from tools.torch_reference.clustering import Labels, Points


def partition_scores(labels: Labels, own: Points, common: Points, beliefs: Labels) -> dict[str, float]:
    scores = {"k": int(labels.max()) + 1, "nmi_belief": float(normalized_mutual_info_score(beliefs, labels))}
    if labels.max() > 0:
        sample = _sample(len(labels))
        for prefix, points in (("", own), ("common_", common)):
            scores[prefix + "silhouette"] = float(silhouette_score(points[sample], labels[sample]))
            scores[prefix + "dbi"] = float(davies_bouldin_score(points, labels))
    return scores


def leakage(points: Points, beliefs: Labels, prefix: str, seed: int = 0) -> dict[str, float]:
    """The AUC of a linear and of a 15-nearest-neighbour probe for belief."""
    x, y = points[_sample(len(points))], beliefs[_sample(len(points))]
    if np.bincount(y, minlength=2).min() < 5:
        return {}
    linear = make_pipeline(StandardScaler(), LogisticRegression())
    folds = StratifiedKFold(5, shuffle=True, random_state=seed)
    # With no queries, each point is voted on by the others.
    votes = KNeighborsClassifier(min(15, len(y) // 2)).fit(x, y).predict_proba(None)[:, 1]
    return {
        f"{prefix}_belief_auc_linear": float(
            cross_val_score(linear, x, y, cv=folds, scoring="roc_auc").mean()
        ),
        f"{prefix}_belief_auc_neighbours": float(roc_auc_score(y, votes)),
    }


def topics(tokens: Tokens, labels: Labels, count: int) -> tuple[list[list[str]], dict[str, float]]:
    """Keywords and their coherence. These are sibe_jax's own: no neural network is involved."""
    keywords = top_keywords(tokens, labels, count)
    each = coherence(tokens, keywords)
    named = {"c_v": each.c_v, "npmi": each.npmi}
    return keywords, {name: float(np.nanmean(np.array(scores, float))) for name, scores in named.items()}


def _sample(count: int) -> Labels:
    """As many points as sibe_jax scores, so that both do the same work."""
    return np.sort(np.random.default_rng(0).permutation(count)[:EXACT_POINTS])
