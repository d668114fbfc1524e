"""Dropout masks behave like independent coin tosses. Bounds are five standard errors."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from sibe_jax.encoders.layers import dropout

ONES = np.ones((512, 384), np.float32)


def dropped(rate, seed, site=0):
    return np.asarray(dropout(jnp.asarray(ONES), rate, np.uint32(seed), site))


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


def test_the_backward_pass_uses_the_same_mask():
    gradient = jax.grad(lambda x: dropout(x, 0.3, np.uint32(3)).sum())(ONES)
    assert_array_equal(gradient, dropped(0.3, 3))


def test_no_seed_or_no_rate_drops_nothing():
    assert_array_equal(dropout(ONES, 0.5, None), ONES)
    assert_array_equal(dropped(0, 1), ONES)
