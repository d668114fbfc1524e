"""Encoder outputs against Hugging Face's PyTorch models."""

import io

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import softmax
from tqdm import tqdm

from sibe_jax import Encoder, InputError
from tests.support.hugging_face import assert_close, reference, relative_errors

FAMILIES = ("bert", "roberta", "distilbert")
TEXTS = ["ferry", "", "bread of the oven", "goal <pad> [PAD] goal", "ferry", "the secret plot " * 15, "über"]


@pytest.mark.parametrize("family", FAMILIES)
def test_vectors_match_packed_or_alone(tiny_model, family):
    encoder, expected = Encoder.from_pretrained(tiny_model(family)), reference(tiny_model(family), TEXTS)
    assert_close(encoder.encode(TEXTS), expected)
    assert_close(np.vstack([encoder.encode([text]) for text in TEXTS]), expected)


@pytest.mark.parametrize("family", FAMILIES)
def test_logits_match_with_or_without_vectors(tiny_model, family):
    folder = tiny_model(family, ("a", "b", "c"))
    encoder, expected = Encoder.from_pretrained(folder, head=True), reference(folder, TEXTS, head=True)
    both = encoder.run(TEXTS, vectors=True, logits=True)
    assert encoder.labels == ["a", "b", "c"]
    assert_close(encoder.logits(TEXTS), expected)
    assert_close(both.logits, expected)
    assert_close(both.vectors, reference(folder, TEXTS))


@pytest.mark.parametrize("activation", ["gelu_new", "relu"])
def test_activation_and_epsilon_come_from_the_config(tiny_model, activation):
    folder = tiny_model("bert", hidden_act=activation, layer_norm_eps=0.01)
    assert_close(Encoder.from_pretrained(folder).encode(TEXTS), reference(folder, TEXTS))


@pytest.mark.parametrize("name", ["FacebookAI/roberta-base", "sentence-transformers/all-MiniLM-L6-v2"])
def test_pretrained_models_match(name):
    texts = ["The 7:40 ferry is late again.", " Вода 水 🙂", "They don't want you to know. " * 12, "ok"]
    encoder, expected = Encoder.from_pretrained(name, max_length=60), reference(name, texts, max_length=60)
    assert relative_errors(encoder.encode(texts), expected).max() < 1e-4
    assert relative_errors(encoder.encode(texts[:1]), expected[:1]).max() < 1e-4


@pytest.mark.parametrize("family", ["bert", "roberta"])
@pytest.mark.parametrize("max_length", [3, 8, None])
def test_long_texts_are_cut_and_counted(tiny_model, family, max_length):
    folder, limit = tiny_model(family), max_length or 128
    texts = ["ferry " * (words - 1) + "cake" for words in (limit - 2, limit - 1, 300)]
    encoded = Encoder.from_pretrained(folder, max_length=max_length).run(texts, vectors=True, logits=False)
    assert encoded.truncated == 2
    assert_close(encoded.vectors, reference(folder, texts, max_length=limit))


@pytest.mark.parametrize("family", ["bert", "roberta"])
@pytest.mark.parametrize("column", [0, 2])
def test_long_texts_can_be_read_whole(tiny_model, synthetic, family, column):
    folder, words = tiny_model(family, ("a", "b", "c")), " ".join(synthetic.texts).split()
    # Ten words fit in a window, and each window starts eight words after the one before.
    starts = {0: [0], 10: [0], 11: [0, 8], 18: [0, 8], 19: [0, 8, 16], 45: [0, 8, 16, 24, 32, 40]}
    texts = [" ".join(words[count : 2 * count]) for count in starts]
    encoder = Encoder.from_pretrained(folder, max_length=12, head=True)
    encoded = encoder.run(texts, vectors=True, logits=True, whole=True, column=column)
    windows = [
        " ".join(t.split()[i : i + 10]) for t, at in zip(texts, starts.values(), strict=True) for i in at
    ]
    owners = np.repeat(range(len(texts)), list(map(len, starts.values())))
    vectors, logits = reference(folder, windows), reference(folder, windows, head=True)
    sizes, chances = np.array([len(w.split()) + 2 for w in windows]), softmax(logits, 1)[:, column]
    for text in range(len(texts)):
        own = owners == text
        assert_close(encoded.vectors[text], np.average(vectors[own], 0, sizes[own]))
        assert_close(encoded.logits[text], logits[own][chances[own].argmax()])
    assert encoded.truncated == 0
    assert_close(encoder.run(texts, vectors=True, logits=False, whole=True).vectors, encoded.vectors)
    with pytest.raises(InputError, match="column"):
        encoder.run(texts, vectors=False, logits=True, whole=True)


def test_one_bar_counts_the_texts_of_several_calls(tiny_model, synthetic):
    encoder, bar = Encoder.from_pretrained(tiny_model()), tqdm(file=io.StringIO())
    for texts in (synthetic.texts * 2, [], TEXTS):
        before = bar.n
        encoder.run(texts, vectors=True, logits=False, bar=bar)
        assert bar.n - before == len(texts)


def test_a_hundred_lengths_need_few_compilations(tiny_model, compilations):
    folder, texts = tiny_model("bert", width=12), ["ferry " * words for words in range(1, 101)]
    encoder = Encoder.from_pretrained(folder)
    with compilations() as names:
        alone = np.vstack([encoder.encode([text]) for text in texts])
        together = encoder.encode(texts)
    assert 0 < len(names) <= 24
    assert_close(alone, reference(folder, texts))
    assert_close(together, alone)


@pytest.mark.parametrize(("width", "heads", "inner"), [(16, 2, 24), (15, 3, 7), (3, 3, 1)])
def test_bfloat16_stays_near_float32(tiny_model, width, heads, inner):
    folder = tiny_model("roberta", ("a", "b"), width, heads, inner)
    encoded = Encoder.from_pretrained(folder, "bfloat16", head=True).run(TEXTS, vectors=True, logits=True)
    assert encoded.vectors.dtype == encoded.logits.dtype == np.float32
    # bfloat16 keeps 8 bits, and a handful of its roundings add up.
    assert 0 < relative_errors(encoded.vectors, reference(folder, TEXTS)).max() < 2**-5
    assert_allclose(encoded.logits, reference(folder, TEXTS, head=True), atol=2**-5)


def test_no_texts_give_no_rows(tiny_model):
    assert Encoder.from_pretrained(tiny_model()).encode([]).shape == (0, 16)


@pytest.mark.parametrize("texts", ["ferry", ["ferry", None], [float("nan")]])
def test_anything_but_a_list_of_strings_is_refused(tiny_model, texts):
    with pytest.raises(InputError, match="list of strings"):
        Encoder.from_pretrained(tiny_model()).encode(texts)


@pytest.mark.parametrize("option", [{"max_length": 129}, {"max_length": 2}, {"precision": "int8"}])
def test_impossible_options_are_named(tiny_model, option):
    with pytest.raises(InputError, match=next(iter(option))):
        Encoder.from_pretrained(tiny_model("roberta"), **option)


def test_logits_need_a_head(tiny_model):
    with pytest.raises(InputError, match="head"):
        Encoder.from_pretrained(tiny_model()).logits(TEXTS)
