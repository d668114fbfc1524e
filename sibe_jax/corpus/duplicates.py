"""Identical texts are computed once and counted in full."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from jaxtyping import Int

from sibe_jax.corpus.cleaning import clean, is_readable


@dataclass
class Distinct:
    texts: list[str]  # Cleaned, and sorted so that row order never matters.
    index: Int[np.ndarray, "messages"]  # Into `texts`; -1 where nothing is left to read.
    counts: Int[np.ndarray, "distinct"]


def distinct_texts(texts: Iterable[str]) -> Distinct:
    distinct, readable, index = index_texts(texts)
    index[index >= readable] = -1
    counts = np.bincount(index[index >= 0], minlength=readable)
    return Distinct([text.decode() for text in distinct[:readable]], index, counts)


def index_texts(texts: Iterable[str]) -> tuple[list[bytes], int, Int[np.ndarray, "messages"]]:
    """The distinct cleaned texts, readable ones first; how many those are; and each text's place among all.

    They are UTF-8, which sorts as the characters do: one emoji makes a Python string four times as large.
    """
    numbers: dict[bytes, int] = {}
    unreadable = set()

    def number(text: str) -> int:
        cleaned = clean(text)
        encoded = cleaned.encode()
        if not is_readable(cleaned):
            unreadable.add(encoded)
        return numbers.setdefault(encoded, len(numbers))

    index = np.fromiter(map(number, texts), np.int64)
    distinct = sorted(text for text in numbers if text not in unreadable) + sorted(unreadable)
    places = np.argsort(np.fromiter(map(numbers.__getitem__, distinct), np.int64))
    return distinct, len(distinct) - len(unreadable), places[index]
