"""Cluster scores and belief probes against scikit-learn."""

import json

import numpy as np
import pytest
from sklearn import metrics
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold, cross_val_score
from sklearn.neighbors import NearestNeighbors
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sibe_jax.analysis.scoring.probes import linear_probe, neighbour_probe
from sibe_jax.analysis.scoring.scores import Scorer, davies_bouldin, to_json
from sibe_jax.core.archetypes.space import Space


def blobs(seed, spread=1.0, offset=0.0):
    """Five clusters, and a sixth of one point."""
    random = np.random.default_rng(seed)
    labels = np.append(random.integers(0, 5, 299), 5)
    return random.normal(size=(6, 4))[labels] + spread * random.normal(size=(300, 4)) + offset, labels


@pytest.mark.parametrize(("spread", "offset"), [(1, 0), (1e-4, 0), (0.3, 1e6)])
def test_silhouette_and_dbi_match(spread, offset):
    points, labels = blobs(0, spread, offset)
    partitions = [labels, labels // 2, np.arange(300) % 7]
    expected = [metrics.silhouette_score(points - offset, each) for each in partitions]
    assert Space(points, 0).silhouettes(partitions) == pytest.approx(expected, abs=1e-5)
    for each in partitions:
        expected = metrics.davies_bouldin_score(points - offset, each)
        assert davies_bouldin(points, each) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("signal", [0, 0.5, 5])
def test_probes_match(signal):
    points, labels = blobs(1)
    beliefs = labels % 2 * (np.arange(300) % 3 > 0)
    points[:, 0] += signal * beliefs
    space, folds = Space(points, 0), StratifiedKFold(5, shuffle=True, random_state=3)
    model = make_pipeline(StandardScaler(), LogisticRegression(tol=1e-8))
    expected = cross_val_score(model, points, beliefs, cv=folds, scoring="roc_auc").mean()
    assert linear_probe(space, beliefs, 3) == pytest.approx(expected, abs=1e-3)
    votes = beliefs[NearestNeighbors(n_neighbors=15).fit(points).kneighbors()[1]].mean(1)
    assert neighbour_probe(space, beliefs) == pytest.approx(metrics.roc_auc_score(beliefs, votes))


def test_only_the_neighbour_probe_sees_a_curved_leak():
    points = np.random.default_rng(0).normal(size=(600, 2))
    space, beliefs = Space(points, 0), (points.prod(1) > 0).astype(int)
    assert linear_probe(space, beliefs, 0) < 0.6
    assert neighbour_probe(space, beliefs) > 0.95


def test_a_space_of_copies_that_ignores_belief_scores_about_chance():
    points, beliefs = np.repeat(np.eye(3), 200, axis=0), np.tile(np.repeat([0, 1], 100), 3)
    assert neighbour_probe(Space(points, 0), beliefs) == pytest.approx(0.5, abs=0.1)


def test_a_partition_is_scored_in_both_spaces_without_its_unassigned_texts(synthetic):
    x, counts = synthetic.vectors, np.arange(120) + 1
    labels, own = np.where(np.arange(120) < 10, -1, synthetic.themes), x[:, :4]
    scorer = Scorer(synthetic.texts, counts, x, synthetic.beliefs, synthetic.themes, 0)
    found = scorer.partition(labels, scorer.space(own), 5)
    expected = {
        "k": 3,
        "largest_share": counts[labels == 2].sum() / counts.sum(),
        "unassigned_share": 55 / counts.sum(),
        "nmi_belief": metrics.normalized_mutual_info_score(synthetic.beliefs, labels),
        "nmi_groups": metrics.normalized_mutual_info_score(synthetic.themes, labels),
        "ari_groups": metrics.adjusted_rand_score(synthetic.themes, labels),
    }
    for prefix, points in (("", own), ("common_", x)):
        expected[f"{prefix}silhouette"] = metrics.silhouette_score(points[10:], labels[10:])
        expected[f"{prefix}dbi"] = metrics.davies_bouldin_score(points[10:], labels[10:])
        expected[f"{prefix}cdbi"] = expected[f"{prefix}dbi"] / found["c_v"]
    assert {name: found[name] for name in expected} == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("label", [0, -1])
def test_an_undefined_score_carries_its_reason(label):
    points, zeros = np.ones((30, 2)), np.zeros(30, int)
    scorer = Scorer(["🙂" * (n + 1) for n in range(30)], zeros + 1, points, zeros, None, 0)
    space = scorer.space(points)
    scores = to_json(scorer.partition(zeros + label, space, 5) | scorer.leakage(space, "own"))
    undefined = {
        name for name, score in json.loads(json.dumps(scores, allow_nan=False)).items() if score is None
    }
    assert undefined >= {"c_v", "silhouette", "dbi", "cdbi", "nmi_belief", "own_belief_auc_linear"}
    assert all(scores["undefined"][name] for name in undefined)
