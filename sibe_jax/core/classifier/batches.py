"""Deals training batches to the devices, in a few static shapes with little padding."""

import heapq
import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from sibe_jax.core.encoders.architecture import Architecture
from sibe_jax.core.encoders.flash import ROW_STEP, WIDEST_ROW
from sibe_jax.core.encoders.packing import Rows, Shape, cost, first_fit, row_widths

_PLANNING_SAMPLE, _EVENED_TOGETHER = 96, 50
# On a CPU, and on an accelerator, where each shape is a whole step to compile.
_MOST_SHAPES = (8, 2)
# A shape has to save about as much arithmetic as fits in the time that compiling it takes.
_COMPILATION_FLOP = (2e12, 1e15)

# The lengths of the texts that each device has.
Shares = Sequence[Sequence[int]]


class Part(NamedTuple):
    """What all devices take at once: each one's rows of text indices, in one shape."""

    shares: list[Rows]
    shape: Shape
    slots: int
    fused: bool

    @property
    def texts(self) -> int:
        return sum(len(row) for rows in self.shares for row in rows)


def plan_parts(
    batches: Sequence[Int[np.ndarray, " batch"]],
    lengths: Int[np.ndarray, " texts"],
    architecture: Architecture,
    devices: int,
    accumulate: int,
    whole: bool = False,
    fused: bool = False,
) -> list[list[Part]]:
    """Splits each batch of text indices into at most `accumulate` parts, and each part among the devices.

    For a `whole` step in one program, all batches have as many parts, and a batch's parts have one shape.
    """
    largest, dealt = max(map(len, batches)), []
    for index, members in enumerate(batches):
        parts = min(accumulate, -(-(largest if whole else len(members)) // devices))
        hands = [members[hand] for hand in _deal(lengths[members].tolist(), [len(members)] * parts * devices)]
        alike = len(hands) if whole else devices
        dealt += [(index, hands[first : first + alike]) for first in range(0, len(hands), alike)]
    slots = max(len(hand) for _, hands in dealt for hand in hands)
    sizes = [[lengths[hand].tolist() for hand in hands] for _, hands in dealt]
    plans: list[list[Part]] = [[] for _ in batches]
    for (index, hands), (shape, placed) in zip(
        dealt, _lay_out(sizes, architecture, whole, fused), strict=True
    ):
        shares = [[hand[row].tolist() for row in rows] for hand, rows in zip(hands, placed, strict=True)]
        plans[index] += [
            Part(shares[i : i + devices], shape, slots, fused) for i in range(0, len(shares), devices)
        ]
    return plans


def _deal(lengths: Sequence[int], room: Sequence[int]) -> list[list[int]]:
    """Texts by their index, longest first to the hand with the fewest tokens. Each has `room` for so many."""
    dealt: list[list[int]] = [[] for _ in room]
    totals = [(0, hand) for hand in range(len(room))]
    for text in sorted(range(len(lengths)), key=lambda text: -lengths[text]):
        total, hand = heapq.heappop(totals)
        dealt[hand].append(text)
        if len(dealt[hand]) < room[hand]:
            heapq.heappush(totals, (total + lengths[text], hand))
    return dealt


def _lay_out(
    batches: Sequence[Shares], architecture: Architecture, whole: bool, fused: bool
) -> list[tuple[Shape, list[Rows]]]:
    """For each batch: the shape that its devices share, and which of a device's texts go in each row."""
    # The fused kernels take no longer over a wide row.
    width, options = (np.inf, _wide_rows) if fused else (architecture.width, _options)
    sample = batches[:: -(-len(batches) // _PLANNING_SAMPLE)]
    roomy = min(
        options([share for batch in batches for share in batch]), key=lambda shape: cost(shape, width)
    )
    candidates = sorted({roomy, *(shape for batch in sample for shape in options(batch))})
    costs = np.array(
        [[cost(shape, width) if _fit(batch, shape) else np.inf for batch in sample] for shape in candidates]
    )
    flop_per_unit = 6 * architecture.layer_weights * len(batches) / len(sample)
    shapes, current = [roomy], costs[candidates.index(roomy)]
    while len(shapes) < _MOST_SHAPES[whole]:
        savings = (current - np.minimum(current, costs)).sum(1)
        best = int(savings.argmax())
        if savings[best] * flop_per_unit < _COMPILATION_FLOP[whole]:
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


def _wide_rows(shares: Shares) -> list[Shape]:
    """The fewest rows that hold each device's texts, as narrow as they can be."""
    tokens = max(map(sum, shares))
    shapes = (
        ((count, width),)
        for count in itertools.count(-(-tokens // WIDEST_ROW))
        for width in range(-(-tokens // (count * ROW_STEP)) * ROW_STEP, WIDEST_ROW + 1, ROW_STEP)
    )
    return [next(shape for shape in shapes if _fit(shares, shape))]


def evened(
    batches: Sequence[Int[np.ndarray, " batch"]], lengths: Int[np.ndarray, " texts"]
) -> list[np.ndarray]:
    """The same texts in batches of the same sizes, dealt again so that each has about as many tokens.

    One shape then fits all batches with little padding. Texts move only within a run of nearby batches, so
    each epoch's shuffle still decides which texts meet.
    """
    result: list[np.ndarray] = []
    for run in np.array_split(np.arange(len(batches)), -(-len(batches) // _EVENED_TOGETHER)):
        nearby = [batches[i] for i in run.tolist()]
        members, sizes = np.concatenate(nearby), [len(batch) for batch in nearby]
        result += [members[hand] for hand in _deal(lengths[members].tolist(), sizes)]
    return result
