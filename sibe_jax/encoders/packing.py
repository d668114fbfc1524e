"""Packs several texts into each row, so that little of a batch is padding.

Dense layers see one flat run of tokens. Only attention sees rows, and its cost per token grows with
their width, so rows are kept as narrow as their texts allow.
"""

import bisect
import dataclasses
from collections.abc import Iterator, Sequence

import jax
import numpy as np
from jaxtyping import Array, Int

from sibe_jax.encoders.tokens import Tokens

# The (count, width) of each group of rows, in order.
Shape = tuple[tuple[int, int], ...]
Rows = list[list[int]]

_NARROWEST = 64
_TOKENS_PER_SLOT = 4


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Batch:
    shape: Shape = dataclasses.field(metadata={"static": True})
    ids: Int[Array, " tokens"]
    positions: Int[Array, " tokens"]
    # The slot of each token's text; padding is past the last slot.
    segments: Int[Array, " tokens"]
    starts: Int[Array, " slots"]


def row_widths(shape: Shape) -> list[int]:
    return [width for count, width in shape for _ in range(count)]


def cost(shape: Shape, model_width: int) -> float:
    """Time in units of one token's dense layers. Attention costs as much at about 1.5 model widths."""
    return sum(count * width * (1 + width / (1.5 * model_width)) for count, width in shape)


def assemble(tokens: Tokens, rows: Rows, shape: Shape, slots: int) -> tuple[Batch, Int[np.ndarray, " texts"]]:
    """The batch that holds `rows` of text indices, and the text in each of its first slots."""
    widths = row_widths(shape)
    offsets: list[int] = []
    for row, offset in zip(rows, np.cumsum(widths) - widths, strict=False):
        offsets.extend(offset + np.cumsum(tokens.lengths[row]) - tokens.lengths[row])
    texts = np.array([text for row in rows for text in row])
    lengths = tokens.lengths[texts]
    slot = np.repeat(np.arange(len(texts)), lengths)
    within = np.arange(len(slot)) - (np.cumsum(lengths) - lengths)[slot]
    source, target = tokens.starts[texts][slot] + within, np.array(offsets)[slot] + within
    ids, positions = np.zeros((2, sum(widths)), np.int32)
    segments, starts = np.full(sum(widths), slots, np.int32), np.zeros(slots, np.int32)
    ids[target], positions[target], segments[target] = tokens.ids[source], tokens.positions[source], slot
    starts[: len(texts)] = offsets
    return Batch(shape, *jax.device_put((ids, positions, segments, starts))), texts


def pack_all(
    tokens: Tokens, batch_tokens: int, model_width: int
) -> Iterator[tuple[Batch, Int[np.ndarray, " texts"]]]:
    """Every text once, longest first, in batches of a few fixed shapes."""
    waiting: dict[int, list[int]] = {}
    for text, length in enumerate(tokens.lengths.tolist()):
        waiting.setdefault(length, []).append(text)
    while waiting:
        counts = {length: len(texts) for length, texts in waiting.items()}
        narrowest = max(_NARROWEST, 1 << (max(counts) - 1).bit_length())
        # Wider rows pay when the remaining lengths fill narrow ones badly.
        widths = [narrowest] + [w for w in (2 * narrowest, 4 * narrowest) if w <= 512]
        options = [_fill(counts, width, max(1, batch_tokens // width)) for width in widths]
        shape, plan = min(options, key=lambda o: cost(o[0], model_width) / sum(map(sum, o[1])))
        rows = [[waiting[length].pop() for length in row] for row in plan]
        waiting = {length: texts for length, texts in waiting.items() if texts}
        yield assemble(tokens, rows, shape, sum(row_widths(shape)) // _TOKENS_PER_SLOT)


def _fill(counts: dict[int, int], width: int, row_count: int) -> tuple[Shape, Rows]:
    """Rows of lengths, each filled with the longest that still fit."""
    counts, lengths = dict(counts), sorted(counts)
    rows: Rows = []
    while lengths and len(rows) < row_count:
        row: list[int] = []
        free = width
        while len(row) < width // _TOKENS_PER_SLOT and (place := bisect.bisect_right(lengths, free)):
            length = lengths[place - 1]
            row.append(length)
            free -= length
            counts[length] -= 1
            if not counts[length]:
                del lengths[place - 1]
        rows.append(row)
    # A small input shouldn't pay for a full batch.
    while row_count >= 2 * len(rows):
        row_count //= 2
    return ((row_count, width),), rows


def first_fit(lengths: Sequence[int], widths: Sequence[int]) -> Rows | None:
    """Places texts, longest first, in the first row with room. None if they don't all fit."""
    free = list(widths)
    rows: Rows = [[] for _ in widths]
    for text in sorted(range(len(lengths)), key=lambda text: -lengths[text]):
        row = next((row for row, room in enumerate(free) if room >= lengths[text]), None)
        if row is None:
            return None
        rows[row].append(text)
        free[row] -= lengths[text]
    return rows
