"""The fixed fan-out graph against a full sort."""

import jax
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.preprocessing import normalize

from sibe_jax.core.graph.build import build_graph
from sibe_jax.core.graph.neighbours import NeighbourGraph, neighbour_graph
from sibe_jax.core.graph.search import nearest
from sibe_jax.core.graph.signed import Signed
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


def test_the_search_spans_tiles_and_copies_of_a_vector():
    x = normalize(np.random.default_rng(0).normal(size=(9000, 8))).astype(np.float32)
    x[100:160] = x[0]
    found = nearest(x[:200], x, 21, np.arange(9000)).without(np.arange(200))
    cosines = x[:200] @ x.T
    np.fill_diagonal(cosines, -np.inf)
    assert_allclose(np.take_along_axis(cosines, found.indices, 1), -np.sort(-cosines)[:, :20], atol=1e-6)
    assert all(len(set(row)) == 20 for row in found.indices)


def test_losses_over_a_few_rows_at_a_time_have_the_whole_gradient():
    random = np.random.default_rng(0)
    table, senders = (
        random.normal(size=(9001, 4)).astype(np.float32),
        random.integers(9001, size=(2, 9001, 3)),
    )
    graph = NeighbourGraph(Signed(*senders), Signed(*np.ones(senders.shape)))
    gradient = jax.jit(jax.grad(lambda t: sum((dots**2).sum() for dots in graph.dots(t))))(table)
    whole = torch.tensor(table, requires_grad=True)
    ((whole[:, None] * whole[senders]).sum(-1) ** 2).sum().backward()
    assert_allclose(gradient, whole.grad, rtol=1e-4, atol=1e-4)
