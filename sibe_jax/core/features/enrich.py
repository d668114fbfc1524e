"""The paper's discourse-belief vectors: encoder vectors and the seven features, centred, of length 1."""

import numpy as np
from jaxtyping import Float

from sibe_jax.core.vectors import unit_rows
from sibe_jax.settings import EmbedSettings


def join(
    vectors: Float[np.ndarray, "texts width"],
    features: Float[np.ndarray, "texts features"],
    settings: EmbedSettings,
) -> Float[np.ndarray, "texts joined"]:
    vectors = unit_rows(vectors) if settings.unit_length else vectors
    return np.hstack([vectors, settings.feature_weight * features], dtype=np.float32)


def enrich(
    joined: Float[np.ndarray, "texts joined"], mean: Float[np.ndarray, " joined"] | None = None
) -> tuple[Float[np.ndarray, "texts joined"], Float[np.ndarray, " joined"]]:
    """The vectors, and the mean that was taken off. New messages get the fitted messages' mean."""
    mean = joined.mean(0, dtype=np.float64).astype(joined.dtype) if mean is None else mean
    return unit_rows(joined - mean), mean
