"""Identical texts are computed once and counted in full."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Int

from sibe_jax.corpus.cleaning import clean, is_readable


@dataclass
class Distinct:
    texts: list[str]  # Cleaned, and sorted so that row order never matters.
    index: Int[np.ndarray, "messages"]  # Into `texts`; -1 where nothing is left to read.
    counts: Int[np.ndarray, "distinct"]


def distinct_texts(texts: Sequence[str]) -> Distinct:
    cleaned = [clean(text) for text in texts]
    distinct = sorted(filter(is_readable, set(cleaned)))
    positions = {text: position for position, text in enumerate(distinct)}
    index = np.array([positions.get(text, -1) for text in cleaned], dtype=np.int64)
    return Distinct(distinct, index, np.bincount(index[index >= 0], minlength=len(distinct)))
