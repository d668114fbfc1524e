"""The two labels: what they mean, which output is which, and how well a classifier finds them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from sibe_jax.encoders.hub import Checkpoint
from sibe_jax.errors import InputError

LABELS = ("other", "conspiratorial")
# Beside the weights of a classifier that sibe trained.
VALIDATION_FILE = "sibe_validation.json"
# The paper's, for people and for language models alike.
DEFINITION = (
    'A conspiracy theory is "a narrative accusing agent(s) of specific actions serving secretive and'
    ' malevolent objectives" (Diab et al. 2024).\nCriticism, distrust or a false claim is not enough. Nor is'
    " reporting or mocking a theory."
)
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


def labels_of(probabilities: Float[np.ndarray, " texts"]) -> Int[np.ndarray, " texts"]:
    return (probabilities > 0.5).astype(np.int64)


def balanced_rows(labels: Int[np.ndarray, " texts"], count: int, seed: int) -> Int[np.ndarray, " drawn"]:
    """Half of each class, or all of one that has fewer, in a random order."""
    random = np.random.default_rng(seed)
    halves = [random.permutation(np.flatnonzero(labels == label))[: (count + label) // 2] for label in (0, 1)]
    return random.permutation(np.concatenate(halves))


def split(
    labels: Int[np.ndarray, " texts"], validation_share: float, seed: int
) -> tuple[Int[np.ndarray, " train"], Int[np.ndarray, " validation"]]:
    """Stratified, with both classes on both sides. The texts must be distinct."""
    random, held = np.random.default_rng(seed), np.zeros(len(labels), bool)
    for label in (0, 1):
        members = random.permutation(np.flatnonzero(labels == label))
        held[members[: np.clip(round(validation_share * len(members)), 1, len(members) - 1)]] = True
    return np.flatnonzero(~held), np.flatnonzero(held)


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
