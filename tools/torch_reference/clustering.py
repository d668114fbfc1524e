"""Stage 2(b) with SciPy and scikit-learn."""

import numpy as np
from jaxtyping import Float, Int
from scipy.cluster.hierarchy import fcluster, ward
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA
from sklearn.metrics import silhouette_score
from sklearn.metrics.pairwise import cosine_similarity, euclidean_distances

from sibe_jax.settings import ClusterSettings
from tools.torch_reference.graph import Edges

Points = Float[np.ndarray, "points width"]
Labels = Int[np.ndarray, " points"]


def cluster(persona: Points, settings: ClusterSettings, x: Points, edges: Edges) -> Labels:
    """`x` and `edges` are the graph's vectors and its edges of both signs, which may choose k."""
    s, points = settings, persona.astype(np.float64)
    if s.pca_variance < 1:
        points = PCA(s.pca_variance, svd_solver="full").fit_transform(points)
    tree, k_max = ward(points), max(s.k_min, min(s.k_max, len(points) // 5))
    if s.refine:
        cuts = _refined_cuts(points, fcluster(tree, max(k_max, min(60, len(points) // 3)), "maxclust") - 1)
        cuts = [labels for labels in cuts[::-1] if s.k_min <= labels.max() + 1 <= k_max]
    else:
        cuts = [fcluster(tree, k, "maxclust") - 1 for k in range(s.k_min, k_max + 1)]
    if s.choose_k == "silhouette":
        labels = max(cuts, key=lambda labels: silhouette_score(points, labels))
    else:
        labels = _choose_by_graph(cuts, x, edges)
    while s.merge_threshold < 1 and labels.max() > 0:
        cosines = np.triu(cosine_similarity(_centres(persona, labels)) + 2, 1) - 2
        if cosines.max() <= s.merge_threshold:
            break
        labels = _merge_best(labels, cosines)
    return labels


def _centres(points: Points, labels: Labels) -> Float[np.ndarray, "k width"]:
    return np.stack([points[labels == label].mean(0) for label in range(labels.max() + 1)])


def _merge_best(labels: Labels, scores: Float[np.ndarray, "k k"]) -> Labels:
    a, b = np.unravel_index(scores.argmax(), scores.shape)
    return np.unique(np.where(labels == b, a, labels), return_inverse=True)[1]


def _refined_cuts(points: Points, labels: Labels) -> list[Labels]:
    """Ward's last merges, with k-means after each."""
    cuts = []
    while labels.max() > 0:
        centres = _centres(points, labels)
        # scikit-learn assigns once more after its last iteration, so this is 30 assignments.
        labels = KMeans(len(centres), init=centres, max_iter=29, tol=0).fit_predict(points)
        cuts.append(labels)
        inverse = 1 / np.bincount(labels)
        costs = euclidean_distances(_centres(points, labels), squared=True) / (inverse + inverse[:, None])
        np.fill_diagonal(costs, np.inf)
        labels = _merge_best(labels, -costs)
    return cuts


def _choose_by_graph(cuts: list[Labels], x: Points, edges: Edges) -> Labels:
    """Scores cuts by modularity times cosine silhouette, and takes the middle of those that nearly tie."""
    (senders, receivers), weight = (array.cpu().numpy() for array in edges)
    distances, ks, scores = (1 - x @ x.T).clip(0), np.array([labels.max() + 1 for labels in cuts]), []
    np.fill_diagonal(distances, 0)
    for k, labels in zip(ks, cuts, strict=True):
        flow = np.bincount(labels[senders] * k + labels[receivers], weight, k * k).reshape(k, k)
        flow = flow / flow.sum()
        silhouette = max(silhouette_score(distances, labels, metric="precomputed"), 0)
        scores.append(silhouette * (k - 1) / k * (flow.trace() - flow.sum(0) @ flow.sum(1)))
    middle = np.average(np.log(ks), weights=np.exp((np.array(scores) - max(scores)) / 2e-3))
    return cuts[np.abs(np.log(ks) - middle).argmin()]
