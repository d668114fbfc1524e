"""The two labels: what they mean, and which of a classifier's outputs is which."""

import numpy as np
from jaxtyping import Float, Int

from sibe_jax.core.encoders.hub import Checkpoint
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
