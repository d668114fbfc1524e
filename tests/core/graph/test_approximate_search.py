"""The approximate search against scikit-learn's exact one."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import normalize

from sibe_jax.core.graph.approximate import approximate_neighbours
from sibe_jax.core.graph.build import build_graph
from sibe_jax.settings import GraphSettings


def corpus(kind):
    random = np.random.default_rng(0)
    x, labels = random.normal(size=(9000, 48)), (random.random(9000) < 0.3).astype(int)
    if kind == "subjects":
        x += 0.7 * random.normal(size=(40, 48))[random.integers(40, size=9000)]
    if kind == "near-copies":
        x = x[random.integers(90, size=9000)] + 0.02 * random.normal(size=x.shape)
    if kind == "copies and a rare label":
        x[:3000], labels = x[random.integers(10, size=3000)], (np.arange(9000) % 200 == 0).astype(int)
    return normalize(x).astype(np.float32), labels


@pytest.mark.parametrize("kind", ["subjects", "no structure", "near-copies", "copies and a rare label"])
def test_the_recall_is_as_high_as_asked_and_as_reported(kind):
    x, labels = corpus(kind)
    found, facts = approximate_neighbours(x, labels, GraphSettings(kind="neighbours", neighbours=10))
    recalls = []
    for label, (indices, cosines) in enumerate(found):
        assert (labels[indices] == label).all() and (indices != np.arange(9000)[:, None]).all()
        assert (np.diff(np.sort(indices)) > 0).all() and (np.diff(cosines) <= 0).all()
        true_cosines = np.einsum("qd,qkd->qk", x, x[indices])
        # Where the processor has bfloat16, the search uses it: eight bits on each side.
        assert_allclose(cosines, true_cosines, atol=2**-7)
        distances = NearestNeighbors(n_neighbors=11).fit(x[labels == label]).kneighbors(x)[0]
        farthest = 1 - np.where(labels == label, distances[:, 10], distances[:, 9]) ** 2 / 2
        recalls.append((true_cosines >= farthest[:, None] - 1e-5).mean())
    assert min(recalls) >= 0.95
    assert facts["recall"] == pytest.approx(min(recalls), abs=0.01)


def test_the_graph_says_which_search_made_it(synthetic):
    for limit, method in ((120, "exact"), (119, "approximate")):
        settings = GraphSettings(kind="neighbours", exact_up_to=limit)
        assert (
            build_graph(synthetic.vectors, synthetic.beliefs, settings, True)[1]["search"]["method"] == method
        )
