"""The paper's discourse-belief vectors: encoder vectors and the seven features, centred, of length 1."""

import numpy as np
from jaxtyping import Float, Real

from sibe_jax.core.vectors import in_parts, unit_rows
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


def own_vectors(
    vectors: Real[np.ndarray, "texts width"],
    settings: EmbedSettings,
    mean: Float[np.ndarray, " width"] | None = None,
) -> tuple[Float[np.ndarray, "texts width"], Float[np.ndarray, " width"]]:
    """What `join` and `enrich` give with no features, for a user's vectors of any scale and number type."""

    def joined(rows: slice) -> Float[np.ndarray, "rows width"]:
        wide = vectors[rows].astype(np.float64)
        return _directions(wide) if settings.unit_length else wide

    parts = in_parts(len(vectors))
    if mean is None:
        mean = np.sum([(joined(rows) / len(vectors)).sum(0) for rows in parts], axis=0)
    centred = np.empty(vectors.shape, np.float32)
    for rows in parts:
        centred[rows] = _directions(joined(rows) - mean)
    return centred, mean


def _directions(x: Float[np.ndarray, "rows width"]) -> Float[np.ndarray, "rows width"]:
    """Rows of length 1, or of zeros. Dividing by the largest entry first keeps the squares in range."""
    largest = np.abs(x).max(1, keepdims=True)
    return unit_rows(x / np.where(largest > 0, largest, 1))
