"""Sentiment and emotions, and how the seven features join the encoder's vectors."""

import numpy as np
import pytest
import transformers
from numpy.testing import assert_allclose
from sklearn.preprocessing import normalize

from sibe_jax import Encoder, InputError
from sibe_jax.core.encoders.hub import find_checkpoint
from sibe_jax.core.features import affect
from sibe_jax.core.features.discourse import FEATURES, discourse_features
from sibe_jax.core.features.enrich import enrich, join
from sibe_jax.settings import EmbedSettings

CLEAR = {
    "joy": "I am so happy, what a wonderful fun day!",
    "anger": "I am furious, I hate these idiots!",
    "fear": "I am terrified, this is so scary.",
    "sadness": "I feel so sad and lonely, I keep crying.",
}


def features(texts, **settings):
    def encode(name, max_length, output):
        encoder = Encoder.from_pretrained(name, max_length=max_length, head=output == "logits")
        return encoder.logits(texts) if output == "logits" else encoder.encode(texts)

    return dict(zip(FEATURES, discourse_features(texts, EmbedSettings(**settings), encode).T, strict=True))


def test_the_shipped_heads_read_clear_feelings():
    found = features([*CLEAR.values(), "The meeting is on Tuesday."])
    emotions = np.column_stack([found[emotion] for emotion in CLEAR])
    assert emotions[:4].argmax(1).tolist() == [0, 1, 2, 3]
    assert emotions.min() >= 0 and emotions.max() <= 1 and emotions[4].max() < 0.2
    assert np.sign(found["sentiment"][:4]).tolist() == [1, -1, -1, -1]
    assert np.abs(found["sentiment"]).max() <= 1 and np.abs(found["sentiment"]).argmin() == 4


@pytest.mark.parametrize("problem_type", [None, "multi_label_classification"])
def test_named_classifiers_match_the_transformers_pipeline(tiny_model, synthetic, problem_type):
    texts, names = synthetic.texts[:5], ("fear", "surprise", "sad", "JOY", "anger")
    sentiment = str(tiny_model("distilbert", ("NEG", "NEU", "POS")))
    emotion = str(tiny_model("roberta", names, problem_type=problem_type))
    found = features(texts, sentiment_model=sentiment, emotion_model=emotion, max_length=64)

    def expected(folder):
        rows = transformers.pipeline("text-classification", folder, top_k=None, device="cpu")(texts)
        return [{entry["label"]: entry["score"] for entry in row} for row in rows]

    assert_allclose(found["sentiment"], [row["POS"] - row["NEG"] for row in expected(sentiment)], atol=1e-5)
    theirs = [[row[name] for name in ("JOY", "anger", "fear", "sad")] for row in expected(emotion)]
    assert_allclose(np.column_stack([found[name] for name in CLEAR]), theirs, atol=1e-5)


@pytest.mark.parametrize(("labels", "complaint"), [(("a", "b"), "no label 'joy'"), ((), "no classification")])
def test_a_model_without_the_labels_is_refused(tiny_model, labels, complaint):
    with pytest.raises(InputError, match=complaint):
        affect.label_columns(find_checkpoint(tiny_model("bert", labels)), affect.EMOTIONS)


@pytest.mark.parametrize("unit_length", [False, True])
def test_joined_vectors_are_centred_and_of_length_one(unit_length):
    vectors, seven = np.hsplit(np.random.default_rng(0).normal(3, 1, (30, 17)), [10])
    joined = join(vectors, seven, EmbedSettings(unit_length=unit_length, feature_weight=0.3))
    expected = np.hstack([normalize(vectors) if unit_length else vectors, 0.3 * seven])
    enriched, mean = enrich(joined)
    assert_allclose(enriched, normalize(expected - expected.mean(0)), atol=1e-5)
    assert_allclose(enrich(joined[:1], mean)[0], enriched[:1])
