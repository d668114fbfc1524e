"""The tiled threshold graph against whole NumPy matrices."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from sibe_jax.core.fit import Fit
from sibe_jax.core.graph.build import build_graph, graph_from
from sibe_jax.core.graph.tiles import sampled_tiles
from sibe_jax.core.trees import named_arrays
from sibe_jax.settings import Config, GraphSettings


def brute_force(x, labels, settings):
    """Each sign's edges, the cosines, and their mean and deviation."""
    cosines, others = x.astype(np.float64) @ x.T, ~np.eye(len(x), dtype=bool)
    counted = others & (cosines > settings.min_similarity) if settings.statistics == "above_min" else others
    mean, deviation, same = cosines[counted].mean(), cosines[counted].std(), labels == labels[:, None]
    positive = others & same & (cosines > max(settings.min_similarity, mean + settings.spread * deviation))
    negative = counted & ~same & (cosines < mean - settings.spread * deviation)
    return (positive, negative), cosines, (mean, deviation)


def check(x, labels, settings, weighted):
    graph, facts = build_graph(x, labels, settings, weighted)
    masks, cosines, moments = brute_force(x, labels, settings)
    assert_allclose([facts["cosine"]["mean"], facts["cosine"]["deviation"]], moments, atol=1e-5)
    inputs = np.random.default_rng(0).normal(size=(len(x), 5)).astype(np.float32)
    by_sign = zip(("positive", "negative"), masks, graph.degrees, graph.propagate(inputs), strict=True)
    for sign, mask, degrees, propagated in by_sign:
        assert_array_equal(degrees, mask.sum(1))
        assert facts["edges"][sign] == mask.sum() // 2
        assert facts["isolated_nodes"][sign] == (~mask.any(1)).sum()
        adjacency = np.eye(len(x)) + mask * (np.abs(cosines) if weighted else 1)
        scale = adjacency.sum(1) ** -0.5
        assert_allclose(propagated, scale[:, None] * adjacency * scale @ inputs, atol=1e-5)
    return facts


@pytest.mark.parametrize("statistics", ["all_pairs", "above_min"])
@pytest.mark.parametrize("weighted", [False, True])
def test_both_readings_match_brute_force(synthetic, statistics, weighted):
    facts = check(synthetic.vectors, synthetic.beliefs, GraphSettings(statistics=statistics), weighted)
    assert min(facts["edges"].values()) > 50


def test_many_tiles_and_a_rare_label(make_synthetic):
    labels = (np.random.default_rng(0).random(1001) < 0.1).astype(int)
    facts = check(make_synthetic(1001).vectors, labels, GraphSettings(min_similarity=0.2, spread=1), True)
    assert min(facts["edges"].values()) > 50


@pytest.mark.parametrize("label", [0, 1])
def test_one_label_gives_no_negative_edges(synthetic, label):
    facts = check(synthetic.vectors, np.full(120, label), GraphSettings(), False)
    assert facts["edges"]["negative"] == 0 < facts["edges"]["positive"]


def test_isolated_nodes_keep_their_own_inputs(synthetic):
    facts = check(synthetic.vectors, synthetic.beliefs, GraphSettings(spread=9), False)
    assert facts["isolated_nodes"] == {"positive": 120, "negative": 120, "both": 120}


def test_bfloat16_tiles_train_like_float32_ones(synthetic):
    x, y, curves = synthetic.vectors, synthetic.beliefs, []
    for precision in ("float32", "bfloat16"):
        config = Config().override({"gnn.tile_precision": precision, "gnn.epochs": 10})
        curves.append(Fit(x, y, config).curves["total"])
    # bfloat16 keeps eight bits.
    assert 0 < np.abs(curves[1] / curves[0] - 1).max() < 2**-7


def squares(edges):
    return [edges.dots["x"] ** 2]


def sampled(x, labels, seed, partners=32, **changes):
    return build_graph(
        x, labels, GraphSettings(exact_up_to=1, partners=partners, seed=seed, **changes), False
    )


@pytest.mark.parametrize("ones", [0, 1, 20, 70, 200])
def test_every_pair_of_a_sample_has_an_expected_weight_of_one(ones):
    labels, total, draws = (np.arange(200) < ones).astype(int), np.zeros((201, 201)), 1500
    for seed in range(draws):
        blocks, pairs = sampled_tiles(labels, 32, seed)
        for sign, (rows, columns, scales) in zip((1, -1), pairs, strict=True):
            same = labels[blocks[rows, 0]] == labels[blocks[columns, 0]]
            assert (same == (sign > 0)).all()
            weights = np.where(rows == columns, scales / 2, scales)[:, None, None]
            np.add.at(total, (blocks[rows, :, None], blocks[columns, None]), weights)
    means = ((total + total.T)[:200, :200] / draws)[~np.eye(200, dtype=bool)]
    assert_allclose(means.mean(), 1, rtol=1e-6)
    # A weight's deviation is at most about 2.4, so this is over five standard errors.
    assert np.abs(means - 1).max() < 0.35


def test_a_sample_names_itself_counts_the_edges_and_estimates_their_losses(make_synthetic):
    data = make_synthetic(600)
    x, labels = data.vectors, data.beliefs
    masks, cosines, _ = brute_force(x, labels, GraphSettings())
    loss = jax.jit(lambda graph: graph.edge_loss(squares, np.ones(1, np.float32), {"x": x})[0])
    draws = [sampled(x, labels, seed, partners=96) for seed in range(8)]
    assert all(0.2 < facts["sampled"]["share_of_pairs"] < 0.4 for _, facts in draws)
    for sign, mask in zip(("positive", "negative"), masks, strict=True):
        assert {facts["edges"][sign] for _, facts in draws} == {mask.sum() // 2}
    expected = sum((cosines[mask] ** 2).mean() for mask in masks)
    assert_allclose(np.mean([loss(graph) for graph, _ in draws]), expected, rtol=0.01)


def test_a_sample_that_reaches_every_pair_is_the_exact_graph(synthetic):
    settings = GraphSettings(exact_up_to=1, partners=64, statistics="above_min")
    assert check(synthetic.vectors, synthetic.beliefs, settings, True)["sampled"]["share_of_pairs"] == 1


def test_the_graph_holds_a_bit_for_each_pair_even_with_weights(make_synthetic):
    data = make_synthetic(1001)
    graph = build_graph(data.vectors, data.beliefs, GraphSettings(), weighted=True)[0]
    assert sum(leaf.nbytes for leaf in jax.tree.leaves(graph)) < 1001**2 / 4


@pytest.mark.parametrize("inputs", ["table", "features"])
def test_training_on_a_sample_follows_training_on_the_whole(make_synthetic, inputs):
    data, runs = make_synthetic(600), []
    for limit in (600, 1):
        changes = {"graph.exact_up_to": limit, "graph.partners": 96, "gnn.epochs": 30, "gnn.inputs": inputs}
        runs.append(Fit(data.vectors, data.beliefs, Config().override(changes)))
    assert_allclose(runs[1].curves["total"], runs[0].curves["total"], rtol=0.02)
    assert (runs[0].persona * runs[1].persona).sum(1).mean() > 0.99


@pytest.mark.parametrize("weighted", [False, True])
def test_a_sign_with_few_edges_is_listed_whole(make_synthetic, weighted):
    data = make_synthetic(600)
    x, labels, config = data.vectors, data.beliefs, Config().override({"gnn.weighted": weighted})
    whole = GraphSettings(min_similarity=0.84)
    graph, facts = build_graph(
        x, labels, whole.model_copy(update={"exact_up_to": 1, "partners": 96}), weighted
    )
    assert facts["sampled"]["share_of_listed_edges"] == {"positive": 1}
    assert facts["edges"]["positive"] > 50
    graph, exact = graph_from(named_arrays(graph), config.graph), build_graph(x, labels, whole, weighted)[0]
    assert_array_equal(graph.degrees, exact.degrees)
    assert_allclose(graph.propagate(x).positive, exact.propagate(x).positive, atol=1e-6)

    @jax.jit
    @jax.value_and_grad
    def loss(x, graph):
        on_positive = lambda edges: [(edges.sign > 0) * squares(edges)[0]]  # noqa: E731
        return graph.edge_loss(on_positive, np.ones(1, np.float32), {"x": x})[0]

    for found, expected in zip(loss(x, graph), loss(x, exact), strict=True):
        assert_allclose(found, expected, atol=1e-6)


def test_a_thinned_list_is_unbiased(make_synthetic):
    data = make_synthetic(600)
    mask = brute_force(data.vectors, data.beliefs, GraphSettings(min_similarity=0.8))[0][0]
    draws = [sampled(data.vectors, data.beliefs, seed, min_similarity=0.8) for seed in range(6)]
    assert all(0 < facts["sampled"]["share_of_listed_edges"]["positive"] < 0.5 for _, facts in draws)
    lists = [jax.device_get(graph.tiles.positive) for graph, _ in draws]
    assert all(mask[each.left, each.right][each.scales > 0].all() for each in lists)
    # Each list holds about 300 edges, so this is four standard errors.
    assert_allclose(np.mean([each.scales.sum() for each in lists]), mask.sum() / 2, rtol=0.1)
