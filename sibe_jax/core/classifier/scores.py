"""The confusion matrix, and the scores that follow from it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Int


def confusion_of(labels: Int[np.ndarray, " texts"], predicted: Int[np.ndarray, " texts"]) -> list[list[int]]:
    return np.bincount(2 * labels + predicted, minlength=4).reshape(2, 2).tolist()


def confusion_scores(confusion: Sequence[Sequence[float]]) -> dict[str, Any]:
    """For the conspiratorial class. A score whose denominator is zero is 0, as in scikit-learn."""
    (true_0, false_1), (false_0, true_1) = confusion
    margins = (true_1 + false_1) * (true_1 + false_0) * (true_0 + false_1) * (true_0 + false_0)
    return {
        "accuracy": (true_0 + true_1) / max(sum(map(sum, confusion)), 1),
        "precision": true_1 / max(true_1 + false_1, 1),
        "recall": true_1 / max(true_1 + false_0, 1),
        "f1": 2 * true_1 / max(2 * true_1 + false_1 + false_0, 1),
        "mcc": (true_1 * true_0 - false_1 * false_0) / max(margins, 1) ** 0.5,
        "confusion": [[true_0, false_1], [false_0, true_1]],
    }
