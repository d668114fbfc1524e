"""Layers of one form, held as one layer with a leading axis, so that a program can loop over them."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, Self

import jax
import numpy as np

from sibe_jax.core.encoders.architecture import Architecture


@dataclasses.dataclass(frozen=True)
class Stacking:
    """From block `first` on, a run of `period` layers comes `repeats` times. The default stacks nothing.

    It applies to any list with an item for each block. In the stacked list, `period` stacks take those
    layers' place.
    """

    first: int = 0
    period: int = 0
    repeats: int = 0

    @classmethod
    def of(cls, a: Architecture) -> Self:
        """Leaves out the last layer, which does less work, and a first layer that has no norm."""
        first = 2 if a.pre_norm and a.embedding_norm else 1
        reaches = [a.reaches[layer % len(a.reaches)] for layer in range(first - 1, a.depth - 1)]
        for period in range(1, len(reaches) // 2 + 1):
            if reaches[period:] == reaches[:-period]:
                return cls(first, period, len(reaches) // period)
        return cls()

    @property
    def stacks(self) -> slice:
        """Where the stacks are, in a stacked list."""
        return slice(self.first, self.first + self.period)

    def is_stack(self, index: int) -> bool:
        return self.first <= index < self.first + self.period

    def stacked(self, items: Sequence, stack: Callable = np.stack) -> list:
        """By default this is done on the host, which needs no compiled program."""
        end = self.first + self.period * self.repeats
        groups = (items[start : end : self.period] for start in range(self.first, self.first + self.period))
        stacks = [jax.tree.map(lambda *leaves: stack(leaves), *group) for group in groups]
        return [*items[: self.first], *stacks, *items[end:]]

    def unstacked(self, items: Sequence, take: Callable[[Any, int], Any] | None = None) -> list:
        """`take` gives one item of a stack."""
        take = take or item_of
        layers = [take(stack, index) for index in range(self.repeats) for stack in items[self.stacks]]
        return [*items[: self.first], *layers, *items[self.stacks.stop :]]

    def map(self, function: Callable, *lists: Sequence) -> list:
        """`function` of each block's items, over stacked lists."""
        return [
            (jax.vmap(function) if self.is_stack(index) else function)(*items)
            for index, items in enumerate(zip(*lists, strict=True))
        ]


def item_of(stack: Any, index: Any) -> Any:
    return jax.tree.map(lambda leaf: leaf[index], stack)
