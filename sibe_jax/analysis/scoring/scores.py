"""Scores of a partition, and of the space that it came from."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Float, Int
from scipy.stats import spearmanr
from sklearn.metrics import adjusted_rand_score, normalized_mutual_info_score

from sibe_jax.analysis.keywords import tokenize, top_keywords
from sibe_jax.analysis.scoring import probes
from sibe_jax.analysis.scoring.coherence import coherence, keyword_diversity
from sibe_jax.core.archetypes.space import Space
from sibe_jax.core.vectors import centroids, in_parts, renumber, squared_distances


@dataclasses.dataclass(frozen=True)
class Undefined:
    reason: str


Scores = dict[str, float | Undefined]


def to_json(scores: Scores) -> dict[str, Any]:
    """Undefined scores become null, with their reasons under `undefined`."""
    reasons = {name: score.reason for name, score in scores.items() if isinstance(score, Undefined)}
    return {**scores, **dict.fromkeys(reasons), "undefined": reasons}


def davies_bouldin(points: Float[np.ndarray, "points width"], labels: Int[np.ndarray, " points"]) -> float:
    """scikit-learn's index, without its loop over clusters."""
    centres = centroids(points, labels)
    radii = [np.linalg.norm(points[rows] - centres[labels[rows]], axis=1) for rows in in_parts(len(points))]
    spread = np.bincount(labels, np.concatenate(radii)) / np.bincount(labels)
    centres = centres - centres.mean(0, dtype=np.float64)
    gaps = np.sqrt(squared_distances(centres, centres))
    gaps[(gaps == 0) | np.eye(len(gaps), dtype=bool)] = np.inf
    return float(((spread + spread[:, None]) / gaps).max(1).mean())


class Scorer:
    """Scores for one corpus. Each distinct text counts once, except in `largest_share`."""

    def __init__(
        self,
        texts: Sequence[str] | None,
        counts: Int[np.ndarray, " texts"],
        common: Float[np.ndarray, "texts width"] | None,
        beliefs: Int[np.ndarray, " texts"] | None,
        groups: Int[np.ndarray, " texts"] | None,
        seed: int,
    ) -> None:
        """`common` is the one space in which all methods are also judged. A group of -1 is unknown."""
        self.counts, self.beliefs, self.groups = counts, beliefs, groups
        self._tokens = None if texts is None else tokenize(texts)
        self._common, self._seed = common, seed

    @functools.cached_property
    def common(self) -> Space | None:
        return None if self._common is None else self.space(self._common)

    def space(self, points: Float[np.ndarray, "texts width"]) -> Space:
        return Space(points, self._seed)

    def keywords(self, labels: Int[np.ndarray, " texts"], count: int) -> list[list[str]]:
        if self._tokens is None:
            return [[] for _ in range(labels.max() + 1)]
        return top_keywords(self._tokens, labels, count)

    def leakage(self, space: Space, prefix: str) -> Scores:
        names = (f"{prefix}_belief_auc_linear", f"{prefix}_belief_auc_neighbours")
        if self.beliefs is None or np.bincount(self.beliefs[space.sample], minlength=2).min() < probes.FOLDS:
            return dict.fromkeys(names, Undefined(f"one label has fewer than {probes.FOLDS} texts"))
        values = (
            probes.linear_probe(space, self.beliefs, self._seed),
            probes.neighbour_probe(space, self.beliefs),
        )
        return dict(zip(names, values, strict=True))

    def partition(self, labels: Int[np.ndarray, " texts"], own: Space, keyword_count: int) -> Scores:
        """Texts labelled -1 are left out of keywords and geometry, and are one cluster in NMI and ARI."""
        assigned = labels >= 0
        sizes = np.bincount(labels[assigned], self.counts[assigned], 1)
        scores: Scores = {
            "k": int(labels.max()) + 1,
            "largest_share": float(sizes.max() / self.counts.sum()),
            "unassigned_share": float(1 - sizes.sum() / self.counts.sum()),
            **self.topics(self.keywords(labels, keyword_count)),
        }
        if len(own.sample) < len(labels):
            scores["sampled_texts"] = len(own.sample)
        for prefix, space in (("", own), ("common_", self.common)):
            if space is not None:
                scores |= {prefix + name: x for name, x in _geometry(space, labels, scores["c_v"]).items()}
        if self.common is not None:
            scores["detail_kept"] = _detail_kept(own, self.common, labels, self._seed)
        if self.beliefs is not None:
            scores["nmi_belief"] = normalized_mutual_info_score(self.beliefs, labels)
            if not np.ptp(self.beliefs):
                scores["nmi_belief"] = Undefined("every text has the same label")
        if self.groups is not None:
            known = self.groups >= 0
            scores["nmi_groups"] = normalized_mutual_info_score(self.groups[known], labels[known])
            scores["ari_groups"] = adjusted_rand_score(self.groups[known], labels[known])
        return scores

    def topics(self, keywords: list[list[str]]) -> Scores:
        each = None if self._tokens is None else coherence(self._tokens, keywords)
        if each is None or each.c_v.count(None) == len(keywords):
            reason = "no texts were given" if each is None else "no archetype has two keywords"
            return dict.fromkeys(("c_v", "npmi", "keyword_diversity"), Undefined(reason))
        return {
            "c_v": float(np.mean([score for score in each.c_v if score is not None])),
            "npmi": float(np.mean([score for score in each.npmi if score is not None])),
            "keyword_diversity": keyword_diversity(keywords) or 0.0,
            "archetypes_without_coherence": each.c_v.count(None),
        }


def _geometry(space: Space, labels: Int[np.ndarray, " texts"], c_v: float | Undefined) -> Scores:
    if labels.max() < 1:
        return dict.fromkeys(("silhouette", "dbi", "cdbi"), Undefined("there are fewer than two archetypes"))
    assigned = slice(None) if labels.min() >= 0 else labels >= 0
    dbi = davies_bouldin(space.points[assigned], renumber(labels[assigned]))
    # Eq. 11.
    cdbi = c_v if isinstance(c_v, Undefined) else dbi / c_v if c_v > 0 else Undefined("c_v is not positive")
    return {"silhouette": space.silhouettes([labels])[0], "dbi": dbi, "cdbi": cdbi}


def _detail_kept(
    own: Space, common: Space, labels: Int[np.ndarray, " texts"], seed: int
) -> float | Undefined:
    """Rank correlation of distances in the two spaces, over random pairs inside an archetype."""
    labels = labels[own.sample]
    order = np.argsort(labels + np.random.default_rng(seed).random(len(labels)))
    a, b = order[:-1], order[1:]
    inside = (labels[a] == labels[b]) & (labels[a] >= 0)
    distances = [space.distances[a[inside], b[inside]] for space in (own, common)]
    if inside.sum() < 3 or not all(np.ptp(each) for each in distances):
        return Undefined("distances inside archetypes don't vary")
    return float(spearmanr(*distances).statistic)
