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
from sibe_jax.analysis.findings.shares import ClassifierShares, LabelShares, above, extreme
from tools import simulate_prevalence as simulation

CONFUSION = [[172, 28], [26, 174]]


def whole(estimator, messages):
    """The share of all the messages, and its limits."""
    return np.ravel(estimator.of(np.zeros(messages, int), 1)[:3])


def labelled(positives, messages, **more):
    return LabelShares((np.arange(messages) < positives).astype(int), np.arange(messages), **more)


@pytest.mark.parametrize(("positives", "messages"), [(0, 10), (1, 1), (3, 40), (500, 1000), (7, 7)])
def test_binomial_interval_is_scipys(positives, messages):
    expected = stats.binomtest(positives, messages).proportion_ci(method="wilson")
    assert_allclose(whole(labelled(positives, messages), messages)[1:], expected, atol=1e-12)


def test_copies_of_a_text_and_one_authors_posts_count_about_once():
    copied = LabelShares((np.arange(515) < 500).astype(int), np.maximum(np.arange(515), 499))
    assert whole(copied, 515)[1] < 0.25
    # The first group is one author's, and so is the first chat.
    groups, authors = (np.arange(100) >= 30).astype(int), np.maximum(np.arange(100), 29)
    shares = labelled(30, 100, authors=authors)
    assert_allclose(shares.of(groups, 2).low[0], stats.binomtest(1, 1).proportion_ci(method="wilson").low)
    assert_allclose(shares.of(groups, 2).high[1], labelled(30, 100).of(groups, 2).high[1])
    assert_allclose(shares.within(groups).of(groups, 2), labelled(30, 100).of(groups, 2))


@pytest.mark.parametrize("likeness", [0.2, 2, 200])
def test_intervals_hold_for_authors_who_differ(likeness):
    random, groups = np.random.default_rng(0), np.repeat(np.arange(400), 300)
    activity = 1 / np.arange(1, 41)
    authors = 40 * groups + random.choice(40, len(groups), p=activity / activity.sum())
    labels = random.random(len(groups)) < random.beta(0.3 * likeness, 0.7 * likeness, 16_000)[authors]
    _, low, high, _ = LabelShares(labels.astype(int), np.arange(len(groups)), authors).of(groups, 400)
    assert np.mean((low < 0.3) & (high > 0.3)) > 0.9
    assert np.mean(high - low) < (0.15 if likeness == 200 else 0.5)


def test_the_range_is_every_true_share_that_some_allowed_rates_explain():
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
        found = ClassifierShares(
            labelled(share * 900, 900), np.zeros(900, int), np.ones(900, bool), CONFUSION
        )
        assert_allclose(whole(found, 900), [share, *allowed[[0, -1]]], atol=1e-3)


def test_validation_is_never_applied_to_unfamiliar_messages():
    # The first archetype is all flagged and mostly unfamiliar. Of the second, a quarter is unfamiliar.
    archetypes, places = (np.arange(1000) >= 200).astype(int), np.arange(1000)
    shares = ClassifierShares(labelled(200, 1000), archetypes, (places >= 150) & (places < 800), CONFUSION)
    known = whole(ClassifierShares(labelled(0, 600), np.zeros(600, int), np.ones(600, bool), CONFUSION), 600)
    unmeasured, partly = shares.of(archetypes, 2).rows()
    assert unmeasured == {"share": None, "low": None, "high": None, "coded": 0}
    assert_allclose(partly["high"], 0.75 * known[2] + 0.25)
    assert_allclose(whole(shares, 1000), [0, 0, 0.6 * known[2] + 0.4])
    # Half of the familiar messages are flagged, and nothing says that the others are like them.
    shares = ClassifierShares(labelled(600, 1000), archetypes, archetypes == 1, CONFUSION)
    assert_allclose(whole(shares, 1000)[0], 400 / 1000)


def test_an_extreme_is_named_only_if_its_interval_is_apart():
    rows = [dict(zip(("share", "low", "high"), x, strict=True)) for x in ((1, 0, 4), (3, 2, 5), (8, 6, 9))]
    assert extreme(rows, highest=True) is rows[2] and extreme(rows, highest=False) is None
    assert extreme([row | {"low": None, "high": None} for row in rows], highest=True) is None
    overall = {"share": 4, "low": 3, "high": 5}
    assert above(rows, overall) == rows[2:] and not above(rows * 10, overall)


def test_draws_have_the_asked_size_and_leave_every_text_a_chance():
    random = np.random.default_rng(0)
    for _ in range(100):
        texts, size = random.integers(20, 80), random.integers(2, 30)
        archetypes, wanted = random.permutation(texts) % 4, random.random(texts) < 0.8
        facts = (
            archetypes,
            random.random(texts).round(1),
            (copies := random.zipf(2, texts)),
            wanted,
            size,
            random,
        )
        each, total = draw(*facts, per_archetype=True), draw(*facts)
        expected = np.minimum(np.bincount(archetypes[wanted], minlength=4), size)
        assert_array_equal(np.bincount(archetypes[each.drawn], minlength=4), expected)
        assert len(set(total.drawn)) == len(total.drawn) == min(size, wanted.sum())
        assert wanted[total.drawn].all() and chances([total], [total.drawn >= 0], copies).min() > 0


def test_a_sample_favours_doubtful_texts_and_small_archetypes():
    archetypes, doubtful = (np.arange(10_000) < 100).astype(int), np.arange(10_000) >= 9800
    ones, probabilities = np.ones(10_000, int), np.where(doubtful, 0.6, 0.005)
    drawn = draw(archetypes, probabilities, ones, ones > 0, 300, np.random.default_rng(0)).drawn
    assert doubtful[drawn].mean() > 0.15 and archetypes[drawn].sum() == 60


def test_design_weights_are_unbiased_for_every_text():
    random, copies = np.random.default_rng(0), np.array([1] * 14 + [2, 3, 5, 500, 1, 1])
    archetypes, probabilities, total = np.arange(20) // 16, np.linspace(0, 1, 20), np.zeros(20)
    for _ in range(3000):
        design = draw(archetypes, probabilities, copies, np.ones(20, bool), 14, random)
        total[design.drawn] += 1 / chances([design], [np.ones(14, bool)], copies)[design.drawn]
    assert_allclose(total / 3000, 1, atol=0.08)


def test_unchanged_archetypes_are_found_under_new_numbers():
    before, ones = np.array([0, 0, 1, 1, 2, 3, 4, 4]), np.ones(8, int)
    design = draw(before, ones / 2, ones, ones > 0, 2, np.random.default_rng(0))
    assert_array_equal(design.unchanged(np.array([4, 4, 1, 2, 3, 3, 0, 0])), [1, 1, 0, 0, 0, 0, 1, 1])


def test_a_simple_sample_gets_jeffreys_interval():
    values, zeros = np.full(400_000, np.nan), np.zeros(400_000, int)
    values[:40] = np.arange(40) < 6
    found = whole(CodedShares(values, zeros + 1e-4, zeros, zeros, np.arange(400_000)), 400_000)
    assert_allclose(found, [0.15, *stats.beta(6.5, 34.5).interval(0.95)], atol=1e-4)


def test_a_census_is_exact_and_an_uncoded_archetype_is_not_measured():
    values, text_of = np.array([1, 0, 0, np.nan, np.nan]), np.repeat(np.arange(5), [500, 1, 99, 150, 250])
    archetypes, labels = np.array([0, 0, 0, 1, 1]), np.array([0, 1, 0, 0, 1])
    shares = CodedShares(values, 1.0 - archetypes, archetypes, labels, text_of)
    coded, uncoded = shares.of(archetypes[text_of], 2).rows()
    assert coded == pytest.approx({"share": 5 / 6, "low": 5 / 6, "high": 5 / 6, "coded": 3})
    assert uncoded == {"share": None, "low": 0, "high": 1, "coded": 0}
    assert_allclose(whole(shares, 1000)[1:], [0.5, 0.9])
    # A chat that holds only some of a text's copies.
    assert_allclose(np.ravel(shares.of(np.where(abs(np.arange(1000) - 500) < 100, 0, -1), 1)[:3]), 99 / 199)


@pytest.mark.parametrize("name", simulation.SCENARIOS)
def test_coded_intervals_cover_the_truth(name):
    found = simulation.simulate(simulation.SCENARIOS[name], repeats=30, seed=1)
    for grouping in ("archetypes", "chats", "cells"):
        assert found[simulation.CODED, grouping]["coverage"] >= 0.93
    assert abs(found[simulation.CODED, "archetypes"]["bias"]) < 0.02
    assert found[simulation.UNCORRECTED, "archetypes"]["coverage"] < 0.5
    if name == "error rates are equal":
        assert found[simulation.RANGE, "archetypes"]["coverage"] > 0.93
    if name == "1,400 texts":
        # The classifier flags 85% of that chat, and none of it is conspiratorial.
        assert found[simulation.CODED, "chats"]["last bias"] < 0.03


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
