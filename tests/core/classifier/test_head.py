"""The head that `sibe learn` trains: against scikit-learn, and that held-out labels keep intervals valid."""

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.linear_model import LogisticRegression

from sibe_jax.core.classifier.head import Head, Readings, _regress, learn
from tools.measure_learning import Case, rounds


def readings(synthetic, opinions):
    return Readings(synthetic.texts, synthetic.vectors, np.reshape(opinions, (-1, len(synthetic.texts))).T)


def test_the_regression_is_scikit_learns():
    random = np.random.default_rng(0)
    rows = random.normal(size=(80, 6)) * [1, 1, 1, 1, 1, 0]
    answers = (rows[:, 0] + random.normal(size=80) > 0).astype(float)
    expected = LogisticRegression(fit_intercept=False, tol=1e-9).fit(rows, answers).coef_[0]
    assert_allclose(_regress(np.zeros(80), sparse.csr_array(rows), answers), expected, atol=2e-3)


def test_answers_overrule_a_wrong_classifier_and_a_stored_head_gives_the_same(synthetic):
    truth, coded = synthetic.beliefs, np.arange(60)
    for opinions in ([np.where(synthetic.themes == 0, 0.99, 0.01)], []):
        corpus = readings(synthetic, opinions)
        learned = learn(corpus, coded, truth[coded].astype(float))
        assert np.mean((learned.probabilities > 0.5) == truth) > 0.95
        again = Head.from_arrays(learned.head.to_arrays()).probabilities(corpus.take(np.arange(100, 120)))
        assert_allclose(again, learned.probabilities[100:], atol=1e-6)


def test_answers_of_one_class_clear_the_false_flags(synthetic):
    corpus = readings(synthetic, [np.where(synthetic.themes == 0, 0.9, 0.1)])
    assert_array_equal(learn(corpus, np.arange(40), np.zeros(40)).probabilities > 0.5, False)


def test_intervals_hold_although_the_answers_trained_the_head():
    """The truth is noise, which the head learns by heart. Its own labels would then mislead the estimate."""
    random, texts = np.random.default_rng(0), [f"text {number}" for number in range(600)]
    corpus = Readings(texts, random.normal(size=(600, 100)), np.full((600, 1), 0.3))
    case = Case(corpus, (random.random(600) < 0.3).astype(int), np.arange(600) % 3)
    last = [list(rounds(case, [40, 40], random))[-1] for _ in range(20)]
    mean = {name: np.mean([found[name] for found in last]) for name in last[0]}
    assert mean["archetypes covered"] >= 0.9 and abs(mean["corpus bias"]) < 0.03
    assert mean["naive archetypes covered"] < mean["archetypes covered"] - 0.1
