"""Evening out batches keeps every text and every batch's size."""

import numpy as np
import pytest

from sibe_jax.core.classifier.batches import evened
from sibe_jax.core.classifier.finetune import shuffled_batches


def lengths_of_posts(count, seed):
    return np.random.default_rng(seed).lognormal(4.5, 0.7, count).clip(3, 512).astype(int)


@pytest.mark.parametrize(("count", "size"), [(1, 16), (17, 16), (1000, 1), (1733, 20)])
def test_each_text_comes_once_in_batches_of_the_same_sizes(count, size):
    before = shuffled_batches(count, size, 0, 0)
    after = evened(before, lengths_of_posts(count, count))
    assert list(map(len, after)) == list(map(len, before))
    assert sorted(np.concatenate(after)) == list(range(count))


def test_batches_have_about_as_many_tokens_and_still_differ_between_epochs():
    lengths = lengths_of_posts(3200, 0)
    first, second = (evened(shuffled_batches(3200, 16, 0, epoch), lengths) for epoch in (0, 1))
    assert max(lengths[batch].sum() for batch in first) < 1.1 * 16 * lengths.mean()
    assert max(len(set(a) & set(b)) for a in first for b in second) <= 5
