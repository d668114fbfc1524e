"""Chooses a few static shapes that hold every training batch with little padding."""

from collections.abc import Sequence

import numpy as np

from sibe_jax.encoders.families import Architecture
from sibe_jax.encoders.packing import Rows, Shape, cost, first_fit, row_widths

_PLANNING_SAMPLE = 96
_MOST_SHAPES = 8
# A shape has to save about as much arithmetic as fits in the time that compiling it takes.
_COMPILATION_FLOP = 2e12


def plan_batches(batches: Sequence[Sequence[int]], architecture: Architecture) -> list[tuple[Shape, Rows]]:
    """For each batch of text lengths: its shape, and which of its texts go in each row."""
    width = architecture.width
    sample = batches[:: -(-len(batches) // _PLANNING_SAMPLE)]
    roomy = min(_options(batches), key=lambda shape: cost(shape, width))
    candidates = sorted({roomy, *(shape for batch in sample for shape in _options([batch]))})
    costs = np.array(
        [
            [cost(shape, width) if first_fit(batch, row_widths(shape)) else np.inf for batch in sample]
            for shape in candidates
        ]
    )
    flop_per_unit = 72 * width**2 * architecture.depth * len(batches) / len(sample)
    shapes, current = [roomy], costs[candidates.index(roomy)]
    while len(shapes) < _MOST_SHAPES:
        savings = (current - np.minimum(current, costs)).sum(1)
        best = int(savings.argmax())
        if savings[best] * flop_per_unit < _COMPILATION_FLOP:
            break
        shapes.append(candidates[best])
        current = np.minimum(current, costs[best])
    shapes.sort(key=lambda shape: cost(shape, width))
    return [
        next((shape, rows) for shape in shapes if (rows := first_fit(batch, row_widths(shape))))
        for batch in batches
    ]


def _rows_needed(lengths: Sequence[int], before: list[int], width: int) -> int:
    """How many rows of `width` must follow the rows `before`, which have room for all longer texts."""
    rows = first_fit(lengths, before + [width] * len(lengths))
    assert rows is not None
    return sum(map(bool, rows[len(before) :]))


def _two_widths(batches: Sequence[Sequence[int]], wide: int, narrow: int) -> Shape:
    wide_rows = max(_rows_needed([n for n in batch if n > narrow], [], wide) for batch in batches)
    narrow_rows = max(_rows_needed(batch, [wide] * wide_rows, narrow) for batch in batches)
    return tuple(group for group in ((wide_rows, wide), (narrow_rows, narrow)) if group[0])


def _options(batches: Sequence[Sequence[int]]) -> list[Shape]:
    wide = -(-max(map(max, batches)) // 32) * 32
    wide = wide if wide <= 128 else -(-wide // 128) * 128
    return [
        _two_widths(batches, wide, narrow) for narrow in (32, 64, 128, 192, 256, 512) if narrow < 2 * wide
    ]
