"""The paper's Table 5, automatically: which reference narratives have an archetype."""

import dataclasses
from pathlib import Path

import numpy as np
from jaxtyping import Float, Int
from scipy.optimize import linear_sum_assignment

from sibe_jax.core.vectors import centroids, unit_rows

PAPER_NARRATIVES = Path(__file__).with_name("paper_narratives.csv")
LEAST_SIMILARITY = 0.4
# Over the whole corpus's similarity, or a random partition would match whatever the corpus is about.
LEAST_GAIN = 0.05


@dataclasses.dataclass(frozen=True)
class Match:
    narrative: int
    archetype: int
    similarity: float


def match_narratives(
    descriptions: Float[np.ndarray, "narratives width"],
    vectors: Float[np.ndarray, "texts width"],
    labels: Int[np.ndarray, " texts"],
) -> list[Match]:
    """One to one, by the cosine of a description and an archetype's mean sentence vector."""
    descriptions, vectors = unit_rows(descriptions), unit_rows(vectors)
    cosines = descriptions @ unit_rows(centroids(vectors[labels >= 0], labels[labels >= 0])).T
    background = descriptions @ unit_rows(vectors.mean(0, keepdims=True)).T
    allowed = (cosines >= LEAST_SIMILARITY) & (cosines >= background + LEAST_GAIN)
    pairs = zip(*linear_sum_assignment(np.where(allowed, cosines, 0), maximize=True), strict=True)
    return [Match(int(a), int(b), float(cosines[a, b])) for a, b in pairs if allowed[a, b]]
