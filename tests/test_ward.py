"""Ward's linkage against SciPy's."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.cluster.hierarchy import cophenet, is_valid_linkage, linkage
from scipy.spatial.distance import cdist

from sibe_jax import InputError, ward


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


CASES = {
    **{f"{n} by {d}": normal(n, d) for n, d in [(2, 1), (3, 2), (200, 1), (1500, 4), (90, 200)]},
    "float32": normal(300, 8).astype(np.float32),
    "a chain": 1.05 ** np.arange(200)[:, None],
    "a steep chain": 2.1 ** np.arange(60)[:, None],
    "a large offset": normal(300, 3) + 1e6,
    "tiny values": normal(100, 3) * 1e-20,
    "tight clusters": normal(300, 3) * 1e-7 + np.repeat(np.eye(3), 100, axis=0),
    "distant clusters": normal(200, 3) + np.repeat([[1e7], [-1e7]], 100, axis=0),
}


@pytest.mark.parametrize("case", CASES)
def test_the_tree_is_scipys(case):
    found, expected = ward(CASES[case]), linkage(CASES[case], "ward")
    assert_array_equal(found[:, [0, 1, 3]], expected[:, [0, 1, 3]])
    assert_allclose(found[:, 2], expected[:, 2], rtol=1e-7)


@pytest.mark.parametrize("seed", range(5))
def test_duplicates_merge_first_and_keep_their_weight(seed):
    points = normal(40, 3, seed=seed)[np.random.default_rng(seed).integers(0, 40, 200)]
    found = ward(points)
    assert is_valid_linkage(found)
    assert_allclose(cophenet(found), cophenet(linkage(points, "ward")), atol=1e-9)


def test_identical_points_merge_at_zero():
    found = ward(np.ones((51, 2)))
    assert is_valid_linkage(found) and not found[:, 2].any()


@pytest.mark.parametrize("seed", range(12))
def test_where_merges_tie_each_is_a_cheapest_one(seed):
    """Ties allow several trees, so this replays the definition."""
    grid = np.random.default_rng(seed).integers(0, 5, (50, 1 + seed % 4)) * 0.1
    points = np.eye(20) if seed == 0 else grid
    clusters = {index: [index] for index in range(len(points))}
    for index, (a, b, height, size) in enumerate(ward(points), len(points)):
        centres = np.array([points[members].mean(0) for members in clusters.values()])
        sizes = np.array([len(members) for members in clusters.values()])
        costs = cdist(centres, centres) * np.sqrt(2 / (1 / sizes + 1 / sizes[:, None]))
        np.fill_diagonal(costs, np.inf)
        assert_allclose(
            [costs[list(clusters).index(a), list(clusters).index(b)], costs.min()], height, 0, 1e-9
        )
        clusters[index] = clusters.pop(a) + clusters.pop(b)
        assert size == len(clusters[index])


def test_the_input_is_left_alone():
    points = normal(30, 2)
    ward(points)
    assert_array_equal(points, normal(30, 2))


@pytest.mark.parametrize("points", [[], [[1, 2]], [1, 2, 3], [[], []], [[0], [np.nan]], [[0], [np.inf]]])
def test_bad_points_are_refused(points):
    with pytest.raises(InputError, match="Ward needs"):
        ward(points)
