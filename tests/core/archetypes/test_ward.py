"""Ward's linkage against SciPy's, and its parts against brute force."""

import csv
import functools
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pytest
import threadpoolctl
from numpy.testing import assert_allclose, assert_array_equal
from scipy.cluster.hierarchy import cophenet, is_valid_linkage, linkage
from scipy.spatial.distance import cdist

from sibe_jax import InputError, ward
from sibe_jax.core.archetypes.ward import device, neighbours, search, tiles
from sibe_jax.core.archetypes.ward.clusters import Clusters
from tools.benchmarks.ward import COMMAND


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def blobs(count, width, groups, spread):
    return normal(groups, width, seed=1)[np.arange(count) % groups] + spread * normal(count, width)


def lattice(*sides):
    return np.indices(sides).reshape(len(sides), -1).T.astype(float)


def exponents(count, largest):
    return np.random.default_rng(2).uniform(-largest, largest, (count, 1))


CASES = {
    **{f"{n} by {d}": normal(n, d) for n, d in [(2, 1), (3, 2), (10, 2), (900, 1), (1500, 4), (90, 200)]},
    "float32": normal(700, 8).astype(np.float32),
    "integers": (normal(300, 3) * 1e6).astype(int),
    "columns first": np.asfortranarray(normal(100, 3)),
    "a chain": 1.05 ** np.arange(200)[:, None],
    "a steep chain": 2.1 ** np.arange(200)[:, None],
    "a collinear chain": np.arange(500)[:, None] ** 1.5 * [1, -2, 3],
    "a hub": np.vstack([np.zeros(60), np.diag(1.1 ** np.arange(60))]),
    "a large offset": normal(700, 3) + 1e12,
    "tiny values": normal(100, 3) * 1e-100,
    "huge values": normal(100, 3) * 1e100,
    "rows of all scales": normal(500, 3) * 10 ** exponents(500, 25),
    "columns of all scales": normal(700, 5) * [1e-9, 1e-3, 1, 1e3, 1e9],
    "collapsed clusters": blobs(1200, 8, 3, 1e-6),
    "many collapsed clusters": blobs(1200, 32, 40, 1e-6),
    "clusters beyond float64's matmul": blobs(600, 3, 20, 1e-11),
    "near-copies": blobs(1200, 32, 300, 10 ** (exponents(1200, 3) - 3)),
    "an outlier": np.vstack([normal(700, 2), [1e9, 0]]),
}
TIES = {
    "a line": lattice(300),
    "a square": lattice(20, 20) * 0.1,
    "a distant cube": lattice(7, 7, 7) + 1e9,
    "a hypercube": lattice(*[2] * 8),
    "a simplex": np.eye(40),
    "a ring": np.column_stack([f(np.arange(200) * np.pi / 100) for f in (np.cos, np.sin)]),
    **{f"grid {s}": np.random.default_rng(s).integers(0, 5, (200, 1 + s % 4)) * 0.1 for s in range(8)},
}


@pytest.fixture(params=["as it is", "small tiles", "device"])
def route(request, monkeypatch):
    """Sends small inputs the ways that large ones go."""
    if request.param != "as it is":
        for name, value in {"_SMALLEST_TILE": 40, "_QUERIES_PER_TILE": 1, "_QUERIES_AT_ONCE": 300}.items():
            monkeypatch.setattr(search, name, value)
        monkeypatch.setattr(search, "_PAIRS_PER_MATMUL", 1000)
        monkeypatch.setattr(search, "_PAIRS_PER_SCAN", 2000)
        monkeypatch.setattr(tiles, "_FEWEST_MEMBERS", 10)
        monkeypatch.setattr(tiles, "_REGROUP_FROM_TILES", 4)
        monkeypatch.setattr(tiles, "_TILES_AT_ONCE", 16)
        monkeypatch.setattr(neighbours, "_ROWS_AT_ONCE", 300)
    if request.param == "device":
        monkeypatch.setattr(neighbours, "_DEVICE_FROM", 200)
        monkeypatch.setattr("sibe_jax.parallel.mesh._as_accelerator", True)
        monkeypatch.setattr(device, "QUERIES", 128)
        monkeypatch.setattr(device, "KEYS", (1280, 2560))


def assert_scipys(found, points):
    expected = linkage(points, "ward")
    assert_array_equal(found[:, [0, 1, 3]], expected[:, [0, 1, 3]])
    assert_allclose(found[:, 2], expected[:, 2], rtol=1e-12)


@pytest.mark.parametrize("case", CASES)
def test_the_tree_is_scipys(case, route):
    assert_scipys(ward(CASES[case]), CASES[case])


def test_a_larger_tree_is_scipys_and_compiles_nothing(compilations):
    points = blobs(7000, 16, 30, 0.3).astype(np.float32)
    with compilations() as names:
        assert_scipys(ward(points), points)
    assert not names


@pytest.mark.parametrize("case", TIES)
def test_where_merges_tie_each_is_a_cheapest_one(case, route):
    """Ties allow several trees, so this replays the definition."""
    count, found = len(TIES[case]), ward(TIES[case])
    assert is_valid_linkage(found)
    centres, sizes, place = TIES[case] - TIES[case][0], np.ones(count), list(range(count))
    heights = cdist(centres, centres) + np.diag(np.full(count, np.inf))
    for first, second, height, size in found:
        a, b = place[int(first)], place[int(second)]
        assert abs(heights[a, b] - height) < 1e-9 and abs(heights.min() - height) < 1e-9
        assert size == sizes[a] + sizes[b]
        centres[a], sizes[a] = (sizes[a] * centres[a] + sizes[b] * centres[b]) / size, size
        new = np.linalg.norm(centres - centres[a], axis=1) * np.sqrt(2 / (1 / size + 1 / sizes))
        heights[a] = heights[:, a] = np.where(np.isinf(heights[a]), np.inf, new)
        heights[b] = heights[:, b] = np.inf
        place.append(a)


@pytest.mark.parametrize("seed", range(5))
def test_duplicates_merge_first_and_keep_their_weight(seed, route):
    points = normal(400, 3, seed=seed)[np.random.default_rng(seed).zipf(1.1, 1000) % 400]
    found = ward(points)
    assert is_valid_linkage(found)
    assert_allclose(cophenet(found), cophenet(linkage(points, "ward")), atol=1e-9)


def test_identical_points_merge_at_zero():
    found = ward(np.zeros((51, 2)) * normal(51, 2))
    assert is_valid_linkage(found) and not found[:, 2].any()


SEARCHES = {
    "float32": functools.partial(search.search, exact=False),
    "exact": functools.partial(search.search, exact=True),
    "device": device.search,
}


@pytest.mark.parametrize("route", ["device"], indirect=True)
@pytest.mark.parametrize("name", SEARCHES)
@pytest.mark.parametrize("spread", [1, 1e-2, 1e-3, 1e-6])
def test_no_cluster_but_a_candidate_costs_less_than_the_bound(name, spread, route):
    points, sizes = blobs(1500, 8, 40, spread), np.random.default_rng(0).zipf(2, 1500)
    clusters, ids = Clusters(points, sizes), np.arange(1500)
    heights = cdist(points, points) * np.sqrt(2 / (1 / sizes + 1 / sizes[:, None]))
    np.fill_diagonal(heights, np.inf)
    least, bounds = heights.min(1), np.full(1500, np.nan)

    def report(queries, candidates, found):
        heights[queries[:, None], candidates], bounds[queries] = np.inf, clusters.heights(found)

    SEARCHES[name](clusters, ids, report)
    assert (bounds <= heights.min(1) * (1 + 1e-12)).all()
    if name == "exact" or spread == 1:
        assert (bounds >= least).all()


@pytest.mark.parametrize("route", ["device"], indirect=True)
def test_the_device_compiles_once_whatever_the_number_of_points(route, compilations):
    with compilations() as names:
        for count in (300, 2000):
            ward(normal(count, 7))
    assert names == ["jit(improve)"]


@pytest.mark.parametrize("platform", ["tpu", "cuda"])
def test_the_device_search_lowers_for_accelerators(platform):
    queries, kept, columns = device.QUERIES, search.CANDIDATES + 1, 32 + 3
    shapes = [
        ((queries, kept), np.int32),
        ((queries, kept), np.float32),
        ((queries, columns), np.float32),
        ((queries,), np.float32),
        ((queries,), np.int32),
        ((columns, device.KEYS[0]), np.float32),
        ((device.KEYS[0],), np.int32),
    ]
    arguments = [jax.ShapeDtypeStruct(*each) for each in shapes]
    exported = jax.export.export(device.improve, platforms=[platform])(*arguments)
    assert [(each.shape, each.dtype) for each in exported.out_avals] == shapes[:2]
    assert "precision = [HIGHEST, HIGHEST]" in exported.mlir_module()


LARGE = {
    "a chain": np.arange(8000)[:, None] ** 1.5,
    "a lattice": lattice(100, 80),
    "collapsed clusters": blobs(8000, 3, 20, 1e-6),
    "blobs": blobs(8000, 32, 40, 0.1),
}


@pytest.mark.parametrize("case", LARGE)
def test_most_pairs_are_never_scored_and_most_rounds_are_local(case, monkeypatch):
    """Unpruned, the first search alone scores 8000² pairs, and a chain's 4000 rounds each visit everyone."""
    scan, refresh, pairs, rows = search._Block._scan, neighbours.Neighbours._refresh, [], []

    def counted_scan(block, tile, queries):
        pairs.append(len(queries) * len(block._tiles.members[tile]))
        scan(block, tile, queries)

    def counted_refresh(self, ids):
        rows.append(len(ids))
        refresh(self, ids)

    monkeypatch.setattr(search._Block, "_scan", counted_scan)
    monkeypatch.setattr(neighbours.Neighbours, "_refresh", counted_refresh)
    ward(LARGE[case])
    assert 0 < sum(pairs) < 8000**2 / 3
    assert 0 < sum(rows) < 8000 * 200


@pytest.mark.parametrize("route", ["small tiles"], indirect=True)
def test_threads_change_neither_the_tree_nor_blas(route):
    points = lattice(40, 30)
    with threadpoolctl.threadpool_limits(1):
        alone = ward(points)
    with threadpoolctl.threadpool_limits(2), ThreadPoolExecutor(3) as pool:
        before = threadpoolctl.threadpool_info()
        for found in pool.map(ward, [points] * 3):
            assert_array_equal(found, alone)
        assert threadpoolctl.threadpool_info() == before


def test_the_input_is_left_alone():
    points = normal(30, 2)
    ward(points)
    assert_array_equal(points, normal(30, 2))


@pytest.mark.parametrize("points", [[], [[1, 2]], [1, 2, 3], [[], []], [[0], [np.nan]], [[0], [np.inf]]])
def test_bad_points_are_refused(points):
    with pytest.raises(InputError, match="Ward needs"):
        ward(points)


def test_the_benchmark_compares_heights_and_labels_what_it_extrapolates(tmp_path):
    pytest.importorskip("fastcluster")
    flags = "--sizes=40,80 --dimensions=2 --data=clustered --fastcluster_most=40"
    COMMAND.main([*flags.split(), f"--output={tmp_path}"])
    measured, extrapolated = csv.DictReader((tmp_path / "ward.csv").read_text("utf-8-sig").splitlines())
    assert measured["heights"].startswith("agree") and "extrapolated" not in measured["speed-up"]
    assert not extrapolated["heights"] and "extrapolated" in extrapolated["speed-up"]
