import itertools
import math

import numpy as np
import pytest
from gensim.corpora import Dictionary
from gensim.models import CoherenceModel

from sibe_jax.analysis.keywords import tokenize
from sibe_jax.analysis.scoring.coherence import Coherence, coherence, keyword_diversity

WORDS = [f"word{i}" for i in range(400)]
KEYWORDS = [WORDS[:6], WORDS[4:14], WORDS[20:22]]


def documents(lengths, *, repeats):
    rng = np.random.default_rng(0)
    return [rng.choice(WORDS, length, replace=repeats).tolist() for length in lengths]


def score(docs, keywords=KEYWORDS):
    return coherence(tokenize([" ".join(doc) for doc in docs]), keywords)


def brute_force_npmi(docs, words, size):
    windows = [set(doc[i : i + size]) for doc in docs for i in range(max(len(doc) - size + 1, 1))]

    def share(*some):
        return sum(window.issuperset(some) for window in windows) / len(windows)

    def npmi(a, b):
        joint = share(a, b) + 1e-12
        return math.log(joint / (share(a) * share(b))) / -math.log(joint)

    return np.array([[npmi(a, b) for b in words] for a in words])


@pytest.mark.parametrize(
    ("lengths", "repeats"),
    [([0, 1, 9, 10, 11, 60, 109, 110, 111, 250] * 4, False), ([3, 10] * 400, True)],
    ids=["long texts without repeats", "short texts with repeats"],
)
@pytest.mark.parametrize(("ours", "theirs"), [("c_v", "c_v"), ("npmi", "c_npmi")])
def test_agrees_with_gensim(lengths, repeats, ours, theirs):
    docs = documents(lengths, repeats=repeats)
    expected = []
    for words in KEYWORDS:
        model = CoherenceModel(
            topics=[words], texts=docs, dictionary=Dictionary(docs), coherence=theirs, processes=1
        )
        expected.append(model.get_coherence())
    np.testing.assert_allclose(getattr(score(docs), ours), expected, atol=1e-9)


def test_long_texts_with_repeats_agree_with_brute_force():
    docs = documents([0, 5, 110, 111, 900, 700], repeats=True)
    docs.append(WORDS[:8] * 20 + WORDS[100:250] + WORDS[:3])
    result = score(docs)
    for words, c_v, npmi in zip(KEYWORDS, result.c_v, result.npmi, strict=True):
        wide, narrow = brute_force_npmi(docs, words, 110), brute_force_npmi(docs, words, 10)
        total = wide.sum(axis=0)
        cosines = [row @ total / math.sqrt((row @ row) * (total @ total)) for row in wide]
        pairs = itertools.permutations(range(len(words)), 2)
        assert c_v == pytest.approx(np.mean(cosines), abs=1e-9)
        assert npmi == pytest.approx(np.mean([narrow[pair] for pair in pairs]), abs=1e-9)


def test_fewer_than_two_known_keywords_have_no_score():
    keywords = [[], ["ferry"], ["ferry", "ferry"], ["ferry", "absent"]]
    assert score([["ferry", "late"], ["bread"]], keywords) == Coherence([None] * 4, [None] * 4)
    assert score([[]], [[]]) == Coherence([None], [None])


@pytest.mark.parametrize("others", [[], [["bread"]]], ids=["in every window", "in some windows"])
def test_inseparable_words_score_one(others):
    result = score([["ferry", "late"], *others], [["ferry", "late"]])
    assert result.c_v + result.npmi == pytest.approx([1, 1])


def test_keyword_diversity():
    assert keyword_diversity([["ferry", "late"], ["bread", "late"], []]) == 0.75
    assert keyword_diversity([[], []]) is None
