"""Which of a classifier's two outputs means conspiratorial, and how well it is found."""

from typing import Any

import numpy as np
from jaxtyping import Float

from sibe_jax.encoders.hub import Checkpoint
from sibe_jax.errors import InputError

LABELS = ("other", "conspiratorial")
_POSITIVE_NAMES = {"conspiratorial", "conspiracy", "label_1", "1", "positive", "yes", "true"}


def positive_column(checkpoint: Checkpoint, positive_label: str | None) -> int:
    checkpoint.require_head()
    names = [name.casefold() for name in checkpoint.label_names]
    if len(names) != 2:
        raise InputError(f"Model {checkpoint.name} has {len(names)} labels; a belief classifier has two.")
    wanted = _POSITIVE_NAMES if positive_label is None else {positive_label.casefold()}
    columns = [column for column, name in enumerate(names) if name in wanted]
    if len(columns) != 1:
        raise InputError(
            f"Model {checkpoint.name} has the labels {' and '.join(checkpoint.label_names)}:"
            " name the conspiratorial one with --positive_label."
        )
    return columns[0]


def belief_probabilities(logits: Float[np.ndarray, "texts 2"], column: int) -> Float[np.ndarray, " texts"]:
    return np.exp(logits[:, column] - np.logaddexp(logits[:, 0], logits[:, 1]))


def confusion_scores(confusion: list[list[int]]) -> dict[str, Any]:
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
