"""Texts to token ids, held in one flat array."""

import dataclasses
import itertools
from collections.abc import Sequence

import numpy as np
from jaxtyping import Int
from tokenizers import Tokenizer

from sibe_jax.core.encoders.architecture import Architecture
from sibe_jax.errors import InputError

# Bounds the tokenizer's own per-token records.
_TEXTS_AT_ONCE = 8192


@dataclasses.dataclass(frozen=True)
class Tokens:
    ids: Int[np.ndarray, " tokens"]
    positions: Int[np.ndarray, " tokens"]
    starts: Int[np.ndarray, " texts"]
    lengths: Int[np.ndarray, " texts"]
    truncated: int
    # Where long texts are split, each window counts as a text above, and this is the text it came from.
    owners: Int[np.ndarray, " texts"]


def tokenize(
    tokenizer: Tokenizer,
    texts: Sequence[str],
    max_length: int,
    architecture: Architecture,
    whole: bool = False,
    prefix: str = "",
) -> Tokens:
    """A text that is too long is cut, or with `whole` becomes several windows. Each starts with `prefix`."""
    tokenizer.no_padding()
    # RoBERTa's positions start after this id, and skip that token.
    padding_id = architecture.position_padding_id
    tokenizer.no_truncation()
    before, after = _special_ends(tokenizer)
    # A last space belongs to the text's first token.
    ends = before + len(tokenizer.encode(prefix.rstrip(), add_special_tokens=False)), after
    if sum(ends) >= max_length:
        raise InputError(f"The prefix {prefix!r} leaves no room for a text in {max_length} tokens.")
    if not whole:
        # One token more than fits shows which texts were too long.
        tokenizer.enable_truncation(max_length + 1)
    pieces, owners, truncated = [np.zeros(0, np.int32)], [], 0
    lengths: list[int] = []
    for first in range(0, len(texts), _TEXTS_AT_ONCE):
        prefixed = [prefix + text for text in texts[first : first + _TEXTS_AT_ONCE]]
        rows, encodings = [], tokenizer.encode_batch_fast(prefixed)
        for text, encoding in enumerate(encodings, first):
            row = encoding.ids or [architecture.blank_id]
            windows = [row] if len(row) <= max_length else _windows(row, max_length, *ends)
            windows = windows if whole else windows[:1]
            truncated += len(row) > max_length and not whole
            rows += windows
            owners += [text] * len(windows)
        lengths += map(len, rows)
        pieces.append(np.fromiter(itertools.chain.from_iterable(rows), np.int32))
    ids, sizes = np.concatenate(pieces), np.array(lengths, np.int64)
    starts = np.cumsum(sizes) - sizes
    counted = np.ones(len(ids), bool) if padding_id is None else ids != padding_id
    earlier = np.cumsum(counted) - counted
    positions = earlier - np.repeat(earlier[starts], sizes)
    if padding_id is not None:
        positions = np.where(counted, positions + 1, 0) + padding_id
    return Tokens(ids, positions.astype(np.int32), starts, sizes, truncated, np.array(owners, np.int64))


def prefix_length(tokenizer: Tokenizer, prefix: str) -> int:
    """The tokens before the text itself, special ones included, as sentence-transformers counts them."""
    tokenizer.no_padding()
    return len(tokenizer.encode(prefix)) - _special_ends(tokenizer)[1] if prefix else 0


def _special_ends(tokenizer: Tokenizer) -> tuple[int, int]:
    """How many special tokens it puts before a text, and how many after."""
    added = tokenizer.encode("a").special_tokens_mask
    before = sum(itertools.takewhile(bool, added))
    return before, sum(added) - before


def _windows(ids: list[int], max_length: int, before: int, after: int) -> list[list[int]]:
    """Each has the text's special tokens, and repeats the last quarter of the one before."""
    end, size = len(ids) - after, max_length - before - after
    body, overlap = ids[before:end], size // 4
    starts = range(0, len(body) - overlap, size - overlap)
    return [ids[:before] + body[start : start + size] + ids[end:] for start in starts]
