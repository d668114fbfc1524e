"""The ready classifiers' arithmetic, and the shipped files."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.feature_extraction.text import CountVectorizer

from sibe_jax import load_config
from sibe_jax.core.classifier import ready
from sibe_jax.core.classifier.ready import Ready, word_features, words_of

TEXTS = ["A False-Flag, a PSYOP, a psyop!", "the flag is false", "", "🙂", "ferry " * 400 + "psyop"]


def test_words_and_cues_are_counted_as_scikit_learn_does():
    def present(vocabulary):
        options = {"tokenizer": words_of, "token_pattern": None, "ngram_range": (1, 2), "binary": True}
        return CountVectorizer(vocabulary=vocabulary, **options).transform(TEXTS).toarray()

    vocabulary, cues = ["flag", "a", "ferry"], ["false flag", "psyop"]
    features = word_features(TEXTS, vocabulary, cues).toarray()
    assert_allclose(features[:, :-1], present(vocabulary) * 1.5 / np.sqrt([[9], [9], [5], [5], [6]]))
    assert present(cues).sum(1).tolist() == [2, 0, 0, 0, 0]
    assert_allclose(features[:, -1], np.log1p(present(cues).sum(1)))


@pytest.mark.parametrize(
    ("recipe", "path"), [("default", ready.ENGLISH_FILE), ("multilingual", ready.MULTILINGUAL_FILE)]
)
def test_a_shipped_file_is_small_and_reads_its_recipes_own_vectors(recipe, path, tmp_path):
    model, settings = Ready.load(path), load_config(recipe).embed
    assert (model.encoder.name, model.encoder.max_length) == (settings.model, settings.max_length)
    assert path.stat().st_size < 300_000 and "CC BY-SA" in model.credit
    model.save(tmp_path / "copy.json")
    assert (tmp_path / "copy.json").read_bytes() == path.read_bytes()


def test_a_probability_depends_on_its_own_text_and_its_vectors_direction():
    model, vectors = Ready.load(ready.ENGLISH_FILE), np.random.default_rng(0).normal(size=(len(TEXTS), 384))
    alone = [model.probabilities([text], 3 * x[None])[0] for text, x in zip(TEXTS, vectors, strict=True)]
    assert_allclose(model.probabilities(TEXTS, vectors), alone, rtol=1e-6)
    with_cues, without = model.probabilities(TEXTS[:2], vectors[[0, 0]])
    assert with_cues > 3 * without
