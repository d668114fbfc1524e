"""A symmetric adjacency matrix as square tiles of bits, and which of its tiles to keep.

Nodes are sorted by label into blocks. A tile between two blocks then holds edges of one sign only, so
each sign's matmuls skip the other's pairs, and only one triangle of the matrix is stored.
"""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, Shaped, UInt8

from sibe_jax.core.graph.signed import Signed
from sibe_jax.parallel.mesh import accelerated, mesh, place
from sibe_jax.parallel.precision import contract, matmul_t, t_matmul

_LARGEST_TILE, _LARGEST_ON_ACCELERATOR = 1280, 8192
_BITS = np.arange(8, dtype=np.uint8)[:, None, None]


class Pairs(NamedTuple):
    """Pairs of blocks. Each pair of nodes in them stands for `scales` pairs: 1, unless they are a sample."""

    rows: Int[Any, " tiles"]
    columns: Int[Any, " tiles"]
    scales: Float[Any, " tiles"]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Layout:
    # The node in each place of each block (past the last node for padding), and each node's place.
    blocks: Int[Array, "blocks size"]
    places: Int[Array, " nodes"]
    # Weights are |cosine|, computed from these when needed. With no columns, every weight is 1.
    vectors: Float[Array, "nodes width"]

    @classmethod
    def of(cls, blocks: Int[np.ndarray, "blocks size"], x: Float[np.ndarray, "nodes width"]) -> "Layout":
        places = np.argsort(blocks, axis=None, kind="stable")[: len(x)].astype(np.int32)
        return cls(*place((blocks, places, x), "replicated"))

    def to_blocks(self, x: Float[Array, "nodes width"]) -> Float[Array, "blocks size width"]:
        return _rows_of(x, self.blocks)

    def from_blocks(self, x: Float[Array, "blocks size width"]) -> Float[Array, "nodes width"]:
        return x.reshape(-1, x.shape[-1])[self.places]

    def cosines(self, pair: Pairs) -> Float[Array, "size size"]:
        return contract("id,jd->ij", *(_rows_of(self.vectors, self.blocks[i]) for i in pair[:2]))

    def real(self, pair: Pairs) -> Bool[Array, "size size"]:
        """The places that hold two different nodes, each pair once."""
        left, right, nodes = self.blocks[pair.rows, :, None], self.blocks[pair.columns], len(self.places)
        return (left < nodes) & (right < nodes) & ((pair.rows != pair.columns) | (left < right))


def _rows_of(x: Float[Array, "nodes width"], nodes: Int[Array, "*shape"]) -> Float[Array, "*shape width"]:
    return jnp.asarray(x).at[nodes].get(mode="fill", fill_value=0)


class _Square:
    """What message passing asks of one tile."""

    pairs: Pairs

    def edges(self, layout: Layout) -> Shaped[Array, "size size"]:
        """A mask, or weights."""
        raise NotImplementedError

    def ends(self, layout: Layout) -> tuple[Any, Any]:
        """Where its two sides lie in an array of blocks."""
        return self.pairs[:2]

    def exchange(
        self,
        left: Float[Array, "size width"],
        right: Float[Array, "size width"],
        layout: Layout,
        operands: np.dtype,
    ) -> tuple[Float[Array, "size width"], Float[Array, "size width"]]:
        """What each side receives from the other."""
        edges, scale = self.edges(layout).astype(operands), self.pairs.scales
        to_left = scale * contract("ij,jd->id", edges, right.astype(operands))
        return to_left, scale * t_matmul(edges, left.astype(operands))


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Tiles(_Square):
    """One sign's edges, each pair once."""

    bits: UInt8[Array, "tiles eighth size"]
    pairs: Pairs

    def edges(self, layout: Layout) -> Shaped[Array, "size size"]:
        mask = unpack(self.bits)
        return mask * abs(layout.cosines(self.pairs)) if layout.vectors.shape[1] else mask

    def dots(
        self, left: Float[Array, "size width"], right: Float[Array, "size width"], operands: np.dtype
    ) -> Float[Array, "size size"]:
        return matmul_t(left, right, operands)

    def total(self, values: Float[Array, "size size"]) -> Float[Array, ""]:
        """Over the edges that it stands for."""
        return (values * unpack(self.bits).astype(values.dtype)).sum() * self.pairs.scales


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Rule(_Square):
    """Tiles that aren't stored: an edge is a pair whose cosine lies between the bounds."""

    bounds: Float[Any, "tiles 2"]
    pairs: Pairs
    weighted: bool = dataclasses.field(default=False, metadata={"static": True})

    def edges(self, layout: Layout) -> Shaped[Array, "size size"]:
        cosines = layout.cosines(self.pairs)
        mask = layout.real(self.pairs) & (cosines > self.bounds[0]) & (cosines < self.bounds[1])
        return mask * abs(cosines) if self.weighted else mask


def pack(mask: Bool[Array, "size size"]) -> UInt8[Array, "eighth size"]:
    """Eight rows share a row of bytes, so that unpacking is vectorised along the rows."""
    return (mask.reshape(8, -1, len(mask)).astype(jnp.uint8) << _BITS).sum(0, dtype=jnp.uint8)


def unpack(bits: UInt8[Array, "eighth size"]) -> Bool[Array, "size size"]:
    return (bits & (1 << _BITS) != 0).reshape(-1, bits.shape[-1])


def spread_tiles[Tree](tiles: Tree) -> Tree:
    """Shares tiles among the devices. Those added to make it even have a scale of zero."""

    def padded(x: np.ndarray) -> np.ndarray:
        extra = -len(x) % mesh().size if len(x) else mesh().size
        return np.concatenate([x, np.zeros((extra, *x.shape[1:]), x.dtype)]) if extra else x

    return place(jax.tree.map(padded, tiles), "tiles")


def all_tiles(labels: Int[np.ndarray, " nodes"]) -> tuple[Int[np.ndarray, "blocks size"], Signed[Pairs]]:
    """Blocks at the size that leaves the fewest entries in the stored tiles, and every pair of them."""
    counts = np.bincount(labels, minlength=2)
    # Each tile also has a fixed cost, about that of this many entries.
    on_cpu = not accelerated()
    largest, fixed = (_LARGEST_TILE, 120_000) if on_cpu else (_LARGEST_ON_ACCELERATOR, 10_000_000)

    def entries(size: int) -> int:
        count = int((-(-counts // size)).sum())
        return count * (count + 1) // 2 * (size**2 + fixed)

    step = 16 if on_cpu else 128
    blocks = _blocks(np.arange(len(labels)), labels, min(range(step, largest + 1, step), key=entries))
    rows, columns = (index.astype(np.int32) for index in np.triu_indices(len(blocks)))
    same = labels[blocks[rows, 0]] == labels[blocks[columns, 0]]
    return blocks, Signed(*(Pairs(rows[s], columns[s], np.ones(s.sum(), np.float32)) for s in (same, ~same)))


def sampled_tiles(
    labels: Int[np.ndarray, " nodes"], partners: int, seed: int
) -> tuple[Int[np.ndarray, "blocks size"], Signed[Pairs]]:
    """Shuffled blocks, and enough tiles that each node meets about `partners` others of each label.

    After the shuffle, all pairs with the same two labels are equally likely to be in a kept tile.
    Scaling by the inverse of that chance makes every sum over edges unbiased.
    """
    reach = -(-partners // (2 * _LARGEST_TILE))
    size = -(-partners // (32 * reach)) * 16
    blocks = _blocks(np.random.default_rng(seed).permutation(len(labels)), labels, size)
    filled = (blocks < len(labels)).sum(1)
    rare, common = sorted((np.flatnonzero(labels[blocks[:, 0]] == y) for y in (0, 1)), key=len)

    def stratum(left: np.ndarray, right: np.ndarray, steps: np.ndarray) -> Pairs:
        """Each block of `left` with the blocks of `right` that are `steps` further round a ring."""
        left = left if len(right) else right
        ends = np.broadcast_arrays(left[:, None], right[(np.arange(len(left))[:, None] + steps) % len(right)])
        rows, columns = np.unique(np.sort(np.reshape(ends, (2, -1)), axis=0), axis=1).astype(np.int32)
        a, b = filled[left].sum(), filled[right].sum()
        scale = (a * (a - 1) / 2 if left is right else a * b) / max(
            pair_counts(filled, rows, columns).sum(), 1
        )
        return Pairs(rows, columns, np.full(len(rows), scale, np.float32))

    # A label with few nodes keeps all its pairs, for which its blocks must also meet themselves.
    same = [stratum(each, each, np.arange(len(each) > 2 * reach + 1, reach + 1)) for each in (rare, common)]
    opposite = stratum(common, rare, np.arange(2 * reach))
    return blocks, Signed(Pairs(*map(np.concatenate, zip(*same, strict=True))), opposite)


def pair_counts(
    filled: Int[np.ndarray, " blocks"], rows: Int[np.ndarray, " tiles"], columns: Int[np.ndarray, " tiles"]
) -> Int[np.ndarray, " tiles"]:
    """The pairs of different nodes in each tile, given the nodes in each block."""
    return np.where(rows == columns, filled[rows] * (filled[rows] - 1) // 2, filled[rows] * filled[columns])


def _blocks(
    order: Int[np.ndarray, " nodes"], labels: Int[np.ndarray, " nodes"], size: int
) -> Int[np.ndarray, "blocks size"]:
    """Blocks of one label each. Padding is past the last node."""
    groups = [order[labels[order] == label] for label in (0, 1)]
    padded = [np.pad(group, (0, -len(group) % size), constant_values=len(labels)) for group in groups]
    return np.concatenate(padded).reshape(-1, size).astype(np.int32)
