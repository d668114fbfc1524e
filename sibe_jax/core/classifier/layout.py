"""How a model's weights lie on the devices while it is trained."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from sibe_jax.core.encoders.model import Adapters, Stage
from sibe_jax.core.encoders.stacks import Stacking, item_of
from sibe_jax.parallel.mesh import fetch, paced, place, sharding
from sibe_jax.parallel.shards import Lengths, split, trimmed, weights_kind, whole

# What is optimised: a stage, or the adapters of a frozen one.
Trained = Stage | Adapters

_item_of = jax.jit(item_of)


class Layout:
    """Converts between a tree for each stage, and the same trees split among the devices and stacked."""

    def __init__(self, stages: Sequence[Trained], lengths: Sequence[Lengths], stacking: Stacking) -> None:
        self.stacking, self.is_split = stacking, any(lengths)
        self._structure, self._lengths = jax.tree.structure(list(stages)), list(lengths)
        self.shapes = [
            [jax.ShapeDtypeStruct(leaf.shape, leaf.dtype) for leaf in jax.tree.leaves(stage)]
            for stage in stages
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

    def placed(self, stages: Sequence[Trained]) -> list[Trained]:
        if not self.stacking.period:
            return list(map(split, stages, self._lengths))
        devices = sharding("weights").num_devices

        def padded(leaf: np.ndarray) -> np.ndarray:
            return np.pad(leaf, [(0, -len(leaf) % devices)] + [(0, 0)] * (leaf.ndim - 1))

        pairs = zip(fetch(list(stages)), self._lengths, strict=True)
        on_host = [jax.tree.map(padded, stage) if lengths else stage for stage, lengths in pairs]
        return list(map(place, self.stacking.stacked(on_host), self.kinds))

    def whole(self, placed: Sequence[Trained]) -> list[Trained]:
        """Undoes `placed`: each device has all of each stage."""
        return list(map(whole, self._unstacked(placed), self._lengths))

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
        shapes = (shape for stage in self.shapes for shape in stage)
        return [leaf[: shape.shape[0]] for leaf, shape in zip(leaves, shapes, strict=True)]

    def _unstacked(self, placed: Sequence[Trained]) -> list[Trained]:
        return self.stacking.unstacked(placed, lambda stack, index: paced(_item_of(stack, index)))


class _Unstacked:
    """An array cut up by one operation, whose transpose is one concatenation and not a sum of paddings."""

    def __init__(self, stack: jax.Array) -> None:
        self._items = jax.numpy.unstack(stack)

    def __getitem__(self, index: int) -> jax.Array:
        return self._items[index]
