"""Dropout masks behave like independent coin tosses. Bounds are five standard errors."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from sibe_jax.core.encoders.architecture import Reach
from sibe_jax.core.encoders.attention import attention
from sibe_jax.core.encoders.hub import find_checkpoint
from sibe_jax.core.encoders.layers import dropout
from sibe_jax.core.encoders.packing import Batch

ONES = np.ones((512, 384), np.float32)
ROWS = np.arange(512, dtype=np.uint32)


def dropped(rate, seed, site=0):
    return np.asarray(dropout(jnp.asarray(ONES), rate, np.uint32(seed), site, ROWS))


def assert_independent(a, b):
    assert abs(np.corrcoef(a.ravel(), b.ravel())[0, 1]) < 5 / np.sqrt(a.size)


@pytest.mark.parametrize("rate", [0.1, 0.5, 0.9])
def test_the_rate_holds_overall_and_in_each_row_and_column(rate):
    y = dropped(rate, 7)
    assert_allclose(np.unique(y), [0, 1 / (1 - rate)], rtol=1e-6)
    for axis, count in ((None, y.size), (0, y.shape[0]), (1, y.shape[1])):
        assert np.abs((y == 0).mean(axis) - rate).max() < 5 * np.sqrt(rate * (1 - rate) / count)


@pytest.mark.parametrize("seed", [0, 12345, 2**32 - 9])
def test_masks_are_independent_across_seeds_sites_and_places(seed):
    y = dropped(0.1, seed)
    assert_array_equal(y, dropped(0.1, seed))
    assert_independent(y, dropped(0.1, seed + 1))
    assert_independent(y, dropped(0.1, seed, site=1))
    for lag in (1, 2, 64, 384, 2**16):
        assert_independent(y.ravel()[lag:], y.ravel()[:-lag])


def test_a_mask_follows_its_row_wherever_that_is_packed():
    order = np.random.default_rng(0).permutation(ROWS)[:100]
    assert_array_equal(dropout(ONES[:100], 0.3, np.uint32(3), 0, order), dropped(0.3, 3)[order])


def test_attention_masks_are_independent_across_heads_queries_and_keys(tiny_model):
    tokens, heads = 128, 8
    index = np.arange(tokens, dtype=np.uint32)
    batch = Batch(((1, tokens),), index, index, index * 0, index + 1000, index[:1])
    # With equal scores and one-hot values, the output is the mask.
    zeros, values = jnp.zeros((tokens, heads, tokens)), jnp.eye(tokens)[:, None].repeat(heads, 1)
    layer = find_checkpoint(tiny_model(heads=heads)).architecture, Reach(), jnp.dtype("float32")
    lost = np.asarray(attention(zeros, zeros, values, None, batch, *layer, np.uint32(5))) == 0
    assert abs(lost.mean() - 0.1) < 5 * np.sqrt(0.09 / lost.size)
    for shift in ((1, 0, 0), (0, 1, 0), (0, 0, 1), (1, 0, 1), (1, 0, -1), (1, 1, 0)):
        assert_independent(lost, np.roll(lost, shift, (0, 1, 2)))


def test_the_backward_pass_uses_the_same_mask():
    gradient = jax.grad(lambda x: dropout(x, 0.3, np.uint32(3), 0, ROWS).sum())(ONES)
    assert_array_equal(gradient, dropped(0.3, 3))


def test_no_seed_or_no_rate_drops_nothing():
    assert_array_equal(dropout(ONES, 0.5, None, 0, ROWS), ONES)
    assert_array_equal(dropped(0, 1), ONES)
