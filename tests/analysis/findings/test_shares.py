"""Intervals, the sampling design and kappa, against SciPy, scikit-learn, brute force and known truths."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.metrics import cohen_kappa_score

from sibe_jax.analysis.findings import agreement
from sibe_jax.analysis.findings.estimates import CodedShares
from sibe_jax.analysis.findings.sampling import chances, draw
from sibe_jax.analysis.findings.shares import binomial, error_range
from tools import simulate_prevalence as simulation

CONFUSION = [[172, 28], [26, 174]]


@pytest.mark.parametrize(("positives", "messages"), [(0, 10), (1, 1), (3, 40), (500, 1000), (7, 7)])
def test_binomial_interval_is_scipys(positives, messages):
    expected = stats.binomtest(positives, messages).proportion_ci(method="wilson")
    assert_allclose(binomial(positives, messages)[1:], expected, atol=1e-12)


def test_error_range_is_every_true_share_that_some_allowed_rates_explain():
    most_false = stats.binomtest(28, 200).proportion_ci(method="wilson").high
    least_recall = stats.binomtest(174, 200).proportion_ci(method="wilson").low
    truths = np.linspace(0, 1, 2001)
    flagged = [
        truths * recall + (1 - truths) * false
        for false, recall in itertools.product(np.linspace(0, most_false, 9), np.linspace(least_recall, 1, 9))
    ]
    for share in (0, 0.05, 0.19, 0.5, 0.9, 1):
        least, most = stats.binomtest(round(share * 900), 900).proportion_ci(method="wilson")
        allowed = truths[(np.max(flagged, 0) >= least - 1e-12) & (np.min(flagged, 0) <= most + 1e-12)]
        assert_allclose(
            error_range(share, np.ones(900, int), CONFUSION), [share, *allowed[[0, -1]]], atol=1e-3
        )


def test_error_range_widens_with_less_validation_and_with_copies():
    def width(copies, confusion):
        _, low, high = error_range(0.5, np.array(copies), confusion)
        return high - low

    assert width([1] * 1000, CONFUSION) < width([1] * 1000, [[17, 3], [3, 17]]) < 1
    assert width([1] * 1000, CONFUSION) < width([500] + [1] * 500, CONFUSION)
    assert width([1] * 1000, [[0, 0], [0, 0]]) == 1


def test_draws_have_the_asked_size_and_both_labels():
    random = np.random.default_rng(0)
    for _ in range(200):
        size, per_archetype = random.integers(4, 80), random.integers(2, 12)
        archetypes, labels = (
            random.integers(4, size=size),
            (random.random(size) < random.random()).astype(int),
        )
        wanted = random.random(size) < 0.8
        drawn = draw(archetypes, labels, random.zipf(2, size), wanted, per_archetype, random).drawn
        assert wanted[drawn].all() and len(set(drawn)) == len(drawn)
        expected = np.minimum(np.bincount(archetypes[wanted], minlength=4), per_archetype)
        assert_array_equal(np.bincount(archetypes[drawn], minlength=4), expected)
        assert set((2 * archetypes + labels)[drawn]) == set((2 * archetypes + labels)[wanted])


def test_design_weights_are_unbiased_for_every_text():
    random, copies = np.random.default_rng(0), np.array([1] * 14 + [2, 3, 5, 500, 1, 1])
    archetypes, labels, total = np.zeros(20, int), np.arange(20) % 2, np.zeros(20)
    for _ in range(3000):
        design = draw(archetypes, labels, copies, np.ones(20, bool), 10, random)
        total[design.drawn] += 1 / chances([design], [np.ones(10, bool)], copies)[design.drawn]
    assert_allclose(total / 3000, 1, atol=0.08)


def test_unchanged_archetypes_are_found_under_new_numbers():
    before, ones = np.array([0, 0, 1, 1, 2, 3, 4, 4]), np.ones(8, int)
    design = draw(before, ones, ones, ones > 0, 2, np.random.default_rng(0))
    assert_array_equal(design.unchanged(np.array([4, 4, 1, 2, 3, 3, 0, 0])), [1, 1, 0, 0, 0, 0, 1, 1])


def test_a_simple_sample_gets_jeffreys_interval():
    values, zeros = np.full(400_000, np.nan), np.zeros(400_000, int)
    values[:40] = np.arange(40) < 6
    found = CodedShares(values, zeros + 1, zeros + 1e-4, zeros, zeros).of()
    assert_allclose(found, [0.15, *stats.beta(6.5, 34.5).interval(0.95)], atol=1e-4)


def test_a_census_is_exact_and_an_uncoded_archetype_is_unknown():
    values, copies = np.array([1, 0, 0, np.nan, np.nan]), np.array([500, 1, 99, 150, 250])
    archetypes, labels = np.array([0, 0, 0, 1, 1]), np.array([0, 1, 0, 0, 1])
    shares = CodedShares(values, copies, 1.0 - archetypes, archetypes, labels)
    assert_allclose(shares.of(0), [500 / 600] * 3)
    assert shares.of(1)[1:] == (0, 1)
    assert_allclose(shares.of()[1:], [0.5, 0.9])


@pytest.mark.parametrize("name", simulation.SCENARIOS)
def test_coded_intervals_cover_the_truth(name):
    found = simulation.simulate(simulation.SCENARIOS[name], repeats=60, seed=1)
    coded = found[simulation.CODED, False]
    assert 0.93 <= coded["coverage"] < 0.995 and abs(coded["bias"]) < 0.02
    assert found[simulation.UNCORRECTED, False]["coverage"] < 0.5
    if name == "error rates are equal":
        assert (
            min(found[method, False]["coverage"] for method in (simulation.ONE_RATE, simulation.RANGE)) > 0.93
        )
    else:
        assert found[simulation.ONE_RATE, False]["coverage"] < 0.75


def test_cohen_kappa_is_scikit_learns():
    random = np.random.default_rng(0)
    for _ in range(20):
        answers = (random.random((60, 1)) + random.random((60, 2)) > random.uniform(0.7, 1.3, 2)).astype(
            float
        )
        answers[:5, 0] = answers[3:9, 1] = np.nan
        assert_allclose(agreement.cohen_kappa(answers), cohen_kappa_score(*answers[9:].T))


def test_fleiss_kappa_counts_every_pair_of_answers():
    random = np.random.default_rng(0)
    answers = (random.random((50, 1)) + random.random((50, 4)) > 1.1).astype(float)
    answers[random.random(answers.shape) < 0.3] = np.nan
    rows = [given for row in answers if len(given := row[~np.isnan(row)]) > 1]
    observed = np.mean([np.mean([a == b for a, b in itertools.combinations(row, 2)]) for row in rows])
    yes = np.mean([row.mean() for row in rows])
    by_chance = yes**2 + (1 - yes) ** 2
    assert_allclose(agreement.fleiss_kappa(answers), (observed - by_chance) / (1 - by_chance))


@pytest.mark.parametrize("answers", [[[1, 1], [1, 1]], [[1, np.nan], [np.nan, 0]]])
def test_undefined_kappa_is_none(answers):
    assert agreement.cohen_kappa(np.array(answers)) is agreement.fleiss_kappa(np.array(answers)) is None


def test_the_majority_decides_and_a_tie_is_half():
    answers = np.array([[1, 1, 0], [1, 0, np.nan], [0, np.nan, np.nan], [np.nan] * 3])
    assert_array_equal(agreement.verdicts(answers), [1, 0.5, 0, np.nan])
