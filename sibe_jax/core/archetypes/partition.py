"""Chooses k, merges similar clusters, and places messages among the archetypes."""

import dataclasses

import numpy as np
from jaxtyping import Float, Int

from sibe_jax.core.archetypes.hierarchy import Hierarchy, Labels
from sibe_jax.core.archetypes.space import point_silhouettes
from sibe_jax.core.graph.signed import Evidence
from sibe_jax.core.vectors import centroids, in_parts, membership, renumber, squared_distances, unit_rows
from sibe_jax.errors import InputError
from sibe_jax.settings import ClusterSettings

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
            scores = _graph_scores(list(new.values()), evidence)
        hierarchy.judged.update(zip(new, scores, strict=True))
    return np.array([hierarchy.judged[key] for key in keys.values()])


def _graph_scores(cuts: list[Labels], evidence: Evidence) -> list[float]:
    """Modularity times the inputs' cosine silhouette, both exact.

    Centred vectors put k clusters' centres at a cosine of -1/(k-1), which alone favours k = 2;
    the factor (k-1)/k takes that back.
    """
    x, sizes = evidence.vectors, [np.bincount(labels) for labels in cuts]
    ks, silhouettes = np.array(list(map(len, sizes))), np.zeros(len(cuts))
    totals = np.vstack([membership(labels, x.dtype) @ x for labels in cuts])
    for rows in in_parts(len(x)):
        for cut, cosines in enumerate(np.vsplit(totals @ x[rows].T, np.cumsum(ks)[:-1])):
            silhouettes[cut] += point_silhouettes(sizes[cut] - cosines.T, cuts[cut][rows], sizes[cut]).sum()
    return ((silhouettes / len(x)).clip(0) * (ks - 1) / ks * modularities(cuts, evidence)).tolist()


def modularities(cuts: list[Labels], evidence: Evidence) -> Float[np.ndarray, " cuts"]:
    """The share of edge weight inside clusters, less what chance would put there."""
    senders, weights, scores = evidence.senders, evidence.weights, []
    received, sent = weights.sum(1), np.bincount(senders.ravel(), weights.ravel(), len(senders))
    for labels in cuts:
        parts = (
            (weights[rows] * (labels[senders[rows]] == labels[rows, None])) for rows in in_parts(len(labels))
        )
        inside = sum(part.sum(dtype=np.float64) for part in parts)
        scores.append(inside - np.bincount(labels, received) @ np.bincount(labels, sent) / sent.sum())
    return np.array(scores) / sent.sum()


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
