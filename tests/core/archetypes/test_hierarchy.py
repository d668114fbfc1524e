"""Cuts against SciPy's, and refined cuts against plain Lloyd's moves."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import cdist

from sibe_jax.core.archetypes import refinement
from sibe_jax.core.archetypes.hierarchy import Hierarchy

RANDOM = np.random.default_rng(0)
CASES = {
    "two points": np.eye(2),
    "one point, repeated": np.ones((9, 2)),
    "a cloud": RANDOM.normal(size=(150, 3)),
    "a chain": 1.5 ** np.arange(40)[:, None],
    "ties": RANDOM.integers(0, 4, (60, 2)).astype(float),
}


@pytest.mark.parametrize("case", CASES)
def test_cuts_are_scipys(case):
    hierarchy = Hierarchy(CASES[case], 1, 0)
    for k in range(1, len(CASES[case]) + 2):
        assert_array_equal(hierarchy.cut(k), fcluster(hierarchy.linkage, k, "maxclust") - 1)


def test_a_stored_tree_is_cut_in_place_of_wards():
    stored = linkage(CASES["a cloud"], "single")
    assert_array_equal(Hierarchy(CASES["a cloud"], 1, 0, stored).cut(5), fcluster(stored, 5, "maxclust") - 1)


@pytest.mark.parametrize("refine", [False, True])
def test_labels_are_small_but_hold_their_count(refine):
    cuts = Hierarchy(CASES["a cloud"], 1, 0).cuts(126, 129, refine)
    assert {k: labels.itemsize for k, labels in cuts.items()} == {126: 1, 127: 1, 128: 2, 129: 2}
    assert all(labels.max() + 1 == k for k, labels in cuts.items())


def plain_refinement(points, labels):
    def centres():
        return np.array([points[labels == each].mean(0) for each in np.unique(labels)])

    while len(np.unique(labels)) > 1:
        for _ in range(30):
            labels = np.unique(cdist(points, centres()).argmin(1), return_inverse=True)[1]
        yield labels
        inverses = 1 / np.bincount(labels)
        costs = cdist(centres(), centres(), "sqeuclidean") / (inverses + inverses[:, None])
        np.fill_diagonal(costs, np.inf)
        a, b = np.unravel_index(costs.argmin(), costs.shape)
        labels = np.where(labels == b, a, labels)


@pytest.mark.parametrize("width", [1, 2, 12])
def test_skipping_points_changes_no_move(width, monkeypatch):
    monkeypatch.setattr(refinement, "_ROWS_PER_TASK", 700)
    monkeypatch.setattr(refinement, "_ROWS_PER_MATMUL", 300)
    random = np.random.default_rng(width)
    # From a random start, clusters empty and the moves run out.
    points, start = random.normal(size=(1500, width)), random.integers(0, 12, 1500)
    found, expected = refinement.refined_merges(points, start), list(plain_refinement(points, start))
    assert list(found) == [labels.max() + 1 for labels in expected]
    assert_array_equal(list(found.values()), expected)
