"""Tells which texts are like a classifier's labelled ones, so that its validation score holds for them.

The space is a frozen sentence encoder's, since fine-tuning folds a classifier's own vectors towards its two
labels. The region is a flat subspace rather than a set of nearest texts, whose vectors could give them away.
"""

import dataclasses
import json
import math
from pathlib import Path
from typing import Any, Self

import numpy as np
from jaxtyping import Bool, Float

from sibe_jax.core.classifier.sentence_encoder import SentenceEncoder
from sibe_jax.core.vectors import in_parts, principal_axes, unit_rows
from sibe_jax.errors import InputError
from sibe_jax.parallel.threads import single_threaded_blas

# Beside the weights of a classifier that sibe trained.
FAMILIAR_FILE = "sibe_familiar.json"
# More labelled texts than this draw the same region.
ENOUGH_TEXTS = 1000
_FORMAT = 1
# Of new texts from the labelled file's own source.
_UNFAMILIAR_SHARE = 0.05
_MOST_AXES = 8
# With fewer, an axis could point at a single text and give it away.
_TEXTS_PER_AXIS = 50
_FOLDS = 10


@dataclasses.dataclass(frozen=True)
class Region:
    """All that lies within `radius` of a flat subspace. Every number in it is a summary of many texts."""

    mean: Float[np.ndarray, " width"]
    axes: Float[np.ndarray, "axes width"]
    radius: float = math.inf

    @classmethod
    def around(cls, vectors: Float[np.ndarray, "texts width"]) -> "Region":
        """Returns the region that holds 95% of further texts from the source of these, given in any order."""
        axes = min(len(vectors) // _TEXTS_PER_AXIS, _MOST_AXES, vectors.shape[1] // 2)

        def fitted(rows: Float[np.ndarray, "rows width"]) -> Region:
            rows = unit_rows(rows.astype(np.float64))
            return cls(rows.mean(0), principal_axes(rows - rows.mean(0))[1][:, :axes].T)

        # A text lies nearer to a subspace that it helped to fit, so each is measured while left out.
        folds = np.random.default_rng(0).permutation(len(vectors)) % _FOLDS
        with single_threaded_blas():
            distances = [fitted(vectors[folds != i]).distances(vectors[folds == i]) for i in np.unique(folds)]
            radius = np.quantile(np.concatenate(distances), 1 - _UNFAMILIAR_SHARE, method="weibull")
            return dataclasses.replace(fitted(vectors), radius=float(radius))

    def distances(self, vectors: Float[np.ndarray, "texts width"]) -> Float[np.ndarray, " texts"]:
        """Returns how far from the subspace each vector is, once scaled to length 1."""
        squares = np.empty(len(vectors))
        for rows in in_parts(len(vectors)):
            centred = unit_rows(vectors[rows].astype(np.float64)) - self.mean
            squares[rows] = np.sum(centred**2, axis=1) - np.sum((centred @ self.axes.T) ** 2, axis=1)
        return np.sqrt(np.maximum(squares, 0))

    def holds(self, vectors: Float[np.ndarray, "texts width"]) -> Bool[np.ndarray, " texts"]:
        return self.distances(vectors) <= self.radius


@dataclasses.dataclass(frozen=True)
class Familiar:
    """The region of a classifier's labelled texts, and whose vectors it is drawn in."""

    region: Region
    encoder: SentenceEncoder

    def to_record(self) -> dict[str, Any]:
        region = {"mean": self.region.mean.tolist(), "axes": self.region.axes.tolist()}
        return {"format": _FORMAT, "encoder": vars(self.encoder), "radius": self.region.radius, **region}

    def save(self, classifier: Path) -> None:
        (classifier / FAMILIAR_FILE).write_text(json.dumps(self.to_record()) + "\n", encoding="utf-8")

    @classmethod
    def load(cls, classifier: Path) -> Self | None:
        """Returns what the classifier's folder carries, or None if it carries nothing."""
        if not (path := classifier / FAMILIAR_FILE).is_file():
            return None
        try:
            record = json.loads(path.read_text(encoding="utf-8"))
            if record["format"] != _FORMAT:
                raise InputError(f"{path} has format {record['format']}: upgrade sibe-jax to read it.")
            mean = np.array(record["mean"], np.float64)
            axes = np.array(record["axes"], np.float64).reshape(-1, len(mean))
            return cls(Region(mean, axes, float(record["radius"])), SentenceEncoder(**record["encoder"]))
        except InputError:
            raise
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(f"{path} is damaged: copy the classifier again, or delete that file.") from error
