"""Chooses k, merges similar clusters, and places messages among the archetypes."""

import dataclasses

import numpy as np
from jaxtyping import Float, Int

from sibe_jax.archetypes.hierarchy import Hierarchy, Labels
from sibe_jax.archetypes.space import silhouette
from sibe_jax.errors import InputError
from sibe_jax.graph.signed import Evidence
from sibe_jax.settings import ClusterSettings
from sibe_jax.vectors import centroids, membership, renumber, squared_distances, unit_rows

_TEXTS_PER_ARCHETYPE = 5
# Graph scores that differ by less than this are about equally good.
_NEAR_TIE = 2e-3


@dataclasses.dataclass(frozen=True)
class Partition:
    # Archetypes are numbered from the one with the most distinct texts.
    labels: Labels
    k_before_merging: int
    k_scores: dict[int, float]


def find_archetypes(
    embedding: Float[np.ndarray, "points width"],
    hierarchy: Hierarchy,
    settings: ClusterSettings,
    evidence: Evidence | None,
) -> Partition:
    if len(embedding) <= settings.k_min:
        raise InputError(f"cluster.k_min is {settings.k_min}, but there are only {len(embedding)} points.")
    k_max = max(settings.k_min, min(settings.k_max, len(embedding) // _TEXTS_PER_ARCHETYPE))
    cuts = hierarchy.cuts(settings.k_min, k_max, settings.refine)
    ks, scores = np.array(list(cuts)), _judge(cuts, hierarchy, settings, evidence)
    if settings.choose_k == "silhouette":
        k = ks[scores.argmax()]
    else:
        # On chat many k nearly tie, and the best jumps about between seeds; the middle of them doesn't.
        middle = np.average(np.log(ks), weights=np.exp((scores - scores.max()) / _NEAR_TIE))
        k = ks[np.abs(np.log(ks) - middle).argmin()]
    labels = merge_similar(embedding, cuts[k], settings.merge_threshold)
    by_size = np.argsort(np.argsort(-np.bincount(labels), kind="stable"))
    return Partition(by_size[labels], int(k), dict(zip(cuts, scores.tolist(), strict=True)))


def _judge(
    cuts: dict[int, Labels], hierarchy: Hierarchy, settings: ClusterSettings, evidence: Evidence | None
) -> Float[np.ndarray, " cuts"]:
    keys = {k: (settings.choose_k, hash(labels.tobytes())) for k, labels in cuts.items()}
    if new := {keys[k]: labels for k, labels in cuts.items() if keys[k] not in hierarchy.judged}:
        if settings.choose_k == "silhouette":
            scores = hierarchy.space.silhouettes(list(new.values()))
        else:
            assert evidence is not None
            scores = [_graph_score(labels, evidence) for labels in new.values()]
        hierarchy.judged.update(zip(new, scores, strict=True))
    return np.array([hierarchy.judged[key] for key in keys.values()])


def _graph_score(labels: Labels, evidence: Evidence) -> float:
    """Modularity times the inputs' cosine silhouette.

    Centred vectors put k clusters' centres at a cosine of -1/(k-1), which alone favours k = 2;
    the factor (k-1)/k takes that back.
    """
    sizes, x = np.bincount(labels), evidence.vectors
    distance_sums = sizes - x @ (membership(labels, x.dtype) @ x).T
    k = len(sizes)
    return max(silhouette(distance_sums, labels), 0) * (k - 1) / k * modularity(labels, evidence)


def modularity(labels: Labels, evidence: Evidence) -> float:
    """The share of edge weight inside clusters, less what chance would put there."""
    weights, sent_from, k = evidence.weights, labels[evidence.senders], labels.max() + 1
    received, sent = (
        np.bincount(labels, weights.sum(1), k),
        np.bincount(sent_from.ravel(), weights.ravel(), k),
    )
    inside = (weights * (sent_from == labels[:, None])).sum(dtype=np.float64)
    return float(inside / sent.sum() - received @ sent / sent.sum() ** 2)


def merge_similar(embedding: Float[np.ndarray, "points width"], labels: Labels, threshold: float) -> Labels:
    """Merges the two most similar centroids, again and again, while their cosine is above `threshold`."""
    while threshold < 1 and labels.max() > 0:
        directions = unit_rows(centroids(embedding, labels))
        cosines = directions @ directions.T
        np.fill_diagonal(cosines, -np.inf)
        a, b = np.unravel_index(cosines.argmax(), cosines.shape)
        if cosines[a, b] <= threshold:
            break
        labels = renumber(np.where(labels == b, a, labels))
    return labels


def margins(
    embedding: Float[np.ndarray, "points width"],
    centres: Float[np.ndarray, "clusters width"],
    labels: Labels,
    archetype_of: Int[np.ndarray, " clusters"] | None = None,
) -> Float[np.ndarray, " points"]:
    """From 1 at an archetype's centre to 0 on its border; negative where another centre is nearer.

    An archetype that a user merged keeps the centres of all its clusters.
    """
    distances = np.sqrt(squared_distances(embedding, centres))
    is_own = labels[:, None] == (np.arange(len(centres)) if archetype_of is None else archetype_of)
    own, other = (distances.min(1, initial=np.inf, where=side) for side in (is_own, ~is_own))
    return 2 / (1 + own / np.maximum(other, 1e-12)) - 1
