"""The everyday messages, and how they join a labelled file's batches."""

import collections

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from sibe_jax.core.classifier.everyday import EVERYDAY_FILE, Training, read_messages, with_everyday
from sibe_jax.core.classifier.finetune import shuffled_batches
from sibe_jax.corpus import clean

EVERYDAY = read_messages(EVERYDAY_FILE)


def training_of(count):
    epochs = [shuffled_batches(count, 16, 0, epoch) for epoch in range(3)]
    return Training([f"text {i}" for i in range(count)], np.linspace(0.1, 1, count), epochs)


def test_the_messages_are_distinct_and_spelled_as_a_corpus_is():
    assert len(set(EVERYDAY)) == len(EVERYDAY) > 600
    assert [text for text in EVERYDAY if not text or clean(text) != text] == []


@pytest.mark.parametrize("count", [10, 200, 5000])
def test_a_file_of_any_size_keeps_its_steps_and_its_weight(count):
    before = training_of(count)
    after = with_everyday(before, 0.25, 0, before.texts)
    assert after.texts[:count] == before.texts and set(after.texts[count:]) <= set(EVERYDAY)
    assert_array_equal(after.labels, [*before.labels, *[0] * (len(after.texts) - count)])
    uses = collections.Counter()
    for old, new in zip(before.epochs, after.epochs, strict=True):
        for own, mixed in zip(old, new, strict=True):
            assert_array_equal(mixed[mixed < count], own)
            assert len(mixed) - len(own) == -(-len(own) // 4)
            uses.update(mixed[mixed >= count].tolist())
    assert sorted(uses) == list(range(count, len(after.texts)))
    assert max(uses.values()) - min(uses.values()) <= 1


def test_a_labelled_message_is_never_added_and_a_share_of_zero_adds_none():
    before, (*labelled, left) = training_of(40), EVERYDAY
    assert with_everyday(before, 0.25, 0, labelled).texts[40:] == [left]
    assert with_everyday(before, 0.25, 0, EVERYDAY) is before
    assert with_everyday(before, 0, 0, []) is before
