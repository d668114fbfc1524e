"""How a model's weights lie on the devices while it is trained."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from sibe_jax.core.encoders.model import Adapters, Block
from sibe_jax.core.encoders.stacks import Stacking, item_of
from sibe_jax.parallel.mesh import fetch, mesh, paced, place, sharding
from sibe_jax.parallel.shards import Lengths, split, trimmed, weights_kind, whole, zeros_like

# What is optimised: a block, or the adapters of a frozen one.
Trained = Block | Adapters

_item_of = jax.jit(item_of)


class Layout:
    """Converts between a tree for each block, and the same trees split among the devices and stacked."""

    def __init__(self, blocks: Sequence[Trained], lengths: Sequence[Lengths], stacking: Stacking) -> None:
        self.stacking, self.is_split = stacking, any(lengths)
        self._structure, self._lengths = jax.tree.structure(list(blocks)), list(lengths)
        self.shapes = [
            [jax.ShapeDtypeStruct(leaf.shape, leaf.dtype) for leaf in jax.tree.leaves(block)]
            for block in blocks
        ]
        # For each item of a stacked list.
        self.lengths: list[Lengths] = [
            *lengths[: stacking.stacks.stop],
            *lengths[stacking.first + stacking.period * stacking.repeats :],
        ]
        self.kinds = [
            "stacks" if each and stacking.is_stack(index) else weights_kind(each)
            for index, each in enumerate(self.lengths)
        ]

    def shardings(self) -> list[jax.NamedSharding]:
        return list(map(sharding, self.kinds))

    def placed(self, blocks: Sequence[Trained]) -> list[Trained]:
        if not self.stacking.period:
            return list(map(split, blocks, self._lengths))
        # Each device is sent only its own share of a stack, so the padding and stacking are the host's work.
        pairs = zip(fetch(list(blocks)), self._lengths, strict=True)
        on_host = [_padded(block, np.pad) if lengths else block for block, lengths in pairs]
        return list(map(place, self.stacking.stacked(on_host), self.kinds))

    def blank(self) -> list[Trained]:
        """What `placed` gives, as shapes and shardings alone."""

        def laid_out(blocks: list) -> list:
            pairs = zip(blocks, self._lengths, strict=True)
            return self.stacking.stacked([_padded(x, jnp.pad) if n else x for x, n in pairs], jnp.stack)

        blocks = jax.tree.unflatten(self._structure, [shape for block in self.shapes for shape in block])
        pairs = zip(jax.eval_shape(laid_out, blocks), self.shardings(), strict=True)
        return [jax.tree.map(lambda leaf, on=on: leaf.update(sharding=on), item) for item, on in pairs]

    def zeros(self, placed: list[Trained]) -> list[Trained]:
        """A stacked list is short, so one program makes all of it. Otherwise the layers share one."""
        return zeros_like(placed) if self.stacking.period else list(map(zeros_like, placed))

    def whole(self, placed: Sequence[Trained]) -> list[Trained]:
        """Each device gets all of each item. Stacks stay stacks."""
        return [
            paced(_whole_stack(item, lengths, sharding("replicated")))
            if kind == "stacks"
            else whole(item, lengths)
            for item, lengths, kind in zip(placed, self.lengths, self.kinds, strict=False)
        ]

    def leaves(self, placed: Sequence[Trained]) -> list[jax.Array]:
        """The arrays in their own shapes, which no layout affects. They stay split where they can."""
        return jax.tree.leaves(list(map(trimmed, self._unstacked(placed), self._lengths)))

    def from_leaves(self, leaves: Sequence[Any]) -> list[Trained]:
        return self.placed(jax.tree.unflatten(self._structure, leaves))

    def traced_leaves(self, placed: Sequence[Trained]) -> list[jax.Array]:
        """`leaves`, inside a compiled program."""
        split_up = [
            jax.tree.map(_Unstacked, item) if self.stacking.is_stack(index) else item
            for index, item in enumerate(placed)
        ]
        leaves = jax.tree.leaves(self.stacking.unstacked(split_up))
        shapes = (shape for block in self.shapes for shape in block)
        return [leaf[: shape.shape[0]] for leaf, shape in zip(leaves, shapes, strict=True)]

    def _unstacked(self, placed: Sequence[Trained]) -> list[Trained]:
        return self.stacking.unstacked(placed, lambda stack, index: paced(_item_of(stack, index)))


def _padded(block: Trained, pad: Callable) -> Trained:
    return jax.tree.map(lambda x: pad(x, [(0, -len(x) % mesh().size)] + [(0, 0)] * (x.ndim - 1)), block)


@functools.partial(jax.jit, static_argnums=(1, 2))
def _whole_stack(stack: Trained, lengths: tuple[int, ...], layout: jax.NamedSharding) -> Trained:
    leaves, structure = jax.tree.flatten(stack)
    cut = [leaf[:, :length] for leaf, length in zip(leaves, lengths, strict=True)]
    return jax.tree.unflatten(structure, jax.lax.with_sharding_constraint(cut, layout))


class _Unstacked:
    """An array cut up by one operation, whose transpose is one concatenation and not a sum of paddings."""

    def __init__(self, stack: jax.Array) -> None:
        self._items = jnp.unstack(stack)

    def __getitem__(self, index: int) -> jax.Array:
        return self._items[index]
