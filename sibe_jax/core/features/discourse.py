"""The seven discourse features of each text."""

from collections.abc import Callable, Sequence

import numpy as np
from jaxtyping import Float

from sibe_jax.core.encoders.hub import find_checkpoint
from sibe_jax.core.features import affect
from sibe_jax.core.features.lexical import lexical_features
from sibe_jax.settings import EmbedSettings

FEATURES = ("modality", "agency", "sentiment", *affect.EMOTIONS)
# A model's "vectors" or "logits" for the texts, given its name and the most tokens to read.
Encode = Callable[[str, int, str], Float[np.ndarray, "texts outputs"]]


def feature_names(settings: EmbedSettings) -> tuple[str, ...]:
    """None at a weight of 0, which spares a corpus that isn't English the English models' passes."""
    return FEATURES if settings.feature_weight else ()


def discourse_features(
    texts: Sequence[str], settings: EmbedSettings, encode: Encode
) -> Float[np.ndarray, "texts features"]:
    if not feature_names(settings):
        return np.zeros((len(texts), 0), np.float32)
    parts = []
    for (name, wanted), request in zip(affect.sources(settings), affect.passes(settings), strict=True):
        outputs = encode(*request)[: len(texts)]
        if name:
            parts.append(affect.classifier_probabilities(find_checkpoint(name), outputs, wanted))
        else:
            heads = affect.head_probabilities(outputs)
            parts.append(heads[:, [affect.HEAD_OUTPUTS.index(label) for label in wanted]])
    (positive, negative), emotions = parts[0].T, parts[1]
    return np.column_stack([lexical_features(texts), positive - negative, emotions]).astype(np.float32)
