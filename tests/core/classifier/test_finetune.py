"""The split, the scores, and whole fine-tunes of tiny models."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax
from sklearn import metrics
from sklearn.model_selection import train_test_split

from sibe_jax import Encoder, InputError
from sibe_jax.core.classifier.finetune import finetune, scores, shuffled_batches
from sibe_jax.core.classifier.labels import belief_probabilities, positive_column
from sibe_jax.core.classifier.splits import split
from sibe_jax.core.encoders.hub import find_checkpoint
from sibe_jax.settings import ClassifierSettings, Config


def tune(folder, data, precision="float32", seed=0, **changes):
    settings = ClassifierSettings(**{"epochs": 10, "learning_rate": 1e-2, "batch_size": 14} | changes)
    return finetune(
        find_checkpoint(folder),
        data.texts,
        data.beliefs,
        Config(classifier=settings, precision=precision, seed=seed),
    )


@pytest.mark.parametrize(("sizes", "share"), [((80, 20), 0.2), ((50, 150), 0.1), ((12, 8), 0.5)])
def test_the_split_is_stratified_like_scikit_learns(sizes, share):
    labels = np.random.default_rng(0).permutation(np.repeat([0, 1], sizes))
    train, validation = split(labels, share, 0)
    _, expected = train_test_split(labels, test_size=share, stratify=labels, random_state=0)
    assert_array_equal(np.bincount(labels[validation]), np.bincount(expected))
    assert sorted([*train, *validation]) == list(range(len(labels)))
    assert_array_equal(split(labels, share, 0)[1], validation)
    assert split(labels, share, 1)[1].tolist() != validation.tolist()


@pytest.mark.parametrize("share", [0.01, 0.99])
def test_a_rare_class_is_on_both_sides(share):
    labels = np.repeat([0, 1], [40, 2])
    assert [set(labels[side]) for side in split(labels, share, 0)] == [{0, 1}, {0, 1}]


def test_each_epoch_sees_every_text_once_in_a_new_order():
    first, second = (shuffled_batches(35, 16, 0, epoch) for epoch in (0, 1))
    assert list(map(len, first)) == [16, 16, 3]
    assert sorted(np.concatenate(first)) == sorted(np.concatenate(second)) == list(range(35))
    assert first[0].tolist() != second[0].tolist()


@pytest.mark.parametrize("bias", [-99, -1, 0, 1, 99])
def test_scores_match_scikit_learn(bias):
    random = np.random.default_rng(0)
    labels = random.integers(0, 2, 300_000 if bias == 0 else 50)
    logits = random.normal(size=(len(labels), 2)) + np.outer(labels + bias, [0, 1])
    pair, found = (labels, logits.argmax(1)), scores(labels, logits)
    expected = metrics.precision_recall_fscore_support(*pair, average="binary", zero_division=0)[:3]
    assert [found[name] for name in ("precision", "recall", "f1")] == pytest.approx(expected)
    assert found["accuracy"] == pytest.approx(metrics.accuracy_score(*pair))
    assert found["mcc"] == pytest.approx(metrics.matthews_corrcoef(*pair))
    assert found["confusion"] == metrics.confusion_matrix(*pair).tolist()


@pytest.mark.parametrize(
    ("family", "precision", "sizes"),
    [
        ("bert", "float32", (16, 2, 24)),
        ("distilbert", "float32", (16, 2, 24)),
        ("roberta", "bfloat16", (15, 3, 7)),
    ],
)
def test_a_tiny_model_learns_and_saves_what_it_learned(
    tiny_model, synthetic, make_synthetic, tmp_path, family, precision, sizes
):
    tuned, unseen = (
        tune(tiny_model(family, (), *sizes, noise=0), synthetic, precision),
        make_synthetic(30, seed=1),
    )
    assert [epoch["epoch"] for epoch in tuned.epochs] == list(range(1, 11))
    assert (tuned.training_texts, tuned.validation_texts) == (96, 24)
    assert tuned.epochs[-1]["f1"] > 0.9
    logits = tuned.encoder.logits(unseen.texts)
    assert (logits.argmax(1) == unseen.beliefs).mean() > 0.9
    tuned.encoder.save_pretrained(tmp_path)
    assert_allclose(
        Encoder.from_pretrained(tmp_path, precision, head=True).logits(unseen.texts), logits, 1e-5
    )
    assert positive_column(find_checkpoint(tmp_path), None) == 1


def test_the_seed_fixes_a_fine_tune(tiny_model, synthetic):
    first, again, other = (tune(tiny_model(), synthetic, seed=seed, epochs=1).epochs for seed in (0, 0, 1))
    assert first == again != other


def test_divergence_is_reported(tiny_model, synthetic):
    with pytest.raises(InputError, match="learning_rate"):
        tune(tiny_model(), synthetic, learning_rate=1e30)


def test_the_positive_class_is_found_by_name(tiny_model):
    assert positive_column(find_checkpoint(tiny_model("bert", ("CONSPIRACY", "CRITICAL"))), None) == 0
    unnamed = find_checkpoint(tiny_model("bert", ("a", "b")))
    assert positive_column(unnamed, "B") == 1
    with pytest.raises(InputError, match="positive_label"):
        positive_column(unnamed, None)
    with pytest.raises(InputError, match="3 labels"):
        positive_column(find_checkpoint(tiny_model("bert", ("a", "b", "c"))), "a")


@pytest.mark.parametrize("column", [0, 1])
def test_probabilities_are_a_softmax_that_cannot_overflow(column):
    logits = np.array([[0.0, 0], [1, -2], [-1e4, 1e4]])
    assert_allclose(belief_probabilities(logits, column), softmax(logits, axis=1)[:, column])
