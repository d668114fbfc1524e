"""The report's computations, against independent answers."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.cluster.hierarchy import fcluster, linkage
from sklearn.manifold import trustworthiness
from sklearn.metrics.cluster import contingency_matrix

from sibe_jax.analysis.findings.shares import LabelShares
from sibe_jax.analysis.report import layout
from sibe_jax.analysis.report.breakdowns import Messages, by_chat, by_period
from sibe_jax.analysis.report.examples import typical_examples
from sibe_jax.analysis.report.tree import top_of_tree


def blobs(count, k, spread):
    random, labels = np.random.default_rng(0), np.arange(count) % k
    return (random.normal(size=(k, 16))[labels] + random.normal(0, spread, (count, 16))).astype("f"), labels


def nearest_agree(places, labels):
    distances = np.linalg.norm(places[:, None] - places, axis=2) + np.diag(np.full(len(places), np.inf))
    return (labels[distances.argmin(1)] == labels).mean()


def test_the_map_shows_the_clusters_that_exist_and_invents_none():
    points, labels = blobs(600, 12, 0.4)
    places = layout.lay_out(points, labels, 0)
    assert_array_equal(places, layout.lay_out(points, labels, 0))
    assert trustworthiness(points, places) > 0.97
    assert nearest_agree(places, labels) > 0.98
    arbitrary = np.random.default_rng(1).integers(3, size=600)
    assert nearest_agree(layout.lay_out(points, arbitrary, 0), arbitrary) < 0.5


def test_a_sampled_map_keeps_small_archetypes():
    labels = np.repeat([0, 1, 2], [60_000, 40_000, 3])
    drawn = layout.sample_for_map(labels, 0)
    assert len(set(drawn)) == layout.MOST_POINTS
    assert np.bincount(labels[drawn])[2] == 3
    assert np.mean(labels[drawn] == 0) == pytest.approx(0.6, abs=0.02)


@pytest.mark.parametrize(("count", "k", "branches"), [(300, 12, 12), (300, 2, 8), (5, 2, 5), (300, 100, 60)])
def test_the_branches_are_scipys_cut(count, k, branches):
    points, labels = blobs(count, k, 1.5)
    merges = linkage(points, "ward")
    tree, cut = top_of_tree(merges, labels), fcluster(merges, branches, "maxclust")
    assert sorted(tree.texts.tolist()) == sorted(contingency_matrix(cut, labels).tolist())
    assert_allclose(np.sort(tree.heights.max(1)), merges[1 - branches :, 2])


def test_breakdowns_match_pandas():
    random = np.random.default_rng(0)
    days = np.datetime64("2021-01-01") + random.choice([*range(31), *range(59, 74)], 500).astype("m8[D]")
    days[:20] = "NaT"
    columns = {"chat": (0, 3), "words": (1, 9), "belief": (0, 2), "archetype": (-1, 4)}
    frame = pd.DataFrame(
        {name: random.integers(*ends, 500) for name, ends in columns.items()} | {"day": days}
    )
    chat, words, belief, archetype = (frame[name].to_numpy() for name in columns)
    shares = LabelShares(belief[archetype >= 0], np.flatnonzero(archetype >= 0))
    messages = Messages(["@one", "@two", "three"], chat, days, words, belief, archetype, shares)

    periods, readable = by_period(messages, 4), frame[frame.archetype >= 0]
    monthly = readable.dropna().set_index("day").resample("MS").belief
    assert (periods.names, periods.undated) == (["2021-01", "2021-02", "2021-03"], 20)
    assert periods.partial.tolist() == [False, False, True]
    assert_array_equal(periods.readable, monthly.count())
    assert_allclose([periods.labelled_shares, periods.estimates.share], [monthly.mean()] * 2)

    chats, order = by_chat(messages, 4), frame.chat.value_counts().index
    assert len(set(chats.names)) == 3
    assert_array_equal(chats.words, frame.groupby("chat").words.sum()[order])
    assert_array_equal(chats.last, frame.groupby("chat").day.max()[order])
    mix = pd.crosstab(readable.chat, readable.archetype, normalize="index").loc[order]
    assert_allclose(chats.archetype_shares(), mix)
    within = readable.pivot_table("belief", "chat", "archetype").loc[order]
    assert_allclose(chats.cells.grid(chats.cells.estimates.share, 3), within)


def examples(texts, count):
    each = np.arange(len(texts))
    return [example.text for example in typical_examples(texts, each, each, 0 * each, each, count, 99)]


def test_five_examples_of_two_texts_are_those_two():
    assert examples(["ferry late", "ferry late again"], 5) == ["ferry late", "ferry late again"]


def test_examples_differ_once_masked_and_pass_over_reposts():
    assert examples(["call 91234567", "call 97654321"], 2) == ["call [phone]"]
    assert examples(["a b c d e", "a b c d e !", "x y z", "far out"], 2) == ["a b c d e", "x y z"]
