"""Packed batches hold every text once, whole, and inside one row."""

import dataclasses

import jax
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from sibe_jax.core.classifier.batches import plan_parts
from sibe_jax.core.encoders.hub import find_checkpoint
from sibe_jax.core.encoders.packing import EMPTY, assemble, first_fit, pack_all, row_widths
from sibe_jax.core.encoders.tokens import Tokens


def tokens_of(lengths):
    """Every token has its own id."""
    lengths = np.asarray(lengths)
    positions = np.concatenate([np.arange(length) for length in lengths])
    return Tokens(
        np.arange(len(positions)) + 1,
        positions,
        np.cumsum(lengths) - lengths,
        lengths,
        0,
        np.arange(len(lengths)),
    )


def chat_lengths(seed, count):
    return np.random.default_rng(seed).lognormal(1 + seed % 5, 0.9, count).astype(int).clip(2, 512)


def check_batch(tokens, batch, texts):
    texts = texts[texts != EMPTY]
    batch, widths = jax.device_get(batch), row_widths(batch.shape)
    row_of = np.repeat(np.arange(len(widths)), widths)
    assert len(batch.ids) == len(row_of)
    for slot, text in enumerate(texts):
        places, count = np.flatnonzero(batch.segments == slot), tokens.lengths[text]
        assert_array_equal(batch.ids[places], tokens.ids[tokens.starts[text] :][:count])
        assert_array_equal(batch.positions[places], np.arange(count))
        assert_array_equal(batch.origins[places], tokens.starts[text] + np.arange(count))
        assert batch.starts[slot] == places[0]
        assert row_of[places[0]] == row_of[places[-1]]
    assert (batch.segments < len(batch.starts)).sum() == tokens.lengths[texts].sum()


@pytest.mark.parametrize(
    "lengths", [[2], [512], [2] * 700, [64] * 17, [65] * 40, *(chat_lengths(seed, 300) for seed in range(5))]
)
@pytest.mark.parametrize("batch_tokens", [256, 32768])
def test_every_text_is_packed_once(lengths, batch_tokens):
    tokens, packed = tokens_of(lengths), []
    for batch, texts in pack_all(tokens, batch_tokens, 384):
        check_batch(tokens, batch, texts)
        packed += texts[texts != EMPTY].tolist()
    assert sorted(packed) == list(range(len(lengths)))


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_a_large_input_has_few_shapes_and_little_padding(seed):
    tokens = tokens_of(chat_lengths(seed, 3000))
    batches = [batch for batch, _ in pack_all(tokens, 1024, 768)]
    assert len({(batch.shape, len(batch.starts)) for batch in batches}) <= 8
    assert len(tokens.ids) / sum(len(batch.ids) for batch in batches) > 0.85


@pytest.mark.parametrize("rows", range(1, 17))
def test_a_small_input_is_padded_by_less_than_a_third(rows):
    ((batch, _),) = pack_all(tokens_of([64] * rows), 1024, 768)
    assert 64 * rows / len(batch.ids) > 2 / 3


def test_first_fit_says_when_texts_do_not_fit():
    assert first_fit([3, 5, 2], [5, 5]) == [[1], [0, 2]]
    assert first_fit([4, 4, 2], [5, 5]) is None


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(
    ("batch_size", "devices", "accumulate"), [(1, 1, 1), (16, 1, 1), (16, 3, 2), (5, 8, 4)]
)
def test_training_batches_fit_a_few_shapes(tiny_model, seed, batch_size, devices, accumulate):
    large = dataclasses.replace(find_checkpoint(tiny_model()).architecture, width=1024, depth=24)
    tokens = tokens_of(chat_lengths(seed, 403))
    batches = np.split(np.arange(403), range(batch_size, 403, batch_size))
    plans = plan_parts(batches, tokens.lengths, large, devices, accumulate)
    assert len({part[1:] for parts in plans for part in parts}) <= 8
    assert len(plans[0]) == (2 if devices == 3 else 1)
    for members, parts in zip(batches, plans, strict=True):
        packed = []
        for shares, shape, slots, _ in parts:
            assert len(shares) == devices
            for rows in shares:
                batch, texts = assemble(tokens, [rows], shape, slots)
                check_batch(tokens, batch, texts)
                packed += texts[texts != EMPTY].tolist()
        assert sorted(packed) == members.tolist()
