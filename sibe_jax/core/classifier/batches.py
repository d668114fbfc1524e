"""Deals training batches to the devices, in a few static shapes with little padding."""

import heapq
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from sibe_jax.core.encoders.architecture import Architecture
from sibe_jax.core.encoders.packing import Rows, Shape, cost, first_fit, row_widths

_PLANNING_SAMPLE = 96
_MOST_SHAPES = 8
# A shape has to save about as much arithmetic as fits in the time that compiling it takes.
_COMPILATION_FLOP = 2e12

# The lengths of the texts that each device has.
Shares = Sequence[Sequence[int]]


class Part(NamedTuple):
    """What all devices take at once: each one's rows of text indices, in one shape."""

    shares: list[Rows]
    shape: Shape
    slots: int


def plan_parts(
    batches: Sequence[Int[np.ndarray, " batch"]],
    lengths: Int[np.ndarray, " texts"],
    architecture: Architecture,
    devices: int,
    accumulate: int,
) -> list[list[Part]]:
    """Splits each batch of text indices into at most `accumulate` parts, and each part among the devices."""
    dealt = []
    for index, members in enumerate(batches):
        parts = min(accumulate, -(-len(members) // devices))
        hands = [members[hand] for hand in _deal(lengths[members].tolist(), parts * devices)]
        dealt += [(index, hands[first : first + devices]) for first in range(0, len(hands), devices)]
    slots = max(len(hand) for _, hands in dealt for hand in hands)
    layouts = _lay_out([[lengths[hand].tolist() for hand in hands] for _, hands in dealt], architecture)
    plans: list[list[Part]] = [[] for _ in batches]
    for (index, hands), (shape, placed) in zip(dealt, layouts, strict=True):
        shares = [[hand[row].tolist() for row in rows] for hand, rows in zip(hands, placed, strict=True)]
        plans[index].append(Part(shares, shape, slots))
    return plans


def _deal(lengths: Sequence[int], hands: int) -> list[list[int]]:
    """Texts by their index, longest first to whichever hand has the fewest tokens."""
    dealt: list[list[int]] = [[] for _ in range(hands)]
    totals = [(0, hand) for hand in range(hands)]
    for text in sorted(range(len(lengths)), key=lambda text: -lengths[text]):
        total, hand = totals[0]
        dealt[hand].append(text)
        heapq.heapreplace(totals, (total + lengths[text], hand))
    return dealt


def _lay_out(batches: Sequence[Shares], architecture: Architecture) -> list[tuple[Shape, list[Rows]]]:
    """For each batch: the shape that its devices share, and which of a device's texts go in each row."""
    width = architecture.width
    sample = batches[:: -(-len(batches) // _PLANNING_SAMPLE)]
    roomy = min(
        _options([share for batch in batches for share in batch]), key=lambda shape: cost(shape, width)
    )
    candidates = sorted({roomy, *(shape for batch in sample for shape in _options(batch))})
    costs = np.array(
        [[cost(shape, width) if _fit(batch, shape) else np.inf for batch in sample] for shape in candidates]
    )
    flop_per_unit = 6 * architecture.layer_weights * len(batches) / len(sample)
    shapes, current = [roomy], costs[candidates.index(roomy)]
    while len(shapes) < _MOST_SHAPES:
        savings = (current - np.minimum(current, costs)).sum(1)
        best = int(savings.argmax())
        if savings[best] * flop_per_unit < _COMPILATION_FLOP:
            break
        shapes.append(candidates[best])
        current = np.minimum(current, costs[best])
    shapes.sort(key=lambda shape: cost(shape, width))
    return [next((shape, rows) for shape in shapes if (rows := _fit(batch, shape))) for batch in batches]


def _fit(batch: Shares, shape: Shape) -> list[Rows] | None:
    shares = [rows for share in batch if (rows := first_fit(share, row_widths(shape))) is not None]
    return shares if len(shares) == len(batch) else None


def _rows_needed(lengths: Sequence[int], before: list[int], width: int) -> int:
    """How many rows of `width` must follow the rows `before`, which have room for all longer texts."""
    rows = first_fit(lengths, before + [width] * len(lengths))
    assert rows is not None
    return sum(map(bool, rows[len(before) :]))


def _two_widths(shares: Shares, wide: int, narrow: int) -> Shape:
    wide_rows = max(_rows_needed([n for n in share if n > narrow], [], wide) for share in shares)
    narrow_rows = max(_rows_needed(share, [wide] * wide_rows, narrow) for share in shares)
    return tuple(group for group in ((wide_rows, wide), (narrow_rows, narrow)) if group[0])


def _options(shares: Shares) -> list[Shape]:
    wide = -(-max(n for share in shares for n in share) // 32) * 32
    wide = wide if wide <= 128 else -(-wide // 128) * 128
    return [_two_widths(shares, wide, narrow) for narrow in (32, 64, 128, 192, 256, 512) if narrow < 2 * wide]
