"""The fixed fan-out graph against a full sort."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.preprocessing import normalize

from sibe_jax.graph.build import build_graph
from sibe_jax.graph.neighbours import neighbour_graph
from sibe_jax.settings import GraphSettings

SETTINGS = GraphSettings(kind="neighbours", neighbours=6)


def adjacency(senders, weights, nodes):
    matrix = np.zeros((len(senders), nodes))
    np.add.at(matrix, (np.arange(len(senders))[:, None], np.asarray(senders)), np.asarray(weights))
    return matrix


def check_edges(graph, cosines, same):
    """Compares cosines, since rounding may swap neighbours that nearly tie."""
    for allowed, senders, weights in zip((same, ~same), graph.senders, graph.weights, strict=True):
        candidates, senders = np.where(allowed, cosines, -np.inf), np.asarray(senders)
        expected = -np.sort(-candidates, axis=1)[:, : SETTINGS.neighbours]
        found = np.where(np.asarray(weights) > 0, np.take_along_axis(candidates, senders, 1), -np.inf)
        assert_allclose(found, expected, atol=1e-6)
        assert_array_equal((np.asarray(weights) > 0).sum(1), np.isfinite(expected).sum(1))


@pytest.mark.parametrize(("nodes", "ones"), [(60, 25), (60, 0), (60, 60), (60, 1), (60, 4), (4300, 100)])
def test_edges_go_to_the_nearest_of_each_label(nodes, ones):
    random = np.random.default_rng(0)
    x = normalize(random.normal(size=(nodes, 8))).astype(np.float32)
    labels = (random.permutation(nodes) < ones).astype(int)
    graph, facts = build_graph(x, labels, SETTINGS, weighted=True)
    cosines = x @ x.T
    np.fill_diagonal(cosines, -np.inf)
    check_edges(graph, cosines, labels == labels[:, None])
    opposite = np.where(labels, nodes - ones, ones).clip(max=6)
    assert facts["edges"]["negative"] == opposite.sum()
    assert facts["isolated_nodes"]["negative"] == (opposite == 0).sum()


@pytest.mark.parametrize("weighted", [False, True])
def test_messages_are_weighted_means(synthetic, weighted):
    x = synthetic.vectors
    graph = neighbour_graph(x, synthetic.beliefs, SETTINGS, weighted)
    positive, negative = (adjacency(*edges, 120) for edges in zip(graph.senders, graph.weights, strict=True))
    results = (*graph.propagate(x), graph.pool(x))
    for result, matrix in zip(results, (positive, negative, positive + negative), strict=True):
        assert_allclose(result, normalize(matrix + np.eye(120), "l1") @ x, atol=1e-5)
    weights = np.stack(graph.weights)
    assert (np.diff(weights) <= 0).all()
    assert weights.max() == 1 and (weights.min() < 1) == weighted


def test_new_receivers_hear_only_fitted_messages(synthetic):
    (x, new), (labels, new_labels) = (np.split(a, [100]) for a in (synthetic.vectors, synthetic.beliefs))
    together = neighbour_graph(x, labels, SETTINGS, True, (new, new_labels))
    check_edges(together, new @ x.T, labels == new_labels[:, None])
    alone = neighbour_graph(x, labels, SETTINGS, True, (new[7:8], new_labels[7:8]))
    assert_allclose(alone.pool(x, new[7:8])[0], together.pool(x, new)[7], atol=1e-6)
    matrix = adjacency(together.senders.negative, together.weights.negative, 100)
    expected = (matrix @ x + new) / (1 + matrix.sum(1, keepdims=True))
    assert_allclose(together.propagate(x, new).negative, expected, atol=1e-5)
