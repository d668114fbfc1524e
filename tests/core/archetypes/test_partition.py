"""From an embedding to archetypes: PCA, cuts, k, merging and the table."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import pdist
from sklearn.cluster import AgglomerativeClustering
from sklearn.decomposition import PCA
from sklearn.metrics import adjusted_rand_score, pairwise_distances_argmin, silhouette_score

from sibe_jax import InputError, load_config
from sibe_jax.analysis.archetype_table import archetype_table
from sibe_jax.core.archetypes.hierarchy import Hierarchy, reduce
from sibe_jax.core.archetypes.partition import find_archetypes, margins, merge_similar
from sibe_jax.core.graph.build import build_graph, evidence_of
from sibe_jax.settings import ClusterSettings

CLOUD = np.random.default_rng(0).normal(5, np.linspace(0.5, 2, 10), (200, 10))


def at_angles(*degrees):
    return np.column_stack([np.cos(np.radians(degrees)), np.sin(np.radians(degrees))])


def archetypes(points, settings, evidence=None):
    return find_archetypes(points, Hierarchy(points, settings.pca_variance, 0), settings, evidence)


@pytest.mark.parametrize("variance", [0.01, 0.6, 0.99])
def test_pca_matches_scikit_learn(variance):
    found, expected = reduce(CLOUD, variance), PCA(variance, svd_solver="full").fit_transform(CLOUD)
    assert found.shape == expected.shape
    assert_allclose(pdist(found), pdist(expected), atol=1e-9)


def test_the_papers_clustering_matches_scikit_learn():
    found = archetypes(CLOUD, ClusterSettings(k_max=9, merge_threshold=1))
    reduced = PCA(0.6, svd_solver="full").fit_transform(CLOUD)
    cuts = {k: AgglomerativeClustering(k).fit_predict(reduced) for k in range(2, 10)}
    scores = {k: silhouette_score(reduced, labels) for k, labels in cuts.items()}
    assert found.k_scores == pytest.approx(scores, abs=1e-5)
    assert adjusted_rand_score(found.labels, cuts[max(scores, key=scores.get)]) == 1
    assert (np.diff(np.bincount(found.labels)) <= 0).all()


def test_refined_cuts_leave_each_point_at_its_nearest_centre():
    cuts = Hierarchy(CLOUD, 1, 0).cuts(3, 8, refine=True)
    assert list(cuts) == [3, 4, 5, 6, 7, 8]
    for k, labels in cuts.items():
        assert_array_equal(
            pairwise_distances_argmin(CLOUD, [CLOUD[labels == c].mean(0) for c in range(k)]), labels
        )


@pytest.mark.parametrize("groups", [2, 5, 12])
def test_the_default_recipe_finds_plain_groups(groups):
    config, random = load_config("default"), np.random.default_rng(0)
    truth = np.arange(60 * groups) % groups
    x = np.eye(32)[truth] + random.normal(0, 0.08, (len(truth), 32))
    x -= x.mean(0)
    x = (x / np.linalg.norm(x, axis=1, keepdims=True)).astype(np.float32)
    graph, _ = build_graph(x, random.integers(0, 2, len(x)), config.graph, config.gnn.weighted)
    assert adjusted_rand_score(archetypes(x, config.cluster, evidence_of(graph, x)).labels, truth) == 1


@pytest.mark.parametrize("refine", [False, True])
@pytest.mark.parametrize("distinct", [1, 2])
def test_a_collapsed_embedding_gives_only_as_many_archetypes_as_points(refine, distinct):
    truth = np.arange(40) % distinct
    found = archetypes(np.eye(3)[truth], ClusterSettings(k_min=3, refine=refine))
    assert adjusted_rand_score(found.labels, truth) == 1


def test_too_few_points_are_refused():
    with pytest.raises(InputError, match="k_min"):
        archetypes(CLOUD[:4], ClusterSettings(k_min=4))


@pytest.mark.parametrize(
    ("threshold", "expected"),
    [(1, [0, 1, 2, 3]), (0.95, [0, 1, 2, 3]), (0.8, [0, 0, 1, 2]), (0.7, [0, 0, 0, 1]), (-1, [0, 0, 0, 0])],
)
def test_the_most_similar_merge_first_and_centroids_move(threshold, expected):
    # The third is at a cosine of 0.87 from the second, but 0.77 from the first two together.
    merged = merge_similar(at_angles(0, 20, 50, 180), np.arange(4), threshold)
    assert adjusted_rand_score(merged, expected) == 1
    assert set(merged) == set(expected)


def test_margins_run_from_the_centre_to_the_border():
    points, centres = np.array([[0.0], [1], [2], [3]]), np.array([[0.0], [4]])
    assert_allclose(margins(points, centres, np.zeros(4, int)), [1, 0.5, 0, -0.5])


def test_the_table_counts_every_copy():
    texts, keywords = ["a b c", "d", "e f"], [["a", "d"], []]
    rows = archetype_table(texts, np.array([0, 0, 1]), keywords, np.array([0, 1, 1, 1, 2]), np.eye(5)[0])
    names = ("messages", "distinct_texts", "share", "mean_words", "conspiratorial", "conspiratorial_share")
    assert [[row[name] for name in names] for row in rows] == [
        [4, 2, 0.8, 1.5, 1, 0.25],
        [1, 1, 0.2, 2, 0, 0],
    ]
