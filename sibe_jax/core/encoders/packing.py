"""Packs several texts into each row, so that little of a batch is padding.

Dense layers see one flat run of tokens. Only attention sees rows, and its cost per token grows with
their width, so rows are kept as narrow as their texts allow. The fused kernels skip what lies between
texts, so their rows are wide, and nearly full.
"""

import bisect
import dataclasses
from collections.abc import Callable, Iterator, Sequence

import jax
import numpy as np
from jaxtyping import Array, Int, UInt32

from sibe_jax.core.encoders.flash import WIDEST_ROW
from sibe_jax.core.encoders.tokens import Tokens
from sibe_jax.parallel.mesh import mesh, place

# The (count, width) of each group of rows, in order.
Shape = tuple[tuple[int, int], ...]
Rows = list[list[int]]

# Marks a slot that holds no text.
EMPTY = -1
_NARROWEST = 64
_TOKENS_PER_SLOT = 4
# The tokens in an accelerator's batch. Each size is a whole model to compile, so they are few.
_EVEN_SIZES = (512, 4096, 32768)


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
    # For the fused kernels: the columns at which each token's text starts and ends. Padding is alone.
    spans: Int[Array, "tokens 2"] | None = None


def row_widths(shape: Shape) -> list[int]:
    return [width for count, width in shape for _ in range(count)]


def cost(shape: Shape, model_width: float) -> float:
    """Time in units of one token's dense layers. Attention costs as much at about 1.5 model widths."""
    return sum(count * width * (1 + width / (1.5 * model_width)) for count, width in shape)


def assemble(
    tokens: Tokens, shares: Sequence[Rows], shape: Shape, slots: int, fused: bool = False
) -> tuple[Batch, Int[np.ndarray, " slots"]]:
    """The batch that holds each device's rows of text indices, and the text in each slot."""
    packed = [pack_share(tokens, rows, shape, slots, fused) for rows in shares]
    batch, texts = jax.tree.map(lambda *arrays: np.concatenate(arrays), *packed)
    return place(batch, "batches"), texts


def pack_share(
    tokens: Tokens, rows: Rows, shape: Shape, slots: int, fused: bool
) -> tuple[Batch, Int[np.ndarray, " slots"]]:
    """One device's share of `assemble`, still on the host."""
    widths = row_widths(shape)
    total, members = sum(widths), np.array([text for row in rows for text in row], np.int64)
    lengths, row_of = (
        tokens.lengths[members],
        np.repeat(np.arange(len(rows)), np.fromiter(map(len, rows), int)),
    )
    before = np.cumsum(lengths) - lengths
    columns = before - before[np.searchsorted(row_of, row_of)]
    offsets = (np.cumsum(widths) - widths)[row_of] + columns
    slot = np.repeat(np.arange(len(members)), lengths)
    within = np.arange(len(slot)) - before[slot]
    source, target = tokens.starts[members][slot] + within, offsets[slot] + within
    (ids, positions), origins = np.zeros((2, total), np.int32), np.zeros(total, np.uint32)
    segments, starts, texts = (
        np.full(total, slots, np.int32),
        np.zeros(slots, np.int32),
        np.full(slots, EMPTY),
    )
    ids[target], positions[target] = tokens.ids[source], tokens.positions[source]
    segments[target], origins[target] = slot, source
    starts[: len(members)], texts[: len(members)] = offsets, members
    spans = None
    if fused:
        first = np.tile(np.arange(widths[0], dtype=np.int32), len(widths))
        end = first + 1
        first[target], end[target] = columns[slot], (columns + lengths)[slot]
        spans = np.stack([first, end], axis=1)
    arrays: tuple = ids, positions, segments, origins, starts, spans
    return Batch(shape, *arrays), texts


def pack_all(
    tokens: Tokens, batch_tokens: int, model_width: int
) -> Iterator[tuple[Batch, Int[np.ndarray, " slots"]]]:
    """For a CPU: every text once, in batches of a few fixed shapes. `batch_tokens` is for one device."""

    def cheapest(counts: dict[int, int]) -> tuple[Shape, Rows]:
        narrowest = _narrowest(max(counts))
        # Wider rows pay when the remaining lengths fill narrow ones badly.
        widths = [narrowest] + [w for w in (2 * narrowest, 4 * narrowest) if w <= 512]
        options = [_fill(counts, width, max(1, batch_tokens // width), mesh().size) for width in widths]
        return min(options, key=lambda o: cost(o[0], model_width) / sum(map(sum, o[1])))

    return _packed(tokens, cheapest, fused=False)


def even_shape(lengths: Int[np.ndarray, " texts"], fused: bool) -> Shape:
    """The one shape in which an accelerator takes these texts."""
    narrowest = _narrowest(int(lengths.max(initial=1)))
    wanted = max(narrowest, lengths.sum() / mesh().size)
    size = next((size for size in _EVEN_SIZES if size >= wanted), _EVEN_SIZES[-1])
    width = min(size, WIDEST_ROW) if fused else narrowest
    return ((size // width, width),)


def pack_evenly(tokens: Tokens, fused: bool) -> Iterator[tuple[Batch, Int[np.ndarray, " slots"]]]:
    """For an accelerator: every text once, in batches of one shape."""
    ((count, width),) = shape = even_shape(tokens.lengths, fused)
    return _packed(tokens, lambda counts: (shape, _fill(counts, width, count, mesh().size)[1]), fused)


def slots_of(shape: Shape) -> int:
    """The most texts that a device takes at once, when it encodes."""
    return sum(row_widths(shape)) // _TOKENS_PER_SLOT


def _narrowest(length: int) -> int:
    return max(_NARROWEST, 1 << (length - 1).bit_length())


def _packed(
    tokens: Tokens, choose: Callable[[dict[int, int]], tuple[Shape, Rows]], fused: bool
) -> Iterator[tuple[Batch, Int[np.ndarray, " slots"]]]:
    """`choose` gives the next batch's rows of lengths, from how many texts of each length are waiting."""
    devices = mesh().size
    waiting: dict[int, list[int]] = {}
    for text, length in enumerate(tokens.lengths.tolist()):
        waiting.setdefault(length, []).append(text)
    while waiting:
        shape, plan = choose({length: len(texts) for length, texts in waiting.items()})
        rows = [[waiting[length].pop() for length in row] for row in plan]
        waiting = {length: texts for length, texts in waiting.items() if texts}
        shares = [rows[device::devices] for device in range(devices)]
        yield assemble(tokens, shares, shape, slots_of(shape), fused)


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
