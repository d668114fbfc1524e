"""Texts to token ids, held in one flat array."""

import dataclasses
import itertools
from collections.abc import Sequence

import numpy as np
from jaxtyping import Int
from tokenizers import Tokenizer

# Bounds the tokenizer's own per-token records.
_TEXTS_AT_ONCE = 8192


@dataclasses.dataclass(frozen=True)
class Tokens:
    ids: Int[np.ndarray, " tokens"]
    positions: Int[np.ndarray, " tokens"]
    starts: Int[np.ndarray, " texts"]
    lengths: Int[np.ndarray, " texts"]
    truncated: int


def tokenize(tokenizer: Tokenizer, texts: Sequence[str], max_length: int, padding_id: int | None) -> Tokens:
    """`padding_id` selects RoBERTa's positions: they start after it, and skip that token."""
    tokenizer.no_padding()
    # One token more than fits shows which texts were too long.
    tokenizer.enable_truncation(max_length + 1)
    pieces, lengths, truncated = [np.zeros(0, np.int32)], [], 0
    for first in range(0, len(texts), _TEXTS_AT_ONCE):
        rows = [row.ids for row in tokenizer.encode_batch_fast(list(texts[first : first + _TEXTS_AT_ONCE]))]
        for row in rows:
            if len(row) > max_length:
                del row[-2]
                truncated += 1
            lengths.append(len(row))
        pieces.append(np.fromiter(itertools.chain.from_iterable(rows), np.int32))
    ids, sizes = np.concatenate(pieces), np.array(lengths, np.int64)
    starts = np.cumsum(sizes) - sizes
    counted = np.ones(len(ids), bool) if padding_id is None else ids != padding_id
    before = np.cumsum(counted) - counted
    positions = before - np.repeat(before[starts], sizes)
    if padding_id is not None:
        positions = np.where(counted, positions + 1, 0) + padding_id
    return Tokens(ids, positions.astype(np.int32), starts, sizes, truncated)
