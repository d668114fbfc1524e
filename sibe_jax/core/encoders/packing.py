"""Packs several texts into each row, so that little of a batch is padding.

Dense layers see one flat run of tokens. Only attention sees rows, and its cost per token grows with
their width, so rows are kept as narrow as their texts allow.
"""

import bisect
import dataclasses
from collections.abc import Iterator, Sequence

import jax
import numpy as np
from jaxtyping import Array, Int, UInt32

from sibe_jax.core.encoders.tokens import Tokens
from sibe_jax.parallel.mesh import mesh, place

# The (count, width) of each group of rows, in order.
Shape = tuple[tuple[int, int], ...]
Rows = list[list[int]]

# Marks a slot that holds no text.
EMPTY = -1
_NARROWEST = 64
_TOKENS_PER_SLOT = 4


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Batch:
    """Each device has `shape`'s rows and its own slots, and its arrays index only those."""

    shape: Shape = dataclasses.field(metadata={"static": True})
    ids: Int[Array, " tokens"]
    positions: Int[Array, " tokens"]
    # The slot of each token's text; padding is past the last slot.
    segments: Int[Array, " tokens"]
    # Each token's index in `Tokens`, which no packing changes.
    origins: UInt32[Array, " tokens"]
    starts: Int[Array, " slots"]


def row_widths(shape: Shape) -> list[int]:
    return [width for count, width in shape for _ in range(count)]


def cost(shape: Shape, model_width: int) -> float:
    """Time in units of one token's dense layers. Attention costs as much at about 1.5 model widths."""
    return sum(count * width * (1 + width / (1.5 * model_width)) for count, width in shape)


def assemble(
    tokens: Tokens, shares: Sequence[Rows], shape: Shape, slots: int
) -> tuple[Batch, Int[np.ndarray, " slots"]]:
    """The batch that holds each device's rows of text indices, and the text in each slot."""
    *arrays, texts = map(
        np.concatenate, zip(*(_share(tokens, rows, shape, slots) for rows in shares), strict=True)
    )
    return Batch(shape, *place(arrays, "batches")), texts


def _share(tokens: Tokens, rows: Rows, shape: Shape, slots: int) -> tuple[np.ndarray, ...]:
    widths = row_widths(shape)
    offsets: list[int] = []
    for row, offset in zip(rows, np.cumsum(widths) - widths, strict=False):
        offsets.extend(offset + np.cumsum(tokens.lengths[row]) - tokens.lengths[row])
    members = np.array([text for row in rows for text in row], np.int64)
    lengths = tokens.lengths[members]
    slot = np.repeat(np.arange(len(members)), lengths)
    within = np.arange(len(slot)) - (np.cumsum(lengths) - lengths)[slot]
    source, target = tokens.starts[members][slot] + within, np.array(offsets, np.int64)[slot] + within
    (ids, positions), origins = np.zeros((2, sum(widths)), np.int32), np.zeros(sum(widths), np.uint32)
    segments, starts = np.full(sum(widths), slots, np.int32), np.zeros(slots, np.int32)
    ids[target], positions[target] = tokens.ids[source], tokens.positions[source]
    segments[target], origins[target] = slot, source
    texts = np.full(slots, EMPTY)
    starts[: len(members)], texts[: len(members)] = offsets, members
    return ids, positions, segments, origins, starts, texts


def pack_all(
    tokens: Tokens, batch_tokens: int, model_width: int
) -> Iterator[tuple[Batch, Int[np.ndarray, " slots"]]]:
    """Every text once, longest first, in batches of a few fixed shapes. `batch_tokens` is for one device."""
    devices = mesh().size
    waiting: dict[int, list[int]] = {}
    for text, length in enumerate(tokens.lengths.tolist()):
        waiting.setdefault(length, []).append(text)
    while waiting:
        counts = {length: len(texts) for length, texts in waiting.items()}
        narrowest = max(_NARROWEST, 1 << (max(counts) - 1).bit_length())
        # Wider rows pay when the remaining lengths fill narrow ones badly.
        widths = [narrowest] + [w for w in (2 * narrowest, 4 * narrowest) if w <= 512]
        options = [_fill(counts, width, max(1, batch_tokens // width), devices) for width in widths]
        shape, plan = min(options, key=lambda o: cost(o[0], model_width) / sum(map(sum, o[1])))
        rows = [[waiting[length].pop() for length in row] for row in plan]
        waiting = {length: texts for length, texts in waiting.items() if texts}
        shares = [rows[device::devices] for device in range(devices)]
        yield assemble(tokens, shares, shape, sum(row_widths(shape)) // _TOKENS_PER_SLOT)


def _fill(counts: dict[int, int], width: int, row_count: int, devices: int) -> tuple[Shape, Rows]:
    """Up to `row_count` rows of lengths for each device, each filled with the longest that still fit."""
    counts, lengths = dict(counts), sorted(counts)
    rows: Rows = []
    while lengths and len(rows) < row_count * devices:
        row: list[int] = []
        free = width
        while len(row) < width // _TOKENS_PER_SLOT and (end := bisect.bisect_right(lengths, free)):
            length = lengths[end - 1]
            row.append(length)
            free -= length
            counts[length] -= 1
            if not counts[length]:
                del lengths[end - 1]
        rows.append(row)
    # A small input shouldn't pay for a full batch. Each size is compiled, so they are few: 1, 2, 3, 4, 6, 8…
    counts_of_rows = {quarters * row_count >> shift for quarters in (3, 4) for shift in range(2, 16)}
    return ((min(count for count in counts_of_rows if count * devices >= len(rows)), width),), rows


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
