import itertools
import json
import math
import os
import subprocess

import numpy as np
import pytest
from uv import find_uv_bin

from sibe_jax.analysis.keywords import tokenize
from sibe_jax.analysis.scoring.coherence import Coherence, coherence, keyword_diversity

WORDS = [f"word{i}" for i in range(400)]
KEYWORDS = [WORDS[:6], WORDS[4:14], WORDS[20:22]]
GENSIM = """
import json, sys
from gensim.corpora import Dictionary
from gensim.models import CoherenceModel

docs, topics = json.load(sys.stdin)
given = {"texts": docs, "dictionary": Dictionary(docs), "processes": 1}
print(json.dumps([
    [CoherenceModel(topics=[words], coherence=name, **given).get_coherence() for words in topics]
    for name in ("c_v", "c_npmi")
]))
"""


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


@pytest.fixture(scope="module")
def gensim():
    """Runs its script on a case's texts. gensim has no build for a Python after 3.13."""
    environment = os.environ | {"UV_PYTHON": "3.13", "UV_PYTHON_DOWNLOADS": "never", "PYENV_VERSION": "3.13"}
    uv = find_uv_bin()
    if subprocess.run([uv, "python", "find", "--no-project"], env=environment).returncode:
        pytest.skip("gensim needs Python 3.13: `uv python install 3.13`")

    def run(docs):
        command = [uv, "run", "--no-project", "--with=gensim", "python", "-c", GENSIM]
        given = json.dumps([docs, KEYWORDS])
        return json.loads(subprocess.check_output(command, input=given, env=environment, text=True))

    return run


@pytest.mark.parametrize(
    ("lengths", "repeats"),
    [([0, 1, 9, 10, 11, 60, 109, 110, 111, 250] * 4, False), ([3, 10] * 400, True)],
    ids=["long texts without repeats", "short texts with repeats"],
)
def test_agrees_with_gensim(gensim, lengths, repeats):
    docs = documents(lengths, repeats=repeats)
    result = score(docs)
    np.testing.assert_allclose([result.c_v, result.npmi], gensim(docs), atol=1e-9)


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
