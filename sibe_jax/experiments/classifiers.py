"""A classifier's scores with their intervals, and the floor that any model should clear."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from sibe_jax.core.classifier.calibration import calibration_error
from sibe_jax.core.classifier.labels import labels_of
from sibe_jax.core.classifier.scores import confusion_of, confusion_scores

SCORES = {"accuracy": "accuracy", "precision": "precision", "recall": "recall", "f1": "F1", "mcc": "MCC"}
_RESAMPLES, _LABEL_DRAWS = 2000, 200


def classifier_scores(
    labels: Int[np.ndarray, " texts"], probabilities: Float[np.ndarray, " texts"]
) -> dict[str, Any]:
    """Over the texts whose probability isn't NaN. Each score has a 95% bootstrap interval."""
    answered = ~np.isnan(probabilities)
    labels, probabilities = labels[answered], probabilities[answered]
    confusion = confusion_of(labels, labels_of(probabilities))
    # A Bayesian bootstrap. Half a text more in each cell keeps a small set with no errors from looking sure.
    draws = np.random.default_rng(0).dirichlet(np.ravel(confusion) + 0.5, _RESAMPLES) * 1e9
    found, resampled = (
        confusion_scores(confusion),
        list(map(confusion_scores, draws.reshape(-1, 2, 2).tolist())),
    )
    row: dict[str, Any] = {"scored_texts": len(labels)}
    for name in SCORES:
        low, high = np.quantile([each[name] for each in resampled], [0.025, 0.975]).tolist()
        row |= {
            name: found[name],
            f"{name}_low": min(low, found[name]),
            f"{name}_high": max(high, found[name]),
        }
    is_hard = np.isin(probabilities, (0, 1)).all()
    return row | {
        "calibration_error": None if is_hard else calibration_error(labels, probabilities),
        "calibration_error_by_chance": None if is_hard else _error_by_chance(probabilities),
    }


def _error_by_chance(probabilities: Float[np.ndarray, " texts"]) -> float:
    """The mean calibration error, were the labels drawn from these very probabilities."""
    random = np.random.default_rng(0)
    drawn = (random.binomial(1, probabilities) for _ in range(_LABEL_DRAWS))
    return float(np.mean([calibration_error(labels, probabilities) for labels in drawn]))


def fit_floor(texts: Sequence[str], labels: Int[np.ndarray, " texts"]) -> Any:
    """Logistic regression on the TF-IDF of words and of runs of letters, which suit any script."""
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline, make_union

    words = TfidfVectorizer(token_pattern=r"\w+|\S", ngram_range=(1, 2), sublinear_tf=True)
    letters = TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True)
    regression = LogisticRegression(alpha=0.1, class_weight="balanced", max_iter=1000)
    return make_pipeline(make_union(words, letters), regression).fit(texts, labels)
